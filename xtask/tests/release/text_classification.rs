//! A text classifier through `release`, `smoke`, `run` and `bench`.

use serde_json::json;

use crate::project::{MANIFEST, Project};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

#[test]
fn a_text_classifier_is_released_run_and_timed() {
    let project = Project::of(&Tiny::text_classifier(&["low", "middle", "high"]));
    project.run("release", 0);
    assert_holds(names_in(&project.path("dist/v1/tiny")).join(" "), ["labels.json", "tokenizer.json"]);
    assert_holds(project.run("smoke dist/v1 --precision int8 --verbose", 0).stdout, ["pass     top-1", "v1 passed"]);

    let report = project.run("run dist/v1 --format json water fire", 0).json();
    let (first, label) = (&report["texts"][0], |rank: usize| report["texts"][0]["classes"][rank]["label"].to_string());
    assert_eq!((&first["text"], &first["tokens"]), (&json!("water"), &json!(7)));
    assert_ne!(first["logits"], report["texts"][1]["logits"]);
    assert_holds(project.run("run dist/v1 water", 0).stdout, ["probability", "water", "low", "middle", "high"]);
    assert_holds(project.run("run dist/v1 --raw water", 2).stderr, ["for decoders", "a classifier of up to 48 tokens"]);

    let runs = &project.run("bench dist/v1 --lengths 8 --repeats 3 --threads 1 --format json", 0).json()["runs"];
    assert_holds(runs, ["text-classification", "classify 8 tokens", "against the reference"]);

    let with_case = |keys: &str| {
        project.write(
            "modelcut.toml",
            MANIFEST.replace("[smoke]", &format!("[[models.smoke]]\ntext = 'water'\n{keys}\n[smoke]")),
        )
    };
    assert_holds(with_case("expect = 'hihg'").run("release --tag v2", 2).stderr, ["no label \"hihg\""]);
    assert_holds(
        with_case("closer_to = 'a'\nthan = ['b']").run("release --tag v2", 2).stderr,
        ["this model classifies text"],
    );
    let refused = with_case(&format!("expect = {}", label(2))).run("release --tag v2", 1);
    assert_holds(refused.stdout, [&format!("case-1: \"water\" got {}, and not {}", label(0), label(2))]);
    with_case(&format!("expect = {}", label(0))).run("release --tag v2", 0);
}
