//! Our declarations of the FlatBuffers tables agree with the schemas in the pinned SDK, as its own `flatc` reads both.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::runtime::{Platform, RuntimePin};
use modelcut_runtime::Sdk;
use serde_json::Value;

use crate::harness::{CACHE, repository};

/// Our file, its root table, and the SDK's file.
const SCHEMAS: [(&str, &str, &str); 3] = [
    ("program.fbs", "Program", "schema/program.fbs"),
    ("xnnpack.fbs", "Graph", "backends/xnnpack/serialization/schema.fbs"),
    ("vulkan.fbs", "Graph", "backends/vulkan/serialization/schema.fbs"),
];

pub fn sdk() -> PathBuf {
    let cache = Cache::at(&*CACHE);
    Sdk::fetch(&RuntimePin::default(), Platform::host().unwrap(), &Fetcher::new(&cache, &Silent)).unwrap().root
}

/// As a JSON Schema, which lists fields, union cases and enum values in their order on the wire.
fn compile(schema: &Path) -> Value {
    let out = tempfile::tempdir().unwrap();
    let flatc =
        Command::new(sdk().join("data/bin/flatc")).args(["--jsonschema", "-o"]).args([out.path(), schema]).output();
    assert!(flatc.as_ref().unwrap().status.success(), "{flatc:?}");
    let json = out.path().join(schema.with_extension("schema.json").file_name().unwrap());
    serde_json::from_slice(&fs::read(json).unwrap()).unwrap()
}

/// `flatc` wants a root, and unions and enums before the tables that use them.
fn compile_ours(text: &str, root: &str) -> Value {
    let code: String = text.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n");
    let (namespace, body) = code.split_once(';').unwrap();
    let mut declarations: Vec<&str> = body.split_inclusive('}').collect();
    declarations.sort_by_key(|declaration| declaration.trim_start().starts_with("table"));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ours.fbs");
    fs::write(&file, format!("{namespace};{}\nroot_type {root};", declarations.concat())).unwrap();
    compile(&file)
}

/// Follows both schemas from `types` down, and lists the places where they part.
fn differences(schemas: [&Value; 2], types: [&Value; 2], place: &str) -> Vec<String> {
    let [ours, theirs] = [0, 1].map(|side| match types[side]["$ref"].as_str() {
        Some(reference) => schemas[side].pointer(&reference[1..]).unwrap(),
        None => types[side],
    });
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let differ = |same: bool| if same { Vec::new() } else { vec![place.to_owned()] };

    if let (Some(fields), Some(known)) = (ours["properties"].as_object(), theirs["properties"].as_object()) {
        let field = |((name, ours), (other, theirs)): ((&String, _), (&String, _))| match name == other {
            true => differences(schemas, [ours, theirs], &format!("{place}.{name}")),
            false => vec![format!("{place}.{name}")],
        };
        [differ(fields.len() <= known.len()), fields.iter().zip(known).flat_map(field).collect()].concat()
    } else if ours["anyOf"].is_array() {
        let cases = list(&ours["anyOf"]).into_iter().zip(list(&theirs["anyOf"]));
        cases.flat_map(|(ours, theirs)| differences(schemas, [&ours, &theirs], place)).collect()
    } else if ours["enum"].is_array() {
        let (cases, known) = (list(&ours["enum"]), list(&theirs["enum"]));
        let same = |(ours, theirs): (&Value, &Value)| theirs.as_str().unwrap().ends_with(ours.as_str().unwrap());
        differ(cases.len() == known.len() && cases.iter().zip(&known).all(same))
    } else if ours["items"].is_object() {
        differences(schemas, [&ours["items"], &theirs["items"]], place)
    } else if theirs["enum"].is_array() {
        // An enum that we take as a number, so that a newer value still reads.
        differ(ours["type"] == "integer")
    } else {
        differ(["type", "minimum", "maximum"].iter().all(|key| ours[key] == theirs[key]))
    }
}

fn compare((ours, root, theirs): (&str, &str, &str), change: impl Fn(String) -> String) -> Vec<String> {
    let text = fs::read_to_string(repository().join("artifacts/formats/schemas").join(ours)).unwrap();
    let schemas = [&compile_ours(&change(text), root), &compile(&sdk().join(theirs))];
    differences(schemas, schemas, root)
}

#[test]
fn every_declared_table_matches_the_sdk() {
    for schema in SCHEMAS {
        assert_eq!(compare(schema, |text| text), [""; 0], "in {}", schema.0);
    }
}

#[test]
fn a_narrowed_field_and_a_moved_case_are_noticed() {
    let narrowed = compare(SCHEMAS[0], |text| text.replace("size: ulong", "size: uint"));
    assert_eq!(narrowed, ["Program.segments.size"]);
    let moved =
        compare(SCHEMAS[1], |text| text.replace("XNNLog: Unary, XNNGelu: Unary", "XNNGelu: Unary, XNNLog: Unary"));
    assert_eq!(moved, ["Graph.xnodes.xnode_union_type"]);
}
