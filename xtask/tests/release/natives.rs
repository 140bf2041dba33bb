//! The audit as a gate of a release, on real packages.

use serde_json::json;

use crate::project::{Project, example, run};
use crate::{assert_holds, names_in};

pub const SHIP: &str = r#"[[audit.ships]]
package = "npm:react-native-executorch@0.9.2"
sha256 = "1cf65d00bbfc825fb8f31723f98afd3bb9b3f58f8c9f24b5fe77031dcc0ac08c"
"#;

const OUR_FIX: &str = r#"version = 1
id = "ours-1"
title = "Our own patch to the loader"
component = "executorch"
upstream = "https://example.com/fork/pull/1"
symptom = "An unsigned program is loaded."
devices = ["all"]
reviewed = 2026-01-01

[[binary.present]]
strings = ["Program is not signed by us"]

[[binary.control]]
strings = ["Program identifier '%.4s'"]
"#;

pub fn waiver(fix: &str, expires: &str) -> String {
    format!("[[audit.waivers]]\nfix = \"{fix}\"\nreason = \"only XNNPACK files ship\"\nexpires = {expires}\n")
}

#[test]
fn the_example_that_ships_an_unfixed_package_is_refused_before_any_export() {
    let project = Project::empty();
    let ran = run(project.command("release").arg(example("refused.toml")), 1);
    assert_holds(
        ran.stdout,
        ["executorch-22147", "arm64-v8a", "x86_64", "no_op", "register_barrier", "Refused", "[[audit.waivers]]"],
    );
    assert!(!ran.stderr.contains("Exporting"), "{}", ran.stderr);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
}

#[test]
fn a_waiver_lets_a_package_ship_until_it_expires_and_every_artifact_is_checked_against_it() {
    let project = Project::embedder();
    let audit = format!("{SHIP}abis = [\"android-arm64-v8a\"]\nrequire = [\"executorch-22147\"]\n");
    project.with_tables(&format!("{audit}{}", waiver("executorch-22147", "2020-01-01")));
    assert_holds(project.run("release", 1).stdout, ["expired"]);

    let waivers = waiver("executorch-22147", "2999-01-01") + &waiver("executorch-18558", "2999-01-01");
    let outcome = project.with_tables(&format!("{audit}{waivers}")).run("release --format json", 0).json();
    assert_eq!(outcome["warnings"], json!(["the waiver of executorch-18558 is unused"]));
    let shipped = &project.json("dist/v1/release.json")["audits"][1];
    assert_eq!([&shipped["checks"]["executorch-22147"], &shipped["checks"]["model-compat"]], ["missing", "present"]);
    assert_eq!(shipped["models"].as_array().unwrap().len(), 3);
    assert_eq!(shipped["models"][2]["path"], "tiny/tokenizer.json");
    assert_eq!(shipped["waivers"][0]["waiver"]["reason"], "only XNNPACK files ship");
}

#[test]
fn a_package_that_lacks_a_required_abi_or_one_of_its_own_fixes_is_refused() {
    let project = Project::embedder();
    for (keys, check, evidence) in [
        (r#"abis = ["android-armeabi-v7a"]"#, "model-compat", "android-armeabi-v7a"),
        (r#"require = ["executorch-22114"]"#, "executorch-22114", "pull/22114"),
    ] {
        let report = project.with_tables(&format!("[audit]\nrequire = []\n{SHIP}{keys}")).run("release", 1).stdout;
        assert_holds(report, [evidence, &format!("npm:react-native-executorch@0.9.2: {check} is missing")]);
        assert_eq!(names_in(&project.path("dist")), [""; 0]);
    }
}

#[test]
fn a_package_with_nothing_to_judge_or_with_other_bytes_than_its_pin_never_passes() {
    let project = Project::embedder();
    project.write("app/README.md", "The libraries are downloaded later.");
    assert_holds(project.with_tables("[[audit.ships]]\npackage = \"app\"").run("release", 3).stdout, ["UNDECIDED"]);
    project.with_tables(&SHIP.replace("npm:react-native-executorch@0.9.2", "app"));
    assert_holds(project.run("release", 2).stderr, ["not the pinned 1cf65d00"]);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
}

#[test]
fn a_fix_from_the_users_own_ledger_can_be_required() {
    let project = Project::embedder();
    project.write("ledger/ours-1.toml", OUR_FIX);
    project.with_tables("[audit]\nledgers = [\"ledger\"]\nrequire = [\"ours-1\"]");
    assert_eq!(project.run("release --format json", 1).json()["audits"][0]["checks"]["ours-1"], "missing");
}

#[test]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), ignore = "pins the wheel for Linux on x86-64")]
fn the_older_sdk_is_refused_by_the_standard_fixes_before_it_is_compiled_against() {
    let project = Project::embedder();
    project.with_tables(
        r#"[runtime]
        version = "1.4.1"
        commit = "e4d02f41f7909e8ed5bf4a14ffc520d733453d9f"
        sdk.linux-x86_64.sha256 = "92624b57111109bb6e470c145fd0e73de66549b0fcb04cfca4e55ecd8bfe3007""#,
    );
    let outcome = project.run("release --format json", 1).json();
    assert_eq!(outcome["audits"][0]["checks"]["executorch-22114"], "missing");
    assert_eq!(outcome["models"], json!([]));
}
