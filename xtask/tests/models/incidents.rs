//! Public reports of exports that went wrong, each made again. `docs/incidents.md` lists them.

use std::fs::{self, File};

use candle_core::{DType, Device, Tensor};
use modelcut_formats::pte::gpu::{self, Call, Dtype, Home, Storage, Value};
use modelcut_formats::pte::overflow::infinite_factor;
use modelcut_formats::pte::read::{Summary, Usage};
use modelcut_formats::pte::write::{Element, Extent, Method, Program, ProgramFile, Slot, VulkanGraph};
use modelcut_manifests::Precision::{Fp16, Fp32, Int4};
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::smoke::Outcome;

use crate::exporting::assert_refused;
use crate::harness::{Artifact, assert_failed, checkpoint, options};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PAD, PARIS};

/// In fp16: what -100000 becomes, and the least that is finite.
const MINUS_INFINITY: u16 = 0xfc00;
const LEAST: u16 = 0xfbff;

/// Replaces the artifact's file with one that uploads a mask's constant to the GPU, and gives it to `operator`.
fn write_mask(artifact: &Artifact, operator: &str, constant: u16) {
    let (mut program, mut method, mut built) = (Program::default(), Method::new("forward"), VulkanGraph::default());
    let stored = built.constant(program.literal(&[0, constant].map(u16::to_le_bytes).concat()), 4);
    let [constant, uploaded, viewed, mask, result] = [stored, Home::Own, Home::Own, Home::Own, Home::Own].map(|home| {
        built.value(Value::Tensor(gpu::Tensor {
            dtype: Dtype::F16,
            dims: vec![2],
            storage: Storage::Buffer,
            packed: 0,
            home,
        }))
    });
    let calls = [
        ("et_vk.prepack.default", vec![constant, uploaded]),
        ("aten.view_copy.default", vec![uploaded, viewed]),
        (operator, vec![mask, viewed, result]),
    ];
    built.graph.calls.extend(calls.map(|(operator, arguments)| Call { operator: operator.to_owned(), arguments }));
    method.call_delegate(built, Vec::new());
    program.add(method);
    ProgramFile::create(program, &File::create(&artifact.file).unwrap()).unwrap().finish().unwrap();
}

#[test]
fn an_fp16_constant_that_overflowed_fails_unrun_where_it_is_multiplied() {
    let artifact = Artifact::of(&Tiny::new("bert"), Fp16);
    let cases = artifact.cases();
    let is_flagged = || artifact.examine(&cases).with(Outcome::Fail).any(|check| check.name.to_string() == "constants");
    assert!(!is_flagged());

    let weights = Summary::read(&artifact.file).unwrap().weights;
    let last = weights.iter().rfind(|weight| weight.usage == Usage::Filter && weight.dtype == "fp16").unwrap();
    let (mut bytes, end) = (fs::read(&artifact.file).unwrap(), last.extent.as_ref().unwrap().end as usize);
    bytes[end - 2..end].copy_from_slice(&MINUS_INFINITY.to_le_bytes());
    fs::write(&artifact.file, bytes).unwrap();
    assert_failed(&artifact.examine(&cases), "constants", &format!("fp16{:?} that is not finite", last.dims));

    for (operator, constant, expected) in [
        ("aten.mul.Tensor", MINUS_INFINITY, true),
        ("aten.mul.Tensor", LEAST, false),
        ("aten.add.Tensor", MINUS_INFINITY, false),
    ] {
        write_mask(&artifact, operator, constant);
        assert_eq!(is_flagged(), expected, "{operator} {constant:x}");
    }
}

#[test]
fn an_overflowed_constant_of_the_program_is_followed_into_a_later_kernel_or_a_delegate() {
    let is_found = |multiply: &dyn Fn(&mut Method, Slot, Slot)| {
        let (mut program, mut method) = (Program::default(), Method::new("forward"));
        let mask = method.tensor(Element::F16, &[Extent::Fixed(1)]);
        let constant =
            method.constant(Element::F16, &[Extent::Fixed(1)], program.literal(&MINUS_INFINITY.to_le_bytes()));
        method.call_kernel("aten::add.out", vec![mask, constant]);
        multiply(&mut method, mask, constant);
        program.add(method);
        let file = tempfile::NamedTempFile::new().unwrap();
        ProgramFile::create(program, file.as_file()).unwrap().finish().unwrap();
        infinite_factor(file.path(), &Summary::read(file.path()).unwrap()).unwrap().is_some()
    };
    let squares_its_first_input = || {
        let graph = gpu::Graph {
            values: vec![Value::Null; 3],
            calls: vec![Call { operator: "aten.mul.Tensor".to_owned(), arguments: vec![1, 1, 2] }],
            inputs: vec![1, 0],
            outputs: vec![2],
        };
        let mut built = VulkanGraph::default();
        built.graph = graph;
        built
    };
    assert!(is_found(&|method, mask, constant| method.call_kernel("aten::mul.out", vec![mask, constant])));
    assert!(is_found(&|method, mask, constant| method.call_delegate(squares_its_first_input(), vec![constant, mask])));
    assert!(!is_found(&|method, mask, constant| method.call_delegate(squares_its_first_input(), vec![mask, constant])));
}

