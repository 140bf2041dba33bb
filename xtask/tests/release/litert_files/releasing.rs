//! Brought files in a release, the gate on what ships, and the choice among runtimes.

use serde_json::{Value, json};

use super::fixture::File;
use super::loading::stand_in;
use crate::assert_holds;
use crate::fixtures::{CORE, XNNPACK, library};
use crate::project::{MANIFEST, Project};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS};

fn geographer() -> Project {
    Project::of(&Tiny::new("llama").reciting(&[(ASSISTANT, PARIS), (PARIS, END)]))
}

fn bring<'a>(project: &'a Project, precision: &str, expect: &str, rest: &str) -> &'a Project {
    let cases = json!([{ "prompt": "Where to?", "expect": expect, "stops": true }]);
    project.write("cases.json", json!({ "version": 1, "reference": "our own", "cases": cases }).to_string());
    let variant = format!("{{ backend = 'litert', precision = '{precision}', path = 'their.litertlm' }}");
    let model = format!("[[brought]]\nname = 'theirs'\ncases = 'cases.json'\nvariants = [{variant}]");
    project.write(
        "modelcut.toml",
        format!("version = 1\ntag = 'v1'\n{model}\n[smoke]\nthreads = 1\ncompare_vulkan = false\n{rest}"),
    )
}

#[test]
fn a_brought_file_is_held_to_its_label_its_cases_and_the_library_that_ships() {
    let project = geographer();
    for (tag, context) in [("v1", 128), ("v2", 64)] {
        project.run(
            &format!("export ./tiny --backend litert --precision int8 --max-tokens {context} -o their.litertlm"),
            0,
        );
        bring(&project, "int8", "Paris", "").run(&format!("release --tag {tag}"), 0);
    }
    assert_eq!(project.read("dist/v2/theirs/litert/theirs_litert_int8.litertlm"), project.read("their.litertlm"));
    assert_holds(
        project.run("diff dist/v1 dist/v2 --fail-on interface", 1).stdout,
        ["theirs litert int8: context 128 -> 64"],
    );

    let refused = |project: &Project| project.run("release --tag v3", 1).stdout;
    assert_holds(refused(bring(&project, "8da4w", "Paris", "")), ["only 0 of", "are int8"]);
    assert_holds(refused(bring(&project, "int8", "Rome", "")), ["without", "Rome"]);
    project.write("mediapipe.so", stand_in("MpImageCreateFromFile", &[]));
    let ships = "[[audit.ships]]\npackage = 'mediapipe.so'";
    assert_holds(refused(bring(&project, "int8", "Paris", ships)), ["model-compat is missing"]);

    let template = Some("{{ messages[0].content }}".to_owned());
    project.write("their.litertlm", File::with(|it| (it.inputs, it.metadata.template) = (vec!["musk"], template)));
    assert_holds(refused(bring(&project, "8da4w", "Paris", "")), ["`musk`", "takes a message for a string"]);
}

#[test]
fn the_pixel_7s_rule_leads_to_a_file_of_ours_and_an_app_gets_none_for_a_runtime_that_it_lacks() {
    let project = geographer();
    let manifest = MANIFEST.replace(r#""xnnpack", precision = "int8""#, r#""litert", precision = "int8""#);
    project.write("modelcut.toml", format!("{manifest}compare_vulkan = false\n")).run("release", 0);
    project
        .write("mediapipe.so", stand_in("MpImageCreateFromFile", &[]))
        .write("executorch.so", library(&[CORE, XNNPACK], &[]));
    project.write("litert.so", stand_in("litert_lm_engine_create", &[]));
    for (name, status) in [("mediapipe", 0), ("executorch", 3), ("litert", 0)] {
        project.write(&format!("{name}.json"), project.run(&format!("verify {name}.so --format json"), status).stdout);
    }
    let select = |table: &str, facts: &str, status| -> Value {
        project.run(&format!("select {table} --format json {facts}"), status).json()["selections"][0].take()
    };
    let (litert, pte) = ("tiny/litert/tiny_litert_int8.litertlm", "tiny/xnnpack/tiny_xnnpack_fp32.pte");
    for (facts, file, why) in [
        ("--device pixel7 --runtime mediapipe=0.10.25", litert, "mediapipe-pixel-7"),
        (
            "--device pixel7 --audit mediapipe.json --audit litert.json --audit executorch.json",
            litert,
            "mediapipe-pixel-7",
        ),
        ("--device pixel7 --runtime mediapipe=0.10.9", pte, "no measurement"),
        ("--device pixel8 --runtime mediapipe=0.10.25", pte, "no measurement"),
        ("--device pixel8 --audit litert.json", litert, "no measurement"),
        ("--device pixel7 --audit mediapipe.json --audit executorch.json", pte, "no measurement"),
    ] {
        let selection = select("dist/v1", facts, 0);
        assert_eq!(selection["variant"]["file"]["path"], file, "{facts}");
        assert_holds(&selection["why"], [why]);
    }
    assert_holds(
        select("dist/v1", "--audit mediapipe.json", 1),
        ["the app has no litert-lm", "the app has no executorch"],
    );

    // It is by far the fastest, but its GPU was not tested, and one of the apps has only ExecuTorch.
    let rows = "model,backend,precision,device,median_ms\ntiny,litert-lm-gpu,int8,a,1\ntiny,litert-lm-cpu,int8,a,9\ntiny,xnnpack,fp32,a,99";
    project.write("phones.csv", rows);
    for (audit, variant) in [("", "litert-lm-cpu int8"), (" --audit executorch.json", "xnnpack fp32")] {
        let defaults = format!("defaults phones.csv --bundle dist/v1{audit}");
        project.write("table.json", project.run(&format!("{defaults} --format table"), 0).stdout);
        assert_eq!(select("table.json", "--device a", 0)["variant"]["id"], variant);
        let module = project.run(&format!("{defaults} --format typescript --url https://example.com/v1"), 0).stdout;
        assert_holds(&module, [&format!("https://example.com/v1/{litert}"), "\"litert-lm-gpu int8\""]);
        assert_eq!(module.contains(r#""litert_lm_version": "none""#), !audit.is_empty());
    }
    let configs = project.json("dist/v1/release.json")["files"].take();
    let configs = Vec::from_iter(configs.as_object().unwrap().keys().filter(|name| name.ends_with("/config.json")));
    assert_eq!(configs, ["tiny/xnnpack/config.json"]);
    assert!(!project.json(&format!("dist/v1/{}", configs[0])).to_string().contains("litert"));
}
