//! Results files, as phones write them and as spreadsheets save them.

use serde_json::{Value, json};

use super::{HEADER, column};
use crate::assert_holds;
use crate::project::Project;

#[test]
fn a_table_gives_the_same_result_however_a_spreadsheet_saved_it() {
    let project = Project::empty();
    let clean = project.decide("", "m,xnnpack,fp32,a,1234.5,1400\nm,vulkan,fp16,a,12.25,900", "");
    assert_eq!(clean["comparisons"][0]["baseline"]["median_ms"], 1234.5);
    let excel = "\u{feff}Model,Backend,Precision,Device,Median (ms),Peak MB,\r\n\
                 m,XNNPACK,FP32,a,\"1,234.50\",\"1,400\",\r\n,,,,,,\r\nm, Vulkan ,fp16,a,12.25 ms,900.0,\r\n";
    let german = "sep=;\nMessungen\n\npeak_mb;median_ms;device;precision;backend;model;Notiz\n\
                  1.400;1.234,5;a;fp32;xnnpack;m;gut\n900;12,25;a;fp16;vulkan;m\nTotal;1.246,75;;;;\n";
    let tabs =
        format!("{HEADER}\rm,xnnpack,fp32,a,1.2345E+03,1\u{a0}400\rm,vulkan,fp16,a,12.25,900").replace(',', "\t");
    let utf16 = Vec::from_iter("\u{feff}".encode_utf16().chain(tabs.encode_utf16()).flat_map(u16::to_le_bytes));
    for saved in [excel.as_bytes(), german.as_bytes(), &utf16] {
        assert_eq!(project.write("saved.CSV", saved).run("defaults saved.CSV --format json", 0).json(), clean);
    }
    assert_holds(project.write("saved.csv", german).run("defaults saved.csv", 0).stderr, ["`Notiz`", "is not read"]);
}

#[test]
fn a_table_that_could_be_misread_is_refused_at_its_line() {
    let project = Project::empty();
    for (text, complaint) in [
        (
            format!("{HEADER}\r\n\r\nm,vulcan,fp16,a,1,1"),
            "bad.csv:3: unknown backend `vulcan`\nhint: did you mean `vulkan`?",
        ),
        (format!("{HEADER}\nm,vulkan,fp16,a,#DIV/0!,1"), "bad.csv:2: `#DIV/0!` under `median_ms` is not a number"),
        (format!("{HEADER}\nm,vulkan,fp16,a,1,234.5,1"), "more cells than the header"),
        (format!("{HEADER}\n,vulkan,fp16,a,1,1"), "`model` is empty"),
        (format!("{HEADER},status\nm,vulkan,fp16,a,1,1,meh"), "unknown status `meh`"),
        (format!("{HEADER},Median ms\nm,vulkan,fp16,a,1,1,2"), "two columns are named `median_ms`"),
        (format!("{}\nm;vulkan;fp16;a;1,234;1", HEADER.replace(',', ";")), "a decimal mark or a thousands mark"),
        ("model,backend,device,median_ms\nm,vulkan,a,1".to_owned(), "no column is named `precision`"),
        (format!("{HEADER},Notes\nm,vulkan,fp16,a,1,1,Crashed"), "`Crashed` stands under `Notes`"),
        (format!("{HEADER}\nm,qnn,fp16,a,1,1"), "at bad.csv:2, unknown backend `qnn`"),
        (HEADER.to_owned(), "holds no measurement"),
        (String::new(), "no row names the columns"),
    ] {
        assert_holds(project.write("bad.csv", text).run("defaults bad.csv", 2).stderr, [complaint]);
    }
}

fn header() -> Value {
    let device = json!({ "model": "XY-100", "osVersion": "16", "isEmulator": false, "totalMemoryBytes": 7.9e9 });
    json!({ "type": "run", "platform": "android", "device": device, "inputSpecVersion": 1, "buildType": "release" })
}

fn case(variant: &str, median: f64) -> Value {
    json!({
        "id": format!("llm/chat-e2-b-{variant}"), "status": "ok", "units": 64, "taskLoadMs": 80,
        "pipeline": { "median": median, "iqr": 1 }, "memory": { "peakMb": 500 }, "thermal": { "status": 0 },
    })
}

fn with(mut record: Value, key: &str, value: Value) -> Value {
    record[key] = value;
    record
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\r\n")).collect()
}

