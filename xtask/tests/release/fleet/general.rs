//! What a device gets that nobody has measured.

use serde_json::json;

use super::names::deny;
use super::{HEADER, column};
use crate::assert_holds;
use crate::project::Project;

#[test]
fn an_unmeasured_device_gets_the_smallest_faithful_variant_unless_measured_ones_say_otherwise() {
    // The manifest lists fp32 first, and int8 after it.
    let project = Project::embedder();
    project.run("release", 0);
    assert_holds(project.run("select dist/v1", 0).stdout, ["tiny: xnnpack int8", "the smallest CPU variant"]);

    let choice = |times: &[(&str, &str)]| {
        let phone = |(number, (fp32, int8))| {
            format!("\ntiny,xnnpack,fp32,p{number},{fp32}\ntiny,xnnpack,int8,p{number},{int8}")
        };
        let rows = String::from_iter(times.iter().copied().enumerate().map(phone));
        project.write("phones.csv", format!("{HEADER},status{rows}"));
        project.write("table.json", project.run("defaults phones.csv --bundle dist/v1 --format table", 0).stdout);
        project.run("select table.json --device another", 0).stdout
    };
    let (int8_wins, fp32_wins, tie) = (("10", "5"), ("5", "10"), ("10", "11"));
    assert_holds(choice(&[int8_wins, tie]), ["tiny: xnnpack int8", "beat xnnpack fp32 on 1 of the 1"]);
    assert_holds(choice(&[fp32_wins, int8_wins, fp32_wins]), ["tiny: xnnpack fp32", "on 2 of the 3"]);
    assert_holds(choice(&[tie]), ["tiny: xnnpack int8"]);
    assert_holds(choice(&[int8_wins, ("10", ",,crashed")]), ["tiny: xnnpack fp32", "unlike xnnpack int8"]);

    // A measured peak takes the place of the estimate that the bundle was cut with.
    for (peak, is_estimated) in [("10", true), ("10,900", false)] {
        choice(&[(peak, peak)]);
        assert_eq!(project.json("table.json").to_string().contains("estimated from its file"), is_estimated);
    }

    let mut release = project.json("dist/v1/release.json");
    release["models"][0]["variants"][1]["smoke"]["quality"]["cosine"] = json!({ "mean": 0.992, "min": 0.991 });
    project.forge("dist/v1", &release);
    assert_holds(choice(&[tie]), ["tiny: xnnpack fp32"]);
}

#[test]
fn without_a_bundle_the_winner_on_the_measured_devices_comes_before_the_lightest() {
    let project = Project::empty();
    project.decide("", "m,xnnpack,8da4w,a,30,300\nm,xnnpack,int8,a,10,400\nm,xnnpack,fp16,a,20,500", "");
    assert_eq!(project.choice("--device b"), "xnnpack int8");
}

#[test]
fn a_variant_that_a_rule_denies_everywhere_is_called_the_default_nowhere_and_diff_judges_its_heir() {
    let project = Project::embedder();
    project.run("release", 0);
    project.write("rules.toml", deny("precision = 'int8'")).with_tables("[defaults]\nrules = ['rules.toml']");
    project.run("release --tag v2", 0);
    assert_holds(project.run("report dist/v2 --format markdown", 0).stdout, ["with room for it: xnnpack fp32"]);
    assert_eq!(column(&project.json("dist/v2/tiny/xnnpack/config.json")["variants"], "default"), json!([true, false]));
    let diff = |tags, kind, status| project.run(&format!("diff {tags} --fail-on {kind}"), status).stdout;
    assert_holds(diff("dist/v1 dist/v2", "size", 1), ["the default of tiny grew", "int8 is now held back by ours"]);
    assert_holds(diff("dist/v2 dist/v1", "quality", 1), ["the default of tiny went from cosine 1.0"]);
    diff("dist/v1 dist/v2", "quality,interface", 0);

    let warnings = project.write("rules.toml", deny("processor = 'cpu'")).run("release --tag v3", 0).stdout;
    assert_holds(warnings, ["gets no default"]);
    assert_holds(diff("dist/v2 dist/v3", "interface", 1), ["gets nothing"]);
}

#[test]
fn a_variant_that_ran_on_a_device_and_now_fails_there_is_a_regression() {
    let project = Project::embedder();
    project.with_tables("[defaults]\nresults = ['phones.csv']");
    for (tag, int8) in [("v1", "5,1"), ("v2", ",,crashed")] {
        project.write("phones.csv", format!("{HEADER},status\ntiny,xnnpack,fp32,p,9,1\ntiny,xnnpack,int8,p,{int8}"));
        project.run(&format!("release --tag {tag}"), 0);
    }
    assert_holds(
        project.run("diff dist/v1 dist/v2 --fail-on quality", 1).stdout,
        ["ran on a device, and now it failed on p"],
    );
    assert_holds(project.run("diff dist/v2 dist/v1", 0).stdout, ["is the same file, and is no longer denied"]);
    assert_eq!(project.json("dist/v2/tiny/xnnpack/config.json")["variants"][1]["default"], false);
}
