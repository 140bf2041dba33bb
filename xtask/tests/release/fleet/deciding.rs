//! Ties, flips, and the rows that cannot be compared.

use serde_json::json;

use super::column;
use crate::assert_holds;
use crate::project::Project;

#[test]
fn a_flip_needs_a_win_on_each_side_of_the_band_and_the_baseline_is_named() {
    let project = Project::empty();
    let rows = "clear,xnnpack,fp32,a,10,1\nclear,vulkan,fp16,a,7,1\nclear,xnnpack,fp32,b,10,1\nclear,vulkan,fp16,b,15,1
                close,xnnpack,fp32,a,14,1\nclose,vulkan,fp16,a,10,1\nclose,xnnpack,fp32,b,10,1\nclose,vulkan,fp16,b,20,1
                wide,xnnpack,fp32,a,30,1\nwide,xnnpack,int8,a,5,1\nwide,vulkan,fp16,a,10,1
                wide,xnnpack,fp32,b,10,1\nwide,vulkan,fp16,b,20,1";
    let decision = project.decide("", rows, "");
    assert_eq!(decision["flips"], json!(["clear"]));
    assert_eq!(column(&decision["comparisons"], "winner"), json!(["gpu", "cpu", "tie", "cpu", "cpu", "cpu"]));
    assert_eq!(decision["comparisons"][4]["baseline"]["precision"], "int8");
    assert_eq!(project.decide("", rows, "--band 1")["flips"], json!(["clear", "close"]));
    assert_eq!(project.decide("", rows, "--baseline FP32")["flips"], json!(["clear", "wide"]));
    assert_holds(
        project.run("defaults results.csv", 0).stdout,
        ["xnnpack int8", "Flips: 1 of 3", "clear, between devices"],
    );
    assert_holds(project.run("defaults results.csv --baseline int4", 2).stderr, ["no CPU result", "int8"]);
    assert_holds(project.run("defaults results.csv --band 0.5", 2).stderr, ["not a band"]);
}

#[test]
fn a_tie_goes_to_less_memory_and_then_to_the_safer_variant() {
    let project = Project::empty();
    for (gpu, choice, reason) in [
        ("13,300", "m: vulkan fp16", "takes less memory (300 MB against 400 MB)"),
        ("8,500", "m: xnnpack int8", "takes less memory"),
        ("8,395", "m: xnnpack int8", "is the safer"),
        ("8,", "m: xnnpack int8", "is the safer"),
        ("7,800", "m: vulkan fp16", "1.43x as fast"),
    ] {
        project.decide("", &format!("m,xnnpack,int8,phone,10,400\nm,vulkan,fp16,phone,{gpu}"), "");
        assert_holds(project.explanation("--device phone --gpu-family adreno"), [choice, reason]);
    }
}

#[test]
fn a_gpu_is_preferred_only_where_it_beat_the_cpu_and_not_far_below_that_length() {
    let project = Project::empty();
    let rows = "m,xnnpack,fp32,both,30,1,256\nm,vulkan,fp16,both,10,1,256\nm,vulkan,fp16,alone,1,1,256
                m,vulkan,fp16,broken,99,1,256\nm,xnnpack,fp32,broken,,,256,crashed";
    project.decide(",length,status", rows, "");
    for (facts, choice) in [
        ("both --length 128", "vulkan fp16"),
        ("both --length 127", "xnnpack fp32"),
        ("alone --length 256", "xnnpack fp32"),
        ("broken --length 256", "vulkan fp16"),
    ] {
        assert_eq!(project.choice(&format!("--gpu-family adreno --device {facts}")), choice, "{facts}");
    }
}