#[test]
fn the_harness_gives_the_same_result_as_jsonl_and_as_json_and_a_crash_outweighs_any_time() {
    let project = Project::empty();
    let cases = [case("vulkan-8-da4-w", 20.0), case("xnnpack-8da4w", 90.0)];
    project.write("run.jsonl", lines(&[header(), cases[0].clone(), cases[1].clone()]));
    project.write("run.json", format!("{:#}", with(with(header(), "cases", json!(cases)), "schemaVersion", json!(3))));
    let decision = project.run("defaults run.jsonl --format json", 0).json();
    assert_eq!(project.run("defaults run.json --format json", 0).json(), decision);
    assert_eq!(decision["devices"], json!([{ "device": "XY-100", "memory_mb": "7900", "platform": "android" }]));
    project.write("defaults.json", decision["table"].to_string());
    assert_eq!(project.choice("--device XY-100 --gpu-family mali"), "vulkan 8da4w");

    let crash = json!({ "id": "llm/chat-e2-b-vulkan-8-da4-w", "status": "error", "error": "died in load" });
    project.write("retry.jsonl", lines(&[header(), crash]) + r#"{"id":"llm/cha"#);
    assert_holds(
        project.run("defaults retry.jsonl", 0).stdout,
        ["NONE", "died in load", "retry.jsonl:3: the last line"],
    );
    project.write("defaults.json", project.run("defaults retry.jsonl run.jsonl --format table", 0).stdout);
    let explanation = project.explanation("--device XY-100 --gpu-family mali");
    assert_holds(explanation, ["chat-e2-b: xnnpack 8da4w", "it failed on XY-100: died in load"]);
}

#[test]
fn a_phones_run_is_set_aside_if_it_was_hot_or_made_under_other_conditions() {
    let project = Project::empty();
    let gpu = || case("vulkan-fp16", 20.0);
    for (relaunch, case, why) in [
        (header(), with(gpu(), "thermalPeak", json!({ "status": 2 })), "the device was throttled"),
        (header(), with(gpu(), "thermalValid", json!(false)), "the device was throttled"),
        (header(), with(gpu(), "gate", json!({ "timedOut": true })), "the device was throttled"),
        (header(), with(gpu(), "status", json!("skipped")), "the benchmark skipped it"),
        (header(), with(gpu(), "units", json!(9)), "other work done: 9, where the others have 64"),
        (header(), case("qnn-fp16", 20.0), "its id names no known backend"),
        (with(header(), "clocksPinned", json!(true)), gpu(), "other clocks: pinned, where the others have free"),
        (with(header(), "buildType", json!("debug")), gpu(), "it ran in a debug build"),
    ] {
        project.write("run.jsonl", lines(&[header(), self::case("xnnpack-fp32", 90.0), relaunch, case]));
        assert_eq!(
            column(&project.run("defaults run.jsonl --format json", 0).json()["set_aside"], "why"),
            json!([why])
        );
    }
    for (records, complaint) in [
        ([gpu(), header()], "run.jsonl:1: not a run's header"),
        ([with(header(), "schemaVersion", json!(4)), gpu()], "schemaVersion 4"),
        ([header(), with(gpu(), "units", json!("64"))], "run.jsonl:2: invalid type"),
    ] {
        assert_holds(project.write("run.jsonl", lines(&records)).run("defaults run.jsonl", 2).stderr, [complaint]);
    }
}

#[test]
fn a_crash_that_names_no_precision_counts_against_each() {
    let project = Project::empty();
    let crash = json!({ "id": "llm/chat-e2-b-vulkan", "status": "error" });
    project.write("run.jsonl", lines(&[header(), with(case("vulkan", 2.0), "precision", json!("fp16")), crash]));
    let decision = project.run("defaults run.jsonl --format json", 0).json();
    assert_eq!(column(&decision["failures"], "variant"), json!(["vulkan fp16"]));
    assert_eq!(column(&decision["comparisons"], "default"), json!([null]));
}

#[test]
fn a_spreadsheets_own_words_for_no_error_and_for_one_gpu_lose_no_row() {
    let rows = "m,xnnpack,fp32,a,9,1,Adreno 750,FALSE,Success\nm,vulkan,fp16,a,3,1,Adreno (TM) 750,0\nm,qnn,int8,a,1,1";
    let decision = Project::empty().decide(",gpu,error,Result", rows, "");
    assert_eq!(column(&decision["comparisons"], "default"), json!(["vulkan fp16"]));
    assert_eq!(column(&decision["set_aside"], "origin"), json!(["results.csv:4"]));
}
