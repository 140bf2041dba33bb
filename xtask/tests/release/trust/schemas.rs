//! The JSON Schemas, against the files and reports that the program really reads and writes.

use std::collections::BTreeSet;
use std::process::Command;

use modelcut_formats::gguf::{Layout, Metadata, TensorType};
use modelcut_manifests::export::ImageSize;
use modelcut_media::{Audio, Image};
use serde_json::Value;

use super::{INT8, signed};
use crate::project::{CACHE, MANIFEST, Project, example, run};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

/// Each schema of a report, with a command that prints one. `PACKAGE` stands for a folder of native code.
const REPORTS: [(&str, &str); 27] = [
    ("plan", "plan"),
    ("release", "release --key release.key"),
    ("merge", "merge --tag v2"),
    ("reproduce", "reproduce dist/v1"),
    ("update", "update"),
    ("export", "export ./tiny --backend vulkan --precision fp16 -o vulkan.pte"),
    ("tune", "tune ./tiny --calibration none -o tuned.pte"),
    ("runtime", "runtime build"),
    ("verify", "verify PACKAGE"),
    ("verify-bundle", "verify dist/v1 --key other.pub"),
    ("smoke", "smoke dist/v1"),
    ("run", "run dist/v1 one two"),
    ("bench", "bench dist/v1 --lengths 4 --repeats 3 -o bench.json"),
    ("defaults", "defaults bench.json phones.csv"),
    ("select", "select dist/v1 --memory-mb 1000"),
    ("select", "select dist/v1 --memory-mb 8000"),
    ("report", "report dist/v1"),
    ("inspect", "inspect int8.pte"),
    ("inspect", "inspect vulkan.pte"),
    ("inspect", "inspect one.gguf"),
    ("inspect", "inspect PACKAGE"),
    ("diff", "diff PACKAGE PACKAGE"),
    ("diff-bundles", "diff dist/v1 old"),
    ("publish", "publish dist/v1 --folder site"),
    ("cache", "cache info"),
    ("cache", "cache prune --all --dry-run"),
    ("doctor", "doctor"),
];

/// A flip, a failure and a row that is set aside.
const PHONES: &str = "model,backend,precision,device,median_ms,error
m,xnnpack,fp32,a,9\nm,vulkan,fp16,a,2\nm,xnnpack,fp32,b,2\nm,vulkan,fp16,b,9\nm,vulkan,fp16,c,,crashed\nm,xnnpack,fp32,c";

/// The commands below `path` that take `--format json`, by their first word.
fn json_commands(project: &Project, path: &str) -> BTreeSet<String> {
    let help = project.run(&format!("{path}-h"), 0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let own = path.split(' ').next().filter(|_| help.contains("--format <")).map(str::to_owned);
    names.flat_map(|name| json_commands(project, &format!("{path}{name} "))).chain(own).collect()
}

#[test]
fn every_command_that_reports_has_a_schema() {
    let commands = BTreeSet::from_iter(REPORTS.map(|(name, _)| name.split('-').next().unwrap().to_owned()));
    assert_eq!(json_commands(&Project::empty(), ""), commands);
}

#[test]
fn the_manifests_schema_refuses_unknown_keys_and_those_of_our_output_allow_them() {
    let project = Project::empty();
    let manifest = project.run("schema manifest", 0).json();
    assert_eq!(manifest["additionalProperties"], false);
    assert_holds(&manifest["$defs"]["Precision"]["enum"], ["8da4w"]);
    for name in REPORTS.map(|(name, _)| name).into_iter().chain(["release.json", "diff-files"]) {
        let schema = project.run(&format!("schema {name}"), 0).stdout;
        assert!(schema.contains("\"required\"") && !schema.contains("\"additionalProperties\": false"), "{name}");
    }
}

impl Project {
    #[track_caller]
    fn check_schema(&self, name: &str, files: &[&str], status: i32) -> String {
        self.write("schema.json", self.run(&format!("schema {name}"), 0).stdout);
        let mut command = Command::new("check-jsonschema");
        command.args(["--schemafile", "schema.json", "--default-filetype", "toml"]).args(files);
        run(command.current_dir(self.path("")), status).stdout
    }

    /// The command's report must pass, and must fail once its first value is of another type.
    #[track_caller]
    fn check_report(&self, name: &str, command: &str) {
        let output = self.command(&format!("{command} --format json")).output().unwrap();
        let mut report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        self.write("report.json", report.to_string());
        *report.as_object_mut().unwrap().values_mut().next().unwrap() = Value::from(vec![0.5]);
        self.write("wrong.json", report.to_string());
        let complaints = self.check_schema(name, &["report.json", "wrong.json"], 1);
        assert!(complaints.contains("wrong.json") && !complaints.contains("report.json"), "{command}: {complaints}");
    }
}

#[test]
#[ignore = "needs `pip install check-jsonschema`; docs/contributing.md has the command"]
fn real_files_meet_their_schemas_and_wrong_ones_do_not() {
    let project = signed();
    project.write_old_bundle();
    let mut manifests = Vec::from_iter(names_in(&example("")).iter().map(|name| example(name)));
    manifests.retain(|path| path.extension().is_some_and(|it| it == "toml"));
    manifests.push(example("../default.toml"));
    project.check_schema("manifest", &Vec::from_iter(manifests.iter().map(|path| path.to_str().unwrap())), 0);
    project.write("wrong.toml", MANIFEST.replace("int8", "int3").replace("threads", "thread"));
    assert_holds(project.check_schema("manifest", &["wrong.toml"], 1), ["int3", "'thread'"]);

    project.check_schema("lock", &["dist/v1/modelcut.lock"], 0);
    project.check_schema("defaults.json", &["dist/v1/defaults.json"], 0);
    project.check_schema("release.json", &["dist/v1/release.json", "old/release.json"], 0);
    let mut release = project.json("old/release.json");
    release["models"][0]["variants"][0]["sha256"] = "abc".into();
    project.write("wrong.json", release.to_string());
    assert_holds(project.check_schema("release.json", &["wrong.json"], 1), ["abc"]);
}

#[test]
#[ignore = "needs `pip install check-jsonschema`; docs/contributing.md has the command"]
fn real_reports_meet_their_schemas_and_wrong_ones_do_not() {
    let project = signed();
    project.write_old_bundle();
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "llama");
    let Layout { mut header, file_bytes, .. } =
        Layout::new(&[&metadata], [("w", vec![8], TensorType::F32)].into_iter());
    header.resize(file_bytes as usize, 0);
    project.write("one.gguf", header).write("phones.csv", PHONES);
    project.write("int8.pte", project.read(&format!("dist/v1/{INT8}"))).run("release --tag v2 --share 1/1", 0);
    for (name, command) in REPORTS {
        project.check_report(name, &command.replace("PACKAGE", &format!("{CACHE}/runners-v1")));
    }

    for (model_type, input) in [("llama", "hello --max-new-tokens 2"), ("vit", "red.png"), ("whisper", "hum.wav")] {
        let project = Project::of(&Tiny::new(model_type));
        project.write("red.png", Image::draw(ImageSize { height: 8, width: 8 }, |_, _| [255, 0, 0]).to_png().unwrap());
        project.write("hum.wav", Audio { samples: vec![0.1; 8000] }.to_wav().unwrap());
        project.write("modelcut.toml", MANIFEST.replace(r#"{ backend = "xnnpack", precision = "int8" },"#, ""));
        project.check_report("release", "release");
        project.check_report("run", &format!("run dist/v1 {input}"));
    }
}
