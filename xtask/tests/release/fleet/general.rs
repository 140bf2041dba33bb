//! What a device gets that nobody has measured.

use super::HEADER;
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

    let mut release = project.json("dist/v1/release.json");
    release["models"][0]["variants"][1]["smoke"]["quality"]["cosine"] =
        serde_json::json!({ "mean": 0.992, "min": 0.991 });
    project.forge("dist/v1", &release);
    assert_holds(choice(&[tie]), ["tiny: xnnpack fp32"]);
}

#[test]
fn without_a_bundle_the_winner_on_the_measured_devices_comes_before_the_lightest() {
    let project = Project::empty();
    project.decide("", "m,xnnpack,8da4w,a,30,300\nm,xnnpack,int8,a,10,400\nm,xnnpack,fp16,a,20,500", "");
    assert_eq!(project.choice("--device b"), "xnnpack int8");
}
