//! What can be checked with no backend: each graph as the SDK's own `flatc` reads it with the SDK's own schema.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use modelcut_formats::pte::read::{Summary, Usage};
use modelcut_manifests::export::{ExportOptions, LayerPrecision};
use modelcut_manifests::smoke::Outcome;
use modelcut_manifests::{Calibration, Precision};
use serde_json::{Value, json};

use super::{awkward, every_architecture, in_every_form, options};
use crate::harness::{Artifact, assert_check, assert_failed, checkpoint, repository, scale_tensors};
use crate::schemas::sdk;
use crate::support::Tiny;

/// How many arguments the backend reads for each operator that we call, the result included.
const ARITIES: [(usize, &[&str]); 8] = [
    (2, &["prepack", "relu", "rsqrt", "sigmoid", "sqrt", "tanh"]),
    (3, &["bmm", "cat", "clone", "div", "mul", "permute_copy", "view_copy"]),
    (4, &["_softmax", "add", "amax", "clamp", "constant_pad_nd", "linear", "update_cache"]),
    (5, &["linear_q8csw", "mean", "sum"]),
    (6, &["addmm", "apply_rotary_emb_hf", "linear_q4gsw", "native_layer_norm", "slice_copy", "zeros"]),
    (8, &["_to_dim_order_copy"]),
    (9, &["custom_sdpa", "linear_dq8ca_q4gsw"]),
    (11, &["choose_qparams_affine"]),
];

fn graphs(file: &Path) -> Vec<Value> {
    let (bytes, folder) = (fs::read(file).unwrap(), tempfile::tempdir().unwrap());
    let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    let decode = |blob: usize| {
        let graph = folder.path().join("graph.bin");
        fs::write(&graph, &bytes[blob + word(blob + 10)..][..word(blob + 14)]).unwrap();
        let mut flatc = Command::new(sdk().join("data/bin/flatc"));
        flatc.args(["--json", "--strict-json", "--defaults-json", "-o"]).arg(folder.path());
        let output = flatc.arg(sdk().join("backends/vulkan/serialization/schema.fbs")).arg("--").arg(&graph).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        // Unlike a generic parser, this one is not compiled with the tests, which are not optimized.
        fs::read_to_string(graph.with_extension("json")).unwrap().parse().unwrap()
    };
    // Segments start at multiples of 128.
    (0..bytes.len()).step_by(128).filter(|&at| bytes[at..].starts_with(b"\0\0\0\0VH00")).map(decode).collect()
}

fn numbers(list: &Value) -> Vec<usize> {
    list.as_array().unwrap().iter().map(|item| item.as_u64().unwrap() as usize).collect()
}

/// Walks the calls as the backend would run them, and says what it would trip over.
fn faults(graph: &Value) -> Vec<String> {
    let mut faults = Vec::new();
    let tensors_in = |id: usize| {
        let value = &graph["values"][id];
        let ids = if value["value_type"] == "ValueList" { numbers(&value["value"]["items"]) } else { vec![id] };
        ids.into_iter().filter(|&id| graph["values"][id]["value_type"] == "VkTensor").collect::<Vec<_>>()
    };
    let field = |id: usize, name: &str| &graph["values"][id]["value"][name];
    let allocation = |id: usize| field(id, "mem_obj_id").as_u64();

    // For each allocation, the tensor that was written to it last.
    let mut owners: BTreeMap<u64, usize> =
        numbers(&graph["input_ids"]).into_iter().filter_map(|id| Some((allocation(id)?, id))).collect();
    let is_intact = |owners: &BTreeMap<u64, usize>, id| allocation(id).is_none_or(|at| owners.get(&at) == Some(&id));
    for call in graph["chain"].as_array().unwrap() {
        let (name, arguments) = (call["name"].as_str().unwrap(), numbers(&call["args"]));
        let is_named = |short: &&str| name.split('.').any(|part| part == *short);
        if !ARITIES.iter().any(|(count, names)| *count == arguments.len() && names.iter().any(is_named)) {
            faults.push(format!("{name} has {} arguments", arguments.len()));
        }
        let dims = |id| numbers(field(id, "dims"));
        if is_named(&"linear_dq8ca_q4gsw") && matches!(dims(arguments[0])[..], [.., rows, columns] if rows > columns) {
            faults.push(format!("{name} has more rows than columns, which backends up to 1.4.1 get wrong"));
        }
        let (&result, operands) = arguments.split_last().unwrap();
        // Results are written while the operands are still being read.
        owners.extend(tensors_in(result).into_iter().filter_map(|id| Some((allocation(id)?, id))));
        let used = operands.iter().chain([&result]).flat_map(|&id| tensors_in(id));
        faults.extend(used.filter(|&id| !is_intact(&owners, id)).map(|id| format!("{name} finds {id} overwritten")));
    }
    let lost = numbers(&graph["output_ids"]).into_iter().filter(|&id| !is_intact(&owners, id));
    faults.extend(lost.map(|id| format!("the output {id} is overwritten")));
    faults
}

