//! ONNX graphs as a source: how they are named, fetched and pinned, and every command on their release.

use std::fs;
use std::process::Command;

use modelcut_formats::tensors::{self, Element};
use modelcut_manifests::manifest::{Manifest, ModelSource, settings_of_arguments};
use modelcut_manifests::smoke::Array;
use serde_json::json;

use crate::project::{Project, run};
use crate::server::Repository;
use crate::support::onnx::{F32, Graph};
use crate::{assert_holds, names_in};

const FILE: &str = "net/xnnpack/net_xnnpack_fp32.pte";

/// `y = x * gain + b`, with `b` in a file of its own.
fn graph(bias: f32) -> Graph {
    let graph = Graph::new().input("x", F32, "rows,2").input("gain", F32, "").floats("b", &[2], &[bias, 0.0]);
    graph.node("Mul", "x,gain", "m").node("Add", "m,b", "y").output("y", F32, "rows,2").external_data("net.data")
}

fn manifest(keys: &str) -> String {
    let variants = "variants = [{ backend = 'xnnpack', precision = 'fp32' }]";
    format!("version = 1\ntag = 'v1'\n[smoke]\nthreads = 1\n[[models]]\n{keys}\n{variants}\n")
}

fn save(project: &Project, name: &str, array: &Array) {
    let fp64 = Element::find(|element| element.name == "fp64").unwrap();
    project.write(name, tensors::encode(name.as_ref(), &[("x", array, fp64)]).unwrap());
}

#[test]
fn a_graph_on_this_machine_goes_through_every_command() {
    let project = Project::empty();
    let path = graph(1.0).write(project.path("private/Net.ONNX"));
    save(&project, "secret.npz", &Array::new([2, 2], [1, 2, 3, 4]));
    assert_holds(project.run("init private", 2).stderr, ["name one of its ONNX graphs: private/Net.ONNX"]);
    assert_holds(project.run("init private/Net.ONNX", 2).stderr, ["--dim rows="]);
    project.run("init private/Net.ONNX --dim rows=1..9 --value gain=2 --set samples=secret.npz", 0);
    assert_holds(project.run("plan", 0).stdout, ["a graph from x fp32[1..9, 2] to y fp32[1..9, 2]"]);

    let keys =
        |rows| format!("path = {path:?}\ndims.rows = '{rows}'\nvalues.gain = 2\nsettings.samples = ['secret.npz']");
    project.write("modelcut.toml", manifest(&keys("1..9"))).run("release", 0);
    assert_eq!(Vec::from_iter(project.lock().inputs["model net"].parts.keys()), ["Net.ONNX", "net.data"]);
    assert_holds(project.run("report dist/v1", 0).stdout, ["ONNX Runtime 1.32.0", "sample 1"]);
    project.run("reproduce dist/v1", 0);
    let runs = &project.run("bench dist/v1 --repeats 3 --threads 1 --format json", 0).json()["runs"];
    assert_holds(runs, ["run on [[1, 2]]", "run on [[9, 2]]", "off by at most"]);

    let shown = project.run("run dist/v1 secret.npz -o y.npy --format json", 0).json();
    assert_eq!(
        shown["outputs"],
        json!([{ "name": "y", "dtype": "fp32", "shape": [2, 2], "values": [3.0, 4.0, 7.0, 8.0] }])
    );
    assert_eq!(tensors::read(&project.path("y.npy")).unwrap()[0].1, Array::new([2, 2], [3, 4, 7, 8]));
    assert_holds(project.run("run dist/v1 secret.npz x=y.npy", 0).stdout, ["fp32[2, 2]", "7 8 15 16"]);
    assert_holds(project.run("run dist/v1 x=y.npy -o y.npy", 2).stderr, ["y.npy: is an input"]);
    assert_holds(project.run("run dist/v1", 2).stderr, ["no tensor for the input \"x\""]);
    assert_holds(project.run("run dist/v1 modelcut.toml", 2).stderr, ["modelcut.toml: it is no whole .npy"]);

    project.run("publish dist/v1 --to public", 0);
    for entry in walkdir::WalkDir::new(project.path("public")).into_iter().flatten().filter(|it| it.path().is_file()) {
        let text = String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into_owned();
        assert!(["private/", "secret", "\"given\""].iter().all(|word| !text.contains(word)), "{entry:?}");
    }
    assert_holds(String::from_utf8(project.read("dist/v1/net/smoke.json")).unwrap(), ["\"given\""]);
    project.run("smoke public/v1", 0);

    // Only the data file changes.
    graph(5.0).write(&path);
    assert_holds(project.run("release --locked --tag v2", 1).stdout, ["model net", "(net.data)"]);
    project.write("modelcut.toml", manifest(&keys("1..12"))).run("release --tag v2", 0);
    assert_ne!(project.read(&format!("dist/v1/{FILE}")), project.read(&format!("dist/v2/{FILE}")));
    assert_holds(
        project.run("diff dist/v1 dist/v2 --fail-on interface", 0).stdout,
        ["x fp32[1..9, 2] -> x fp32[1..12, 2]"],
    );
    project.run("diff dist/v2 dist/v1 --fail-on interface", 1);

    for output in ["private/Net.ONNX", "private/net.data"] {
        let export = format!("export private/Net.ONNX --dim rows=1 --precision fp32 -o {output}");
        assert_holds(project.run(&export, 2).stderr, ["write to another path"]);
    }
    fs::remove_file(project.path("private/net.data")).unwrap();
    assert_holds(project.run("plan", 2).stderr, ["Net.ONNX", "net.data"]);
}