#[test]
fn without_a_length_the_variant_that_loses_least_at_its_worst_is_chosen() {
    let project = Project::empty();
    let rows = "m,xnnpack,fp32,p,10,1,16\nm,vulkan,fp16,p,15,1,16\nm,xnnpack,fp32,p,90,1,256\nm,vulkan,fp16,p,20,1,256";
    project.decide(",length", rows, "");
    assert_holds(
        project.explanation("--device p --gpu-family adreno"),
        ["m: vulkan fp16", "worst length it takes 1.50x"],
    );
}

#[test]
fn rows_that_cannot_be_compared_are_set_aside_with_the_reason_and_decide_nothing() {
    let project = Project::empty();
    let (old, new) = ("a".repeat(64), "b".repeat(64));
    let cpu = "m,xnnpack,fp32,p,50,1,20";
    for (gpu, why) in [
        ("5,1,7".to_owned(), "other work done: 7, where the others have 20"),
        ("5,1,20,yes".to_owned(), "throttled"),
        ("5,1,20,no,3".to_owned(), "too noisy: its spread is 60%"),
        ("5,1,20\nm,vulkan,fp16,p,45,1,20".to_owned(), "too noisy: the spread of its 2 repeats"),
        (format!("5,1,20,,,{old}\nm,vulkan,fp16,p,500,1,20,,,{new}"), "stale digest: it measured aaaaaaaaaaaa,"),
        ("5,1,20\nm,vulkan,fp16,p,,,,,,,out of memory".to_owned(), "another run of it failed"),
        (",1,20".to_owned(), "it has no time"),
    ] {
        let decision =
            project.decide(",units,throttled,iqr_ms,sha256,error", &format!("{cpu}\nm,vulkan,fp16,p,{gpu}"), "");
        assert_holds(&decision["set_aside"][0], [why, "results.csv:3", "m vulkan fp16 on p"]);
        assert_eq!(project.choice("--device p --gpu-family adreno"), "xnnpack fp32", "{why}");
    }
    project.write("hot.csv", "model,backend,precision,device,median_ms,throttled\nm,vulkan,fp16,p,5,TRUE");
    assert_holds(project.run("defaults hot.csv", 3).stdout, ["throttled", "UNDECIDED"]);
}

#[test]
fn one_name_in_two_tasks_is_two_models_and_one_phone_under_two_names_is_one_device() {
    let project = Project::empty();
    let rows = "yolo,xnnpack,fp32,s20plus,30,1,object-detection\nYOLO,vulkan,fp16,SM-G986B,10,1,objectDetection
                yolo,xnnpack,fp32,s20plus,3,1,instance-segmentation";
    let comparisons = &project.decide(",task", rows, "")["comparisons"];
    assert_eq!(column(comparisons, "model"), json!(["instance-segmentation/yolo", "object-detection/yolo"]));
    assert_eq!(column(comparisons, "default"), json!(["xnnpack fp32", "vulkan fp16"]));
}

#[test]
fn a_slip_in_a_name_is_pointed_out_and_true_siblings_are_not() {
    let project = Project::empty();
    let doubts = |more: &str| {
        let rows = format!("yolo26n,xnnpack,fp32,Pixel 10,9,1\nyolo26n,xnnpack,int8,Pixel 10,5,1\n{more}");
        project.decide(",error", &rows, "")["doubts"].take()
    };
    for sibling in ["yolo26s,xnnpack,fp32,Pixel 10,9,1", "yolo25n,vulkan,fp16,Pixel 11,9,1"] {
        assert_eq!(doubts(sibling), json!([]), "{sibling}");
    }
    assert_holds(doubts("yolo26n,vulkan,fp16,Pixle 10,3,1"), ["`Pixle 10` is taken as a device of its own"]);
    let doubt = "results.csv:4: `yloo26n` is taken as a model of its own; did you mean `yolo26n`?";
    assert_eq!(doubts("yloo26n,vulkan,fp16,Pixel 10,3,1"), json!([doubt]));
    for format in ["text", "html"] {
        assert_holds(project.run(&format!("defaults results.csv --format {format}"), 0).stdout, [doubt]);
    }
}
