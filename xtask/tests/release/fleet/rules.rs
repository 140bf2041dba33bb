//! Users' own rules, the audits that lift a rule, and what a release makes of both.

use serde_json::json;

use super::{HEADER, OWN_RULES, PHONES, RELEASED};
use crate::assert_holds;
use crate::project::Project;
use crate::stand_in::{FIXED, UNFIXED};

const ROWS: &str = "m,xnnpack,fp32,phone-one,30,1900\nm,vulkan,fp16,phone-one,10,400";

#[test]
fn a_users_rules_move_parts_and_cap_settings_and_the_lowest_cap_counts() {
    let project = Project::empty();
    project.write("rules.toml", OWN_RULES).decide("", ROWS, "--rules rules.toml");
    let old = project.select("--device phone-one --gpu Adreno --driver 512.6@77 --subgroup-size 16", 0);
    assert_eq!([&old["caps"], &old["on_cpu"]], [&json!({ "batch": 2, "constructor": 2 }), &json!(["pooling"])]);
    assert_eq!(
        project.select("--device phone-one --gpu Adreno --driver 512.10 --subgroup-size 64", 0)["caps"],
        json!({})
    );

    let roomier = "id = 'ours'\nwhy = 'w'\nsource = 's'\nreviewed = 2026-01-01\nreplaces = 'peak-memory'
                   memory = { reserved_mb = 0, share = 0.5, smallest_device_mb = 0 }";
    project.select("--memory-mb 4000", 1);
    project.write("rules.toml", format!("version = 1\n[[rules]]\n{roomier}")).decide("", ROWS, "--rules rules.toml");
    assert_eq!(project.choice("--memory-mb 4000"), "xnnpack fp32");
}

#[test]
fn a_rule_that_would_never_match_or_has_no_source_is_refused_at_its_line() {
    let project = Project::empty();
    project.write("results.csv", format!("{HEADER}\n{ROWS}"));
    for (old, new, complaint) in [
        (r#""adreno""#, r#""adrenno""#, "did you mean `adreno`?"),
        ("gpu_family", "gpu_famly", "did you mean `gpu_family`?"),
        (r#""512.7""#, "512.70", "put a version in quotes"),
        (r#""512.7""#, r#""r44p0""#, "has no order"),
        ("below = 32", "under = 32", "unknown test `under`"),
        (r#""our own trials""#, r#"" ""#, "a reason and a source"),
        (r#""narrow""#, r#""peak-memory""#, "is taken"),
        ("caps = { batch = 2 }", "", "does nothing"),
        ("caps = { batch = 2 }", "deny = true\nlifted_by = 'executorch-22148'", "executorch-22147"),
        ("version = 1", "version = 2", "unknown format version"),
    ] {
        project.write("rules.toml", OWN_RULES.replace(old, new));
        assert_holds(project.run("defaults results.csv --rules rules.toml", 2).stderr, [complaint, "rules.toml:"]);
    }
    project.decide("", ROWS, "");
    for typo in ["--gpu-family powervvr", "--fix executorch-2214", "--runtime gml=1", "--model n"] {
        assert_holds(project.run(&format!("select defaults.json {typo}"), 2).stderr, ["hint:"]);
    }
}

#[test]
fn an_audit_lifts_a_rule_if_every_package_has_the_fix_and_the_app_names_no_other_runtime() {
    let project = Project::empty();
    for (name, library, status) in [("fixed", &FIXED, 0), ("unfixed", &UNFIXED, 1)] {
        project.write("backend.so", &***library);
        let audit = project.run("verify backend.so --require executorch-22147 --format json", status).stdout;
        project.write(&format!("{name}.json"), audit);
    }
    let rows = ROWS.replace("phone-one", "pixel10");
    for (audits, choice) in
        [("fixed", "vulkan fp16"), ("unfixed", "xnnpack fp32"), ("fixed.json --audit unfixed", "xnnpack fp32")]
    {
        project.decide("", &rows, "");
        assert_eq!(project.choice(&format!("--device pixel10 --input text --audit {audits}.json")), choice);
        project.decide("", &rows, &format!("--audit {audits}.json"));
        assert_eq!(project.choice("--device pixel10 --input text"), choice);
        assert_eq!(project.choice("--device pixel10 --input text --runtime executorch=1.4.1"), "xnnpack fp32");
    }
}

#[test]
fn a_release_holds_the_table_and_only_a_package_that_ships_can_lift_a_rule() {
    let select = |facts: &str| RELEASED.run(&format!("select dist/v1.zip {facts}"), 0).stdout;
    let fast = select("--device fast-one --length 256 --memory-mb 8000 --driver 512.6");
    assert_holds(fast, ["tiny: vulkan fp16", "tiny/vulkan/tiny_vulkan_fp16.pte", "pooling on the CPU"]);
    // The library that the tests ran on has the fix, but no phone has that library.
    assert_holds(select("--device pixel10"), ["tiny: xnnpack fp32", "powervr-lost-uploads"]);

    // Later results cannot drop the release's own rules and failures, and count only if they are of its files.
    let later = format!("{HEADER},sha256,size_mb\ntiny,vulkan,fp16,Crashy,1,1\ntiny,xnnpack,fp32,Crashy,9,1\n");
    let stale = format!(
        "tiny,vulkan,fp16,q,1,1,{}\ntiny,vulkan,fp16,q,1,1,,90\ntiny,vulkan,int8,q,1,1\nbig,vulkan,fp16,q,1,1",
        "0".repeat(64)
    );
    let decision =
        RELEASED.write("later.csv", later + &stale).run("defaults later.csv --bundle dist/v1 --format json", 0).json();
    assert_holds(&decision["comparisons"][0]["held_back_by"], ["failed-run"]);
    assert_holds(&decision["table"], ["old-driver", "1500 MB (measured on Fast One)"]);
    assert_holds(&decision["set_aside"], ["stale digest", "stale file", "no such variant", "no such model; "]);
}

#[test]
fn an_untested_variant_is_nobodys_default_and_a_tag_keeps_the_defaults_that_it_was_cut_with() {
    let project = Project::embedder();
    project
        .write("phones.csv", PHONES)
        .with_vulkan(r#"untested = "CI has no GPU""#, "[defaults]\nresults = [\"phones.csv\"]");
    project.run("release", 0);
    let explanation = project.run("select dist/v1 --device fast-one --length 256 --memory-mb 8000", 0).stdout;
    assert_holds(explanation, ["tiny: xnnpack fp32", "released untested: CI has no GPU"]);
    assert!(!project.json("dist/v1/defaults.json")["models"][0]["choices"].to_string().contains("vulkan"));
    let report = String::from_utf8(project.read("dist/v1/report.html")).unwrap();
    assert_holds(report, ["Passed, with 1 variant untested", "CI has no GPU"]);

    project.write("phones.csv", PHONES.replace('\n', "\r\n")).run("release --tag v2", 0);
    assert_eq!(project.read("dist/v2/defaults.json"), project.read("dist/v1/defaults.json"));
    project.write("phones.csv", format!("{PHONES}\ntiny,xnnpack,fp32,Old,,,,,it crashed"));
    assert_holds(project.run("release", 1).stdout, ["defaults.json", "never overwritten"]);
    assert_holds(project.write("phones.csv", "model,backend").run("plan", 2).stderr, ["phones.csv:1: no column"]);
}
