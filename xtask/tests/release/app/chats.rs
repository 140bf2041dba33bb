//! The checks `app-0.9` and `app-0.10` of a decoder, and `run`.

use std::fs::File;

use modelcut_manifests::Digest;
use serde_json::{Value, json};

use super::families::{FAMILIES, Family};
use crate::assert_holds;
use crate::project::{MANIFEST, Project, run};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS};

/// A chunk of 16 tokens makes every prompt a long one.
fn released(project: Project) -> Project {
    let manifest = MANIFEST.replace("path = \"tiny\"", "path = \"tiny\"\nprefill_chunk = 16");
    project
        .write("modelcut.toml", manifest.replace(r#"{ backend = "xnnpack", precision = "int8" },"#, ""))
        .run("release", 0);
    project
}

/// Replaces a file beside the model, and its record.
fn replace(project: &Project, name: &str, contents: &Value) {
    let (path, text, mut release) =
        (format!("tiny/{name}"), contents.to_string(), project.json("dist/v1/release.json"));
    release["files"][&path] = json!({ "sha256": Digest::of(&text), "bytes": text.len() });
    project.write(&format!("dist/v1/{path}"), text).forge("dist/v1", &release);
}

#[test]
fn each_family_passes_and_fails_as_it_was_bundled_before() {
    let start = r#"at token 1, where the checkpoint has ["<s>""#;
    let faults = [
        ["has no `image_token`", start, r#"replies end in a literal "<turn|>""#],
        ["app-0.10", start, r#"literal "<|eot_id|>""#],
        ["app-0.10", "rewrites earlier text after message", "literal"],
        ["app-0.10", "cannot render the chat template: invalid operation: No user query", "literal"],
        ["app-0.10", start, "literal"],
    ];
    for (project, faults) in FAMILIES.iter().map(Family::project).map(released).zip(faults) {
        let report = project.run("smoke dist/v1 --verbose", 0).stdout;
        assert_holds(
            report,
            ["pass     app-0.9", "pass     app-0.10", "on a long text", "a reply can fill the context"],
        );

        let mut cases = project.json("dist/v1/tiny/smoke.json");
        let suite = cases["suite"].as_object_mut().unwrap().values_mut().next().unwrap();
        let text = if suite.get("text").is_some() { &mut suite["text"] } else { suite };
        text.as_object_mut().unwrap().remove("chat").unwrap();
        replace(&project, "smoke.json", &cases);
        replace(&project, "tokenizer_config.json", &project.json("tiny/tokenizer_config.json"));
        assert_holds(project.run("smoke dist/v1", 1).stdout, faults);
    }
}

#[test]
fn a_template_that_cannot_be_made_right_is_refused_with_its_fault() {
    let counting = "{{ messages | length }}{% for m in messages %}{{ m.content }}<|end|>{% endfor %}\
                    {% if add_generation_prompt %}<|assistant|>{% endif %}";
    let beyond_the_engine = "{% for m in messages %}{{ '{}<|end|>'.format(m.content) }}{% endfor %}<|assistant|>";
    for (template, fault) in [(counting, "rewrites earlier text"), (beyond_the_engine, "no method named format")] {
        assert_holds(FAMILIES[6].with_template(template).run("release", 1).stdout, ["app-0.10", fault]);
    }
}

#[test]
fn a_reply_keeps_the_spaces_that_a_decoder_would_strip_from_each_token() {
    let project = Project::of(&Tiny::new("llama"));
    let mut tokenizer = project.json("tiny/tokenizer.json");
    let strip = json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 });
    tokenizer["decoder"]["decoders"].as_array_mut().unwrap().push(strip);
    project.write("tiny/tokenizer.json", tokenizer.to_string());
    let project = released(project);
    replace(&project, "tokenizer.json", &tokenizer);
    assert_holds(project.run("smoke dist/v1", 1).stdout, ["app-0.9", "app-0.10", "decoded a token at a time"]);
}

#[test]
fn the_second_turn_is_answered_and_a_huge_prompt_is_refused_unread() {
    let project = released(Project::of(&Tiny::new("llama").reciting(&[(ASSISTANT, PARIS), (PARIS, END)])));
    let report = project.run("smoke dist/v1 --verbose", 0).stdout;
    assert_eq!(report.matches(r#"on two turns, and "What is my cat called?" got "Paris""#).count(), 2, "{report}");

    project.write("huge.txt", "word ".repeat(2_000_000));
    let ran = run(project.command("run dist/v1").stdin(File::open(project.path("huge.txt")).unwrap()), 2);
    assert_holds(ran.stderr, ["the prompt has over 160 tokens"]);
}

#[test]
#[ignore = "downloads SmolLM2: cargo test --release --test release smollm2_holds -- --ignored"]
fn smollm2_holds_a_chat_of_two_turns_on_the_shipped_library() {
    let project = Project::empty();
    let model = r#"id = "HuggingFaceTB/SmolLM2-135M-Instruct"
                   revision = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
                   max_tokens = 256"#;
    let manifest =
        MANIFEST.replace(r#"path = "tiny""#, model).replace(r#"{ backend = "xnnpack", precision = "fp32" },"#, "");
    project.write("modelcut.toml", manifest).run("release", 0);
    let report = project.run("smoke dist/v1 --verbose --on npm:react-native-executorch@0.9.2", 0).stdout;
    assert_eq!(report.matches(r#"on two turns, and "What is my cat called?" got"#).count(), 2, "{report}");
}
