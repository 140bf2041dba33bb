//! Names that were pasted with spaces, dashes and letters that only look like the plain ones.

use modelcut_manifests::fleet::fold;

use super::{HEADER, column};
use crate::assert_holds;
use crate::project::{MANIFEST, Project};

pub const SPELLINGS: [&str; 9] = [
    "Fast\u{a0}One",
    "Fast\u{202f}One\u{3000}",
    "\u{feff}Fa\u{200b}st O\u{ad}ne\u{200e}",
    "FAST\u{2011}ONE",
    "fast\u{2013}one",
    "Fast\u{2212}One\u{fe0f}",
    "\u{ff26}\u{ff41}\u{ff53}\u{ff54} One",
    "Fa\u{fb06} On\u{e9}",
    "Fast One\u{301}\u{e0001}",
];

#[test]
fn a_crash_and_a_rule_hold_however_either_side_spells_the_device() {
    let project = Project::empty();
    for odd in SPELLINGS {
        let rows = "m,xnnpack,fp32,Fast One,30,400\nm,xnnpack,int8,Fast One,10,400";
        project.decide(",status", &format!("{rows}\nm,xnnpack,int8,{odd},,,crashed"), "");
        assert_eq!(project.choice("--device FastOne"), "xnnpack fp32", "{odd:?}");

        project.write("rules.toml", deny(&format!("precision = 'int8', device = '{odd}'")));
        project.decide("", rows, "--rules rules.toml");
        assert_eq!(project.choice("--device FastOne"), "xnnpack fp32", "{odd:?}");
        assert_eq!(project.choice("--device SlowOne"), "xnnpack int8", "{odd:?}");
        assert_eq!(project.choice(&format!("--device {}", odd.replace(' ', "_"))), "xnnpack fp32", "{odd:?}");
    }
}