fn assert_sound(name: &str, folder: &Path, options: &ExportOptions, registry: &BTreeMap<String, BTreeSet<String>>) {
    let (name, artifact) = (format!("{name} {}", options.precision), Artifact::from_folder(folder, options));
    let (summary, graphs) = (Summary::read(&artifact.file).unwrap(), graphs(&artifact.file));
    let on_gpu = || summary.delegates().filter(|delegate| delegate.gpu.is_some());
    assert_eq!(graphs.len(), on_gpu().count(), "{name}");
    assert!(graphs.len() > 1 || !name.starts_with("cut"), "{name}");
    assert_eq!(graphs.iter().flat_map(faults).collect::<Vec<_>>(), [""; 0], "{name}");
    assert_eq!(summary.gpu().unwrap().objections(&options.gpu), [""; 0], "{name}");

    for weight in summary.weights.iter().filter(|weight| matches!(weight.usage, Usage::Filter | Usage::Vulkan)) {
        let bits = [("int4", 4), ("int8", 8), ("fp16", 16)].iter().find(|(dtype, _)| weight.dtype.ends_with(dtype));
        let bytes = weight.dims.iter().product::<u64>() * bits.map_or(32, |(_, bits)| *bits) / 8;
        assert_eq!(weight.extent.as_ref().map(|extent| extent.end - extent.start), Some(bytes), "{name}: {weight:?}");
    }
    for operator in on_gpu().flat_map(|delegate| delegate.operators.iter().flatten()) {
        assert!(registry["vulkan_operators"].contains(operator.0), "{name}: {operator:?}");
    }
    assert!(summary.kernels().iter().all(|&kernel| registry["kernels"].contains(kernel)), "{name}");
}

const PRECISIONS: [Precision; 3] = [Precision::Fp16, Precision::Int8, Precision::Int4];

