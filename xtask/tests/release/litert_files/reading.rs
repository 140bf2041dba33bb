//! The reader on sound, wrong and hostile files, and what `inspect` and `diff` make of them.

use std::io::Cursor;

use modelcut_formats::litert::metadata::Token;
use modelcut_formats::litert::read::{Effect, Summary};
use modelcut_formats::tables::tflite;
use modelcut_io::Error;
use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use planus::{Builder, WriteAsOffset};
use serde_json::json;

use super::fixture::{FULLY_CONNECTED, File, PAGE, identified};
use crate::assert_holds;
use crate::project::Project;

fn read(bytes: &[u8]) -> Result<Summary, Error> {
    Summary::from_reader("a.litertlm", Cursor::new(bytes))
}

#[test]
fn each_matrix_is_counted_once_in_its_role_and_a_prime_cache_is_replaced() {
    let file = read(&File::default().bytes()).unwrap();
    let weights = Vec::from_iter(file.weights().map(|it| (it.role().unwrap(), it.precision().unwrap(), it.count())));
    assert_eq!(weights.len(), 2);
    assert!(
        weights.contains(&(WeightRole::Layer, Precision::Int4, 64))
            && weights.contains(&(WeightRole::Vocabulary, Precision::Int8, 128))
    );
    assert_eq!(file.defects(), []);
    for (cache, stated, context) in [(64, 0, 64), (96, 64, 64), (67, 0, 64), (67, 40, 40), (1031, 4096, 1024)] {
        let file = read(&File::with(|it| (it.cache, it.metadata.max_tokens) = (cache, stated))).unwrap();
        assert_eq!(file.decoder().unwrap().context(), Some(context), "{cache} and {stated}");
    }
}

