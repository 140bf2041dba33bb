//! A reranker and a token classifier through `release`, `run` and `bench`.

use serde_json::Value;

use crate::assert_holds;
use crate::project::{MANIFEST, Project};
use crate::support::Tiny;

const BENCH: &str = "bench dist/v1 --lengths 8 --repeats 3 --threads 1 --format json";

fn with_case<'a>(project: &'a Project, keys: &str) -> &'a Project {
    project.write("modelcut.toml", MANIFEST.replace("[smoke]", &format!("[[models.smoke]]\n{keys}\n[smoke]")))
}

#[test]
fn a_reranker_is_released_run_and_timed() {
    let project = Project::of(&Tiny::with_head("bert", "ForSequenceClassification", &["LABEL_0"]));
    project.run("release", 0);
    let ranked = project.run("run dist/v1 --format json drink water fire", 0).json()["passages"].take();
    assert!(ranked[0]["score"].as_f64() > ranked[1]["score"].as_f64(), "{ranked}");
    assert_holds(project.run("run dist/v1 drink water fire", 0).stdout, ["rank", "score", "water", "fire"]);
    assert_holds(&project.run(BENCH, 0).json()["runs"], ["text-ranking", "score a pair of 8 tokens"]);

    let prefers = |to: &Value, than: &Value| {
        with_case(&project, &format!("text = 'drink'\ncloser_to = {}\nthan = [{}]", to["text"], than["text"]))
    };
    assert_holds(prefers(&ranked[1], &ranked[0]).run("release --tag v2", 1).stdout, ["case-1", "scores"]);
    prefers(&ranked[0], &ranked[1]).run("release --tag v2", 0);
    assert_holds(with_case(&project, "text = 'a'\nexpect = 'b'").run("release --tag v3", 2).stderr, ["closer_to"]);
}

#[test]
fn a_token_classifier_is_released_run_and_timed() {
    let project = Project::of(&Tiny::with_head("bert", "ForTokenClassification", &["O", "B-PER", "B-LOC"]));
    project.run("release", 0);
    let text = "Åsa,Paris,London,Rome";
    let entity = project.run(&format!("run dist/v1 --format json {text}"), 0).json()["texts"][0]["entities"][0].take();
    let [start, end] = ["start", "end"].map(|key| entity[key].as_u64().unwrap() as usize);
    let [label, words] = ["label", "text"].map(|key| entity[key].as_str().unwrap());
    assert_eq!(String::from_iter(text.chars().take(end).skip(start)), words);
    assert_holds(project.run(&format!("run dist/v1 {text}"), 0).stdout, ["entity", label]);
    assert_holds(&project.run(BENCH, 0).json()["runs"], ["token-classification", "tag 8 tokens"]);

    let expects = |words: &str| with_case(&project, &format!("text = '{text}'\nexpect = '{label}: {words}'"));
    assert_holds(expects("Oslo").run("release --tag v2", 1).stdout, ["case-1", "Oslo"]);
    expects(words).run("release --tag v2", 0);
}