fn registry() -> BTreeMap<String, BTreeSet<String>> {
    let file = repository().join("xtask/tests/binaries/rne-0.9.2-registry.json");
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

#[test]
#[ignore = "takes a minute; docs/contributing.md has the command"]
fn every_architecture_is_sound_in_every_precision() {
    for (name, tiny) in every_architecture() {
        let (folder, registry) = (checkpoint(&tiny), registry());
        PRECISIONS.into_iter().for_each(|precision| assert_sound(name, folder.path(), &options(precision), &registry));
    }
}

/// The architectures take the precisions in turn.
#[test]
fn every_file_is_sound_and_needs_only_what_react_native_executorch_0_9_2_registers() {
    let registry = registry();
    for ((name, tiny), precision) in every_architecture().zip(PRECISIONS.into_iter().cycle()) {
        assert_sound(name, checkpoint(&tiny).path(), &options(precision), &registry);
    }
    for (name, folder, options) in [Precision::Fp16, Precision::Int4].into_iter().flat_map(awkward) {
        assert_sound(name, folder.path(), &options, &registry);
    }
    let (folder, forms) = in_every_form(Precision::Int4G256);
    assert_sound("every form", folder.path(), &forms, &registry);
    let calibrated = ExportOptions { calibration: Calibration::Auto, ..options(Precision::Int4) };
    for (name, options) in [("llama", &calibrated), ("whisper", &options(Precision::Fp32))] {
        assert_sound(name, checkpoint(&Tiny::new(name)).path(), options, &registry);
    }
}

#[test]
fn a_method_leaves_the_gpu_only_for_what_the_cpu_must_do() {
    for (model_type, delegates) in [
        ("bert", 1),
        ("mpnet", 1),
        ("llama", 1),
        ("gemma4_text", 1),
        ("vit", 1),
        // Before and after the search for the end token.
        ("clip_text_model", 2),
        // The tower, the connector and the decoder.
        ("idefics3", 3),
        // The spectrum, the first convolution, the rest of the encoder, and the decoder.
        ("whisper", 4),
        // Two convolutions keep their past on the CPU.
        ("lfm2", 3),
    ] {
        let artifact = Artifact::with_options(&Tiny::new(model_type), &options(Precision::Fp16));
        assert_eq!(Summary::read(&artifact.file).unwrap().delegates().count(), delegates, "{model_type}");
    }
}

#[test]
fn layers_that_share_keys_share_their_cache() {
    let graph = graphs(&Artifact::with_options(&Tiny::new("gemma4_text"), &options(Precision::Fp16)).file).remove(0);
    let updates = graph["chain"].as_array().unwrap().iter().filter(|call| call["name"] == "update_cache.default");
    // Three of the five layers have keys and values of their own.
    assert_eq!(updates.count(), 2 * 3);
}

#[test]
fn a_lost_argument_and_a_clash_in_memory_are_noticed() {
    let sound = graphs(&Artifact::with_options(&Tiny::new("bert"), &options(Precision::Fp16)).file).remove(0);
    let mut short = sound.clone();
    let mut calls = short["chain"].as_array_mut().unwrap().iter_mut();
    calls.find(|call| call["name"] == "aten.add.Tensor").unwrap()["args"].as_array_mut().unwrap().remove(2);
    assert_eq!(faults(&short), ["aten.add.Tensor has 3 arguments"]);

    let mut crowded = sound;
    let tensors = crowded["values"].as_array_mut().unwrap().iter_mut().map(|value| &mut value["value"]);
    tensors.filter(|tensor| tensor["mem_obj_id"] == 1).for_each(|tensor| tensor["mem_obj_id"] = json!(0));
    assert!(faults(&crowded)[0].ends_with("overwritten"));
}

#[test]
fn a_tied_table_is_stored_once_though_the_gpu_takes_it_in_tiles() {
    let tiny = Tiny::new("llama").set("vocab_size", 20_000).set("tie_word_embeddings", true);
    let summary = Summary::read(&Artifact::with_options(&tiny, &options(Precision::Fp16)).file).unwrap();
    assert_eq!(summary.weights.iter().filter(|weight| weight.usage == Usage::Filter).count(), 2 * 7 + 5);
    assert!(summary.file_bytes < 20_000 * 64 * 2 * 5 / 4, "{}", summary.file_bytes);

    let layers = vec![LayerPrecision { pattern: "*embed_tokens".to_owned(), precision: Precision::Int4G64 }];
    let artifact = Artifact::with_options(&tiny, &ExportOptions { layers, ..options(Precision::Int4) });
    // Only its scales are there twice.
    assert!(fs::metadata(&artifact.file).unwrap().len() < 20_000 * 64 / 2 * 3 / 2);
}

#[test]
fn a_file_bears_out_its_label_and_no_other_groups() {
    let folder = checkpoint(&Tiny::new("bert").set("intermediate_size", 128));
    let export = |precision| Artifact::from_folder(folder.path(), &options(precision));
    let cases = export(Precision::Fp16).cases();
    assert_check(&export(Precision::Fp16).examine(&cases), "label", Outcome::Pass, "are fp16");
    // Most of its rows are one group of 64.
    for (own, other) in [(Precision::Int4G64, Precision::Int4Row), (Precision::Int4Row, Precision::Int4G64)] {
        let mut artifact = export(own);
        assert_check(&artifact.examine(&cases), "label", Outcome::Pass, own.name());
        artifact.export.weights.iter_mut().filter(|it| it.precision == own).for_each(|it| it.precision = other);
        artifact.precision = other;
        assert_failed(&artifact.examine(&cases), "label", "which does not fit");
    }
}

#[test]
fn a_window_keeps_in_fp16_only_what_a_norm_bounds() {
    let halves = |model_type, precision, factor| {
        let folder = checkpoint(&Tiny::new(model_type));
        scale_tensors(folder.path(), "k_norm.weight", factor);
        let graph = graphs(&Artifact::from_folder(folder.path(), &options(precision)).file).remove(0);
        let updates = graph["chain"].as_array().unwrap().iter().filter(|call| call["name"] == "update_cache.default");
        let caches = updates.map(|call| &graph["values"][numbers(&call["args"])[1]]["value"]);
        caches.filter(|cache| cache["datatype"] == "FLOAT16").count()
    };
    // Two of its layers have a window and keys and values of their own.
    assert_eq!(halves("gemma4_text", Precision::Int8, 1.0), 2 * 2);
    assert_eq!(halves("gemma4_text", Precision::Int8, 1e5), 2);
    assert_eq!(halves("gemma4_text", Precision::Fp16, 1.0), 0);
}

#[test]
fn only_activations_that_cannot_overflow_are_fp16() {
    let halves = |model_type, precision, (louder, factor)| {
        let folder = checkpoint(&Tiny::new(model_type));
        scale_tensors(folder.path(), louder, factor);
        let graph = graphs(&Artifact::from_folder(folder.path(), &options(precision)).file).remove(0);
        let is_half =
            |tensor: &&Value| tensor["datatype"] == "FLOAT16" && tensor["constant_id"] == -1 && tensor["dims"][2] != 1;
        graph["values"].as_array().unwrap().iter().map(|value| &value["value"]).filter(is_half).count()
    };
    let (bert, as_it_is) = (|louder| halves("bert", Precision::Fp16, louder), ("weight", 1.0));
    // The words, and in each of two layers: two norms, the attention with its values, and the GELU with its gate.
    assert_eq!(bert(as_it_is), 1 + 2 * 6);
    // That norm, and the attention whose values come from it.
    assert_eq!(bert(("embeddings.LayerNorm.weight", 1e4)), 13 - 3);
    assert_eq!(bert(("0.attention.self.value.weight", 1e4)), 13 - 2);
    assert_eq!(bert(("0.intermediate.dense.weight", 1e4)), 13 - 2);
    assert_eq!(bert(("intermediate.dense.bias", 1e6)), 13 - 4);
    assert_eq!(halves("bert", Precision::Fp32, as_it_is), 0);
    assert_eq!(halves("llama", Precision::Fp16, as_it_is), 0);
}