#[test]
fn a_decoder_that_loads_and_gives_only_pad_tokens_fails() {
    let cases = Artifact::of(&Tiny::new("llama").reciting(&[(ASSISTANT, PARIS), (PARIS, END)]), Fp32).cases();
    let padding = Tiny::new("llama").reciting(&[(ASSISTANT, PAD), (PAD, PAD)]);
    // Even under the loosest floors.
    let result = Artifact::of(&padding, Int4).smoke_against(&cases);
    assert_failed(&result, "known-answer", "");
    assert_failed(&result, "repetition", "");
}

#[test]
fn the_scales_that_a_checkpoint_was_trained_with_are_never_dropped_in_silence() {
    let folder = checkpoint(&Tiny::new("llama"));
    let file = folder.path().join("model.safetensors");
    let mut tensors = candle_core::safetensors::load(&file, &Device::Cpu).unwrap();
    let scales = "model.layers.0.mlp.up_proj.weight_fake_quantizer.scale";
    tensors.insert(scales.to_owned(), Tensor::ones((96, 2), DType::F32, &Device::Cpu).unwrap());
    candle_core::safetensors::save(&tensors, file).unwrap();
    assert_refused(folder.path(), &options(Int4), scales);
}

#[test]
fn a_context_of_32k_costs_no_mask_of_its_square() {
    let tiny = Tiny::new("qwen3").set("max_position_embeddings", 32_768);
    let bytes = |context: usize| {
        let artifact = Artifact::with_options(&tiny, &ExportOptions { max_tokens: Some(context), ..options(Int4) });
        let summary = Summary::read(&artifact.file).unwrap();
        summary.file_bytes + summary.methods.iter().map(|method| method.planned_bytes).sum::<u64>()
    };
    let (short, long) = (bytes(2048), bytes(32_768));
    // One such mask is a gigabyte, even at a byte for each entry.
    assert!(short < long && long <= 16 * short && long < 1 << 28, "{short} {long}");
}

#[test]
#[cfg(target_os = "linux")]
fn an_export_fits_in_less_memory_than_its_checkpoint_takes() {
    use std::process::Command;

    use serde_json::json;

    // A word table of zeros, which the disk need not hold: 128 MB as it is stored, and 256 MB in fp32.
    const ROWS: u64 = 1_000_000;
    let folder = checkpoint(&Tiny::new("bert").shards(2));
    let (table, index) = ("embeddings.word_embeddings.weight", folder.path().join("model.safetensors.index.json"));
    let mut map = serde_json::from_slice::<serde_json::Value>(&fs::read(&index).unwrap()).unwrap()["weight_map"].take();
    let shard = folder.path().join(std::mem::replace(&mut map[table], json!("table.safetensors")).as_str().unwrap());
    let mut others = candle_core::safetensors::load(&shard, &Device::Cpu).unwrap();
    others.remove(table);
    candle_core::safetensors::save(&others, shard).unwrap();
    crate::exporting::set_key(&index, "weight_map", map);
    crate::exporting::set_key(&folder.path().join("config.json"), "vocab_size", ROWS.into());

    let header =
        json!({ table: { "dtype": "BF16", "shape": [ROWS, 64], "data_offsets": [0, 128 * ROWS] } }).to_string();
    let file = folder.path().join("table.safetensors");
    fs::write(&file, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    File::options().write(true).open(file).unwrap().set_len(8 + header.len() as u64 + 128 * ROWS).unwrap();

    let mut export = Command::new("sh");
    export.args(["-c", "ulimit -d 100000 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_modelcut")]);
    export.args(["export", "./", "--precision", "int8", "-o", "model.pte"]).env("RAYON_NUM_THREADS", "2");
    let output = export.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(folder.path().join("model.pte").metadata().unwrap().len() > 64 * ROWS);
}