#[test]
fn of_a_repository_only_the_graph_and_its_own_files_are_fetched_and_the_lock_holds_it() {
    let project = Project::empty();
    let repository = |bias| {
        graph(bias).write(project.path("made/net.onnx"));
        let repository = Repository { files: Default::default() }.with("onnx/net.onnx", project.read("made/net.onnx"));
        let repository = repository.with("onnx/net.data", project.read("made/net.data")).with("config.json", "{}");
        repository.with("onnx/other.onnx", "another graph").with("pytorch_model.bin", "a pickle")
    };
    let on_hub = |repository: &Repository, arguments: &str, status| {
        let mut command = project.on_hub(&repository.serve(), arguments);
        project.write("modelcut.toml", manifest("id = 'org/model/onnx/net.onnx'\ndims.rows = 3"));
        run(&mut command, status)
    };
    let (first, second) = (repository(1.0), repository(2.0));
    assert_holds(
        on_hub(&first, "export org/model --print-graph", 2).stderr,
        ["org/model/onnx/net.onnx, org/model/onnx/other.onnx"],
    );
    assert_holds(
        on_hub(&first, "export org/model/net.onnx --print-graph", 2).stderr,
        ["has no net.onnx", "org/model/onnx/net.onnx"],
    );
    on_hub(&first, "release", 0);
    let snapshot = project.path("hf/models--org--model/snapshots").join(first.commit());
    assert_eq!(
        [names_in(&snapshot), names_in(&snapshot.join("onnx"))].concat(),
        ["config.json", "onnx", "net.data", "net.onnx"]
    );
    let pin = &project.lock().inputs["model net"];
    assert_eq!((pin.source.as_deref(), pin.parts.len()), (Some("org/model/onnx/net.onnx@main"), 3));

    assert_holds(on_hub(&second, "release --locked", 0).stderr, ["the lock holds it at"]);
    assert_holds(on_hub(&second, "update", 0).stdout, ["onnx/net.data"]);
}

#[test]
fn a_graph_on_the_hub_is_named_as_people_paste_it() {
    let read = |text: &str| {
        ModelSource::of_arguments(&Vec::from_iter(text.split(' ').map(String::from))).map(|it| it.to_string())
    };
    for (text, meant) in [
        ("org/name/onnx/a.onnx", "org/name/onnx/a.onnx@main"),
        ("org/name/A.ONNX@refs/pr/1", "org/name/A.ONNX@refs/pr/1"),
        ("https://huggingface.co/org/name/blob/main/onnx/a.onnx", "org/name/onnx/a.onnx@main"),
        ("https://huggingface.co/org/name/resolve/v2/a%20b.onnx?download=true", "org/name/a b.onnx@v2"),
        ("https://huggingface.co/org/name/blob/refs%2Fpr%2F7/a.onnx", "org/name/a.onnx@refs/pr/7"),
        ("b=org/name/b.onnx a=org/name/a.onnx", "a=org/name/a.onnx@main b=org/name/b.onnx@main"),
    ] {
        assert_eq!(read(text).as_deref(), Ok(meant));
    }
    for (text, complaint) in [
        ("missing.onnx", "there is no file"),
        ("tests/missing/a.onnx", "there is no file"),
        ("org/name/../a.onnx", "not the path of a .onnx file"),
        ("org/name/a.onnx org/name/b.onnx", "ROLE=FILE.onnx"),
        ("a=org/name/a.onnx a=org/name/b.onnx", "two graphs have the role"),
        ("a=org/name/a.onnx b=org/other/b.onnx", "not of one repository"),
    ] {
        assert_holds(read(text).unwrap_err(), [complaint]);
    }
}

