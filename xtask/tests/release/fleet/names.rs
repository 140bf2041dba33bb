//! Names that were pasted with spaces, dashes and letters that only look like the plain ones.

use modelcut_manifests::fleet::fold;

use crate::assert_holds;
use crate::project::Project;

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

        let rule = "id = 'ours'\nwhy = 'w'\nsource = 's'\nreviewed = 2026-01-01\ndeny = true";
        let when = format!("when = {{ precision = 'int8', device = '{odd}' }}");
        project.write("rules.toml", format!("version = 1\n[[rules]]\n{rule}\n{when}")).decide(
            "",
            rows,
            "--rules rules.toml",
        );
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

    let rule = "id = 'ours'\nwhy = 'w'\nsource = 's'\nreviewed = 2026-01-01\ndeny = true";
    project.write(
        "rules.toml",
        format!("version = 1\n[[rules]]\n{rule}\nwhen = {{ precision = 'int4', device = 's24' }}"),
    );
    project.decide("", rows, "--rules rules.toml");
    assert_eq!(project.choice("--device SM-S921B"), "xnnpack fp32");
}