#[test]
fn what_the_runtime_refuses_or_gets_silently_wrong_is_found() {
    // One state named `a`, and a window of 16.
    const WINDOWED: &[u8] = b"\x0a\x09\x12\x03\x0a\x01a\x1a\x02\x18\x10";
    type Case = (fn(&mut File), Effect, &'static str);
    let cases: [Case; 9] = [
        (|it| it.inputs = vec!["attention_mask"], Effect::Wrong, "`attention_mask`, which the runtime never fills"),
        (|it| it.inputs.push("attn_mask"), Effect::Wrong, "`mask`, which the runtime never fills"),
        (|it| it.inputs.push("local_mask"), Effect::Wrong, "no window"),
        (
            |it| (it.inputs, it.executor) = (vec!["mask", "local_mask"], Some(WINDOWED.to_vec())),
            Effect::Wrong,
            "ring buffer",
        ),
        (|it| it.metadata.stop_tokens = vec![Token::of(16)], Effect::Wrong, "a decoder of 16 tokens never gives"),
        (|it| it.metadata.stop_tokens.clear(), Effect::Refused, "no stop token"),
        (|it| it.inputs.push("embeddings"), Effect::Refused, "no section tf_lite_embedder"),
        (|it| it.executor = Some(Vec::new()), Effect::Refused, "without a state"),
        (|it| it.alignment = 4096, Effect::Unportable, "no multiple of 16384"),
    ];
    for (change, effect, what) in cases {
        let defects = read(&File::with(change)).unwrap().defects();
        assert!(
            !defects.is_empty() && defects.iter().all(|it| it.effect == effect && it.what.contains(what)),
            "{what}: {defects:?}"
        );
    }
}

#[test]
fn a_cut_file_is_named_as_such_and_no_damage_panics() {
    let (whole, bare) = (File::with(|it| it.alignment = 8), File::default().model());
    for bytes in [whole, bare] {
        for at in (8..bytes.len() - 8).step_by(5) {
            assert_holds(read(&bytes[..at]).unwrap_err(), ["a.litertlm: truncated"]);
            let mut damaged = bytes.clone();
            damaged[at] ^= [0xff, 0x80, 0x04][at % 3];
            read(&damaged).iter().for_each(|file| drop((file.defects(), file.decoder().map(|it| it.cache_bytes()))));
        }
    }
}

#[test]
fn shared_offsets_cannot_multiply_the_work() {
    let mut builder = Builder::new();
    let tensor = tflite::Tensor::default().prepare(&mut builder);
    let subgraph = tflite::Subgraph::create(&mut builder, vec![tensor; 5000], (), (), (), ());
    let model = tflite::Model::create(&mut builder, 3, (), vec![subgraph; 5000], (), (), (), (), ());
    assert_holds(read(&identified(builder, model)).unwrap_err(), ["past the limit"]);
}

#[test]
fn inspect_explains_both_formats_and_a_file_of_five_gigabytes() {
    let (project, far) = (Project::empty(), 5 << 30);
    let file = File::with(|it| {
        (it.layer_at, it.inputs, it.metadata.template) =
            (Some(far), vec!["musk"], Some("{{ '\u{1b}[2J' }}".to_owned()));
        it.operators.push((32, 2, Some("Rotate")));
    });
    let shown = project.write("a.bin", file).run("inspect a.bin", 1).stdout;
    assert_holds(&shown, ["TRUNCATED", "SentencePiece tokenizer", "stop tokens: 2", "in  musk: bool[1, 1, 8, 64]"]);
    assert!(!shown.contains(['\u{1b}']) && !shown.contains("DEFECTS"));
    std::fs::File::options()
        .write(true)
        .open(project.path("a.bin"))
        .unwrap()
        .set_len(3 * PAGE as u64 + far + 32)
        .unwrap();
    assert_holds(
        project.run("inspect a.bin", 0).stdout,
        ["silently wrong", "custom Rotate v2", "int4 in blocks of 32"],
    );
    let report = project.run("inspect a.bin --format json", 0).json();
    assert_eq!(
        [&report["format"], &report["properties"]["version"], &report["parts"][1][0]],
        ["litertlm", "1.7.0", "SentencePiece tokenizer"]
    );
    assert_eq!(report["bytes_by_precision"], json!({ "int4 in blocks of 32": 32, "int8 by rows": 128 }));
    assert_eq!(
        report["sections"][2]["operators"][0],
        json!({ "kind": "builtin", "name": "FULLY_CONNECTED", "version": 1, "calls": 4 })
    );

    assert_holds(
        project.write("b", File::default().model()).run("inspect b", 0).stdout,
        ["tflite model", "4  FULLY_CONNECTED v1"],
    );
    let mut damaged = File::default().bytes();
    damaged[3 * PAGE + 4] = b'X';
    assert_holds(project.write("c", damaged).run("inspect c", 1).stdout, ["DAMAGED", "not `TFL3`"]);
}

#[test]
fn diff_names_what_differs_between_two_files() {
    let (project, new) = (
        Project::empty(),
        File::with(|it| {
            (it.inputs, it.cache, it.operators) = (vec!["musk"], 32, vec![(FULLY_CONNECTED, 12, None)]);
            (it.metadata.template, it.metadata.stop_tokens) = (Some("{{ a }}".to_owned()), vec![Token::of(3)]);
        }),
    );
    project
        .write("old", File::default().bytes())
        .write("new", &new)
        .write("cut", &new[..PAGE])
        .write("bare", File::default().model());
    assert_eq!(project.run("diff old old --format json", 0).json()["differences"], json!([]));
    let parts =
        ["`musk`", "2 -> 3", "+ {{ a }}", "FULLY_CONNECTED v12  none -> 4", "fp32[1, 1, 64, 8] -> fp32[1, 1, 32, 8]"];
    assert_holds(project.run("diff old new", 0).stdout, parts);
    assert_holds(project.run("diff old new --format markdown", 0).stdout, ["| Metadata | stop tokens | 2 | 3 |"]);
    assert!(!project.run("diff bare old", 0).stdout.contains("FULLY_CONNECTED"));
    assert_holds(project.run("diff old cut", 2).stderr, ["cut: truncated"]);
    assert_holds(project.run("diff old .", 2).stderr, ["only one of the two"]);
}