#[test]
fn the_table_has_the_plain_spelling_and_other_names_stay_apart() {
    let project = Project::empty();
    let decision = project.decide(",status", "m,xnnpack,int8,SM\u{2011}A5\u{200b}4\u{a0}5G,,,crashed", "");
    assert_holds(&decision["table"], [r#""is":["SM-A54 5G"]"#]);
    assert_ne!(fold("Galaxy S24+"), fold("Galaxy S24"));
    assert_ne!(fold("小米 14"), fold("红米 14"));
    project.write("blank.csv", "model,backend,precision,device,median_ms\nm,xnnpack,int8,\u{200b},1");
    assert_holds(project.run("defaults blank.csv", 2).stderr, ["blank.csv:2", "`device` is empty"]);
}

#[test]
fn a_crash_and_a_rule_hold_under_another_name_of_the_precision_or_the_phone() {
    let project = Project::empty();
    let rows = "m,xnnpack,fp32,SM-S921B,30,400\nm,xnnpack,8da4w,SM-S921B,10,400";
    project.decide(",status", &format!("{rows}\nm,xnnpack,int4,SM-S921B,,,crashed"), "");
    assert_eq!(project.choice("--device SM-S921B"), "xnnpack fp32");

    project.write("rules.toml", deny("precision = 'int4', device = 's24'"));
    project.decide("", rows, "--rules rules.toml");
    assert_eq!(project.choice("--device SM-S921B"), "xnnpack fp32");
}

pub fn deny(when: &str) -> String {
    format!(
        "version = 1\n[[rules]]\nid = 'ours'\nwhy = 'w'\nsource = 's'\nreviewed = 2026-01-01\ndeny = true\nwhen = {{ {when} }}\n"
    )
}

const TIMED: &str = "minilm-l6,xnnpack,fp32,Moto Edge 50,30,400\nminilm-l6,xnnpack,int8,Moto Edge 50,10,400";

#[test]
fn a_failure_under_a_misspelt_name_is_refused_at_its_line() {
    let project = Project::empty();
    let defaults = |rows: &str, options: &str, status| {
        project.write("results.csv", format!("{HEADER},status\n{TIMED}\n{rows},,,crashed"));
        project.run(&format!("defaults results.csv{options}"), status).stderr
    };
    for (row, meant) in [
        ("minlm-l6,xnnpack,int8,Moto Edge 50", "`minilm-l6`"),
        ("minilm-l6,xnnpack,int8,Moto Egde 50", "`Moto Edge 50`"),
        ("minilm-l6,xnnpack,int8,Lenovo Moto Edge 50", "`Moto Edge 50`"),
        ("minilm-l6,xnnpack,int8,Pixle 10", "`Pixel 10`"),
        ("minilm-l6,xnnpack,itn8,Moto Edge 50", "`int8`"),
        ("minilm-l6,CPU,int8,Moto Edge 50", "xnnpack"),
    ] {
        assert_holds(defaults(row, "", 2), ["results.csv:4", meant]);
    }
    let retest = "minilm-l6,xnnpack,fp32,Moto Egde 50,30,400\nminilm-l6,xnnpack,int8,Moto Egde 50";
    assert_holds(defaults(retest, "", 2), ["results.csv:5", "[[devices]]"]);
    project.write("rules.toml", "version = 1\n[[devices]]\nnames = ['Moto Egde 50']");
    defaults(retest, " --rules rules.toml", 0);

    for device in ["Moto Edge 50s", "Moto Edge 40", "Moto Edge 50 Pro", "Moto Edge 50+", "Moto Edge 50 II"] {
        project.decide(",status", &format!("{TIMED}\nminilm-l6,xnnpack,int8,{device},,,crashed"), "");
        assert_eq!(project.choice("--device MotoEdge50"), "xnnpack int8", "{device}");
    }
    for other in ["minilm-l12,xnnpack,int8", "minilm-l6,xnnpack,bf16", "minilm-l6,qnn,int8"] {
        defaults(&format!("{other},Moto Edge 50"), "", 0);
    }
}

#[test]
fn a_rule_with_a_misspelt_name_is_refused_at_its_line() {
    let project = Project::empty();
    project.write("results.csv", format!("{HEADER}\n{TIMED}"));
    let defaults =
        |when, status| project.write("rules.toml", deny(when)).run("defaults results.csv --rules rules.toml", status);
    for (when, meant) in [
        ("model = 'minlm-l6'", "`minilm-l6`"),
        ("device = ['Other', 'Moto Egde 50']", "`Moto Edge 50`"),
        ("device = { contains = 'Pixle 7' }", "`Pixel 7`"),
        ("precision = 'itn8'", "`int8`"),
        ("platform = 'andriod'", "`android`"),
        ("gpu = 'Mail-G57'", "`Mali`"),
    ] {
        assert_holds(defaults(when, 2).stderr, ["rules.toml:3", meant]);
    }
    for when in ["model = 'minilm-l12'", "device = ['Moto Edge 50', 'Lenovo Moto Edge 50']", "device = 'Pixel 7a'"] {
        defaults(when, 0);
    }
}

#[test]
fn a_release_is_not_even_planned_with_a_failure_or_a_rule_that_would_miss_its_model() {
    let project = Project::embedder();
    let manifest = format!("{MANIFEST}[defaults]\nresults = ['phones.csv']\nrules = ['rules.toml']");
    project.write("modelcut.toml", manifest.replace("path =", "name = 'all-minilm-l6-v2'\npath ="));
    let plan = |failed: &str, denied: &str, status| {
        project.write("phones.csv", format!("{HEADER},status\n{failed},xnnpack,int8,Phone,,,crashed"));
        project.write("rules.toml", deny(&format!("model = '{denied}'"))).run("plan", status).stderr
    };
    for slip in ["minilm", "all-minlm-l6-v2", "all-minilm-16-v2"] {
        assert_holds(plan(slip, "another", 2), ["phones.csv:2", "`all-minilm-l6-v2`"]);
        assert_holds(plan("another", slip, 2), ["rules.toml:3", "`all-minilm-l6-v2`"]);
    }
    plan("all-minilm-l6-v3", "another", 2);
    plan("All_MiniLM_L6_v2", "all-minilm-l12-v2", 0);
}

#[test]
fn a_rule_for_a_gpu_holds_under_the_name_that_its_driver_gives() {
    let project = Project::empty();
    project.write("rules.toml", deny("precision = 'int8', gpu = ['Mali-G71', 'Adreno 750']"));
    project.decide("", TIMED, "--rules rules.toml");
    for (gpu, precision) in
        [("Mali-G71", "fp32"), ("Mali-G71_MP2", "fp32"), ("Adreno_(TM)_750", "fp32"), ("Mali-G710_MC10", "int8")]
    {
        assert_eq!(project.choice(&format!("--gpu {gpu}")), format!("xnnpack {precision}"), "{gpu}");
    }
}

#[test]
fn a_failure_that_names_no_task_counts_against_each_model_of_its_name() {
    let project = Project::empty();
    let rows =
        "m,xnnpack,fp32,p,30,1,ocr\nm,xnnpack,int8,p,10,1,ocr\nm,xnnpack,int8,p,10,1,vad\nm,xnnpack,int8,p,,,,crashed";
    let decision = project.decide(",task,status", rows, "");
    assert_eq!(column(&decision["comparisons"], "default"), serde_json::json!(["xnnpack fp32", null]));
}