#[test]
fn the_keys_of_a_graph_are_read_in_each_spelling_and_a_bad_one_is_shown_at_its_line() {
    let project = Project::empty();
    project.write("m/a.onnx", "").write("m/b.onnx", "").write("labels.txt", "cat\n");
    let read = |keys: &str| Manifest::read(&project.write("modelcut.toml", manifest(keys)).path("modelcut.toml"));
    let options = |keys: &str| read(&format!("path = 'm/a.onnx'\n{keys}")).unwrap().models[0].onnx().cloned().unwrap();
    assert_eq!(options("shapes.x = '1x3x8..32:8'"), options("shapes.x = [1, 3, '8..32:8']"));
    let typed = [("mean", "1, 0.5,0"), ("channels", "BGR"), ("labels", project.path("labels.txt").to_str().unwrap())]
        .map(|(k, v)| (k.to_owned(), v.to_owned()));
    let written = options("settings = { mean = [1, 0.5, 0], channels = 'bgr', labels = 'labels.txt' }");
    assert_eq!(settings_of_arguments(&typed).unwrap().0, written.settings);
    assert_holds(written.allow_settings(&["mean", "labels"]).unwrap_err(), ["no setting `channels`"]);

    let several =
        read("path = 'm'\ngraphs = { one = 'a.onnx', Two = 'b.onnx' }\nsettings.labels = 'labels.txt'").unwrap();
    assert_holds(&several.models[0].source, ["one=", "m/a.onnx two=", "m/b.onnx"]);
    assert_eq!((&*several.models[0].name, Vec::from_iter(several.inputs)), ("m", vec![project.path("labels.txt")]));
    for (keys, complaint) in [
        ("path = 'm/c.onnx'", "there is no .onnx file"),
        ("graphs.one = 'labels.txt'", "there is no .onnx file"),
        ("id = 'org/name/a.onnx'\ngraphs.one = 'b.onnx'", "name only the repository"),
        ("path = 'm/a.onnx'\ntask = 'vad'", "voice-activity"),
        ("path = 'm/a.onnx'\ndims.n = -1", "is not a size"),
        ("path = 'm/a.onnx'\ndims.n = '32..100:32'", "end it at 96 or 128"),
        ("path = 'm/a.onnx'\nvalues.sr = nan", "no number"),
        ("path = 'm/a.onnx'\nsettings.lables = 'labels.txt'", "lables"),
        ("path = 'm/a.onnx'\nsettings.labels = 'gone.txt'", "there is no file"),
    ] {
        assert_holds(read(keys).err().unwrap(), [complaint, "modelcut.toml:"]);
    }
    let checkpoint = Project::embedder();
    assert_holds(checkpoint.run("export tiny --dim n=1 --print-graph", 2).stderr, ["options that are for ONNX graphs"]);
}

#[test]
fn telemetry_is_off_before_the_reference_loads_and_a_library_of_ones_own_must_be_one() {
    let project = Project::empty();
    graph(1.0).write(project.path("net.onnx"));
    project.write("modelcut.toml", manifest("path = 'net.onnx'\ndims.rows = 3"));
    let with = |library, arguments, status| {
        let mut command = project.command(arguments);
        run(command.env("MODELCUT_ONNXRUNTIME", library).env("ORT_DISABLE_TELEMETRY", "0"), status)
    };
    assert_holds(with("gone.so", "doctor", 1).stdout, ["ONNX reference", "gone.so"]);

    // It stands in for the real one, which would call its makers if this test failed.
    let source = r#"__attribute__((constructor)) static void start() { fprintf(stderr, "off=%s", getenv("ORT_DISABLE_TELEMETRY")); }"#;
    project.write("mock.cpp", format!("#include <stdio.h>\n#include <stdlib.h>\n{source}"));
    run(Command::new("c++").args(["-shared", "-fPIC", "-o", "mock.so", "mock.cpp"]).current_dir(project.path("")), 0);
    assert_holds(with("mock.so", "release", 2).stderr, ["off=1", "mock.so: cannot be loaded"]);
}

#[test]
fn the_report_shows_pictures_side_by_side_and_their_words_stay_text() {
    let project = Project::empty();
    graph(1.0).write(project.path("net.onnx"));
    project.write("modelcut.toml", manifest("path = 'net.onnx'\ndims.rows = 3")).run("release", 0);
    let mut record = project.json("dist/v1/release.json");
    record["models"][0]["variants"][0]["runs"][0]["smoke"]["pictures"] = json!([{
        "title": "<b>a page",
        "reference": { "alt": "two \"boxes\"", "base64": "/9j/AAAA" },
        "file": { "alt": "one box", "base64": "iVBO\" onerror=\"x" },
    }]);
    let page = project.forge("dist/v1", &record).run("report dist/v1", 0).stdout;
    assert_holds(
        &page,
        [
            "&lt;b&gt;a page",
            "data:image/jpeg;base64,",
            "alt=\"two &quot;boxes&quot;\"",
            "data:image/png;base64,iVBO&quot;",
        ],
    );
}
