//! Reading `.pte` files, and identifying the model files of other runtimes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Seek, SeekFrom, Write};

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Tensor};
use modelcut_formats::identify::{self, ModelFile, Outline};
use modelcut_formats::pte::read::{Summary, TensorType, Usage, Value};
use modelcut_formats::tables::{program as pte, xnnpack::NodeKind};
use modelcut_io::{Digest, Error};
use planus::Builder;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixtures::{CORE, library, zip, zip_with};
use crate::programs::{Program, TABLE_BYTES, identified, names};
use crate::{scan_bytes, seeded};

pub fn read(bytes: &[u8]) -> Result<Summary, Error> {
    Summary::from_reader("model.pte", Cursor::new(bytes))
}

pub fn mixed() -> Program {
    Program {
        kernels: names(&["aten::embedding.out", "aten::index_put_"]),
        vulkan: names(&["aten.add.Tensor"]),
        xnnpack: vec![NodeKind::XnnpReLu(Box::default()), NodeKind::XnnpReLu(Box::default())],
        other_backends: names(&["CoreMLBackend"]),
        ..Program::default()
    }
}

#[test]
fn a_summary_has_signatures_operators_and_shared_weights_once() {
    let summary = read(&mixed().bytes()).unwrap();
    let method = summary.method("forward").unwrap();
    assert_eq!(method.inputs, [Value::Tensor(TensorType { dtype: "int64".into(), dims: vec![1, 9], dynamic: true })]);
    assert_eq!(method.planned_bytes, 72);
    let nodes = BTreeMap::from([("XNNFullyConnected".to_owned(), 1), ("XNNPReLU".to_owned(), 2)]);
    assert_eq!((&method.delegates[0].operators, &method.delegates[2].operators), (&Some(nodes), &None));
    let usages: Vec<&Usage> = summary.weights.iter().map(|weight| &weight.usage).collect();
    assert_eq!(usages, [&Usage::Kernel("aten::embedding.out".into()), &Usage::Filter]);
    assert_eq!(summary.bytes_by_dtype(), BTreeMap::from([("fp32", TABLE_BYTES)]));
}

#[test]
fn a_file_past_four_gigabytes_is_summarised_from_its_tables() {
    const BASE: u64 = 5 << 30;
    let mut bytes = mixed().bytes();
    let segments = bytes.split_off(u64::from_le_bytes(bytes[24..32].try_into().unwrap()) as usize);
    bytes[24..32].copy_from_slice(&BASE.to_le_bytes());
    let mut sparse = tempfile::NamedTempFile::new().unwrap();
    sparse
        .write_all(&bytes)
        .and_then(|()| sparse.seek(SeekFrom::Start(BASE)))
        .and_then(|_| sparse.write_all(&segments))
        .unwrap();
    assert_eq!(Summary::read(sparse.path()).unwrap().weights[0].extent, Some(BASE..BASE + TABLE_BYTES));
}

#[test]
fn shared_offsets_cannot_multiply_the_work() {
    let mut builder = Builder::new();
    let tensor = pte::Tensor { sizes: Some(vec![1; 2000]), ..Default::default() };
    let value = pte::Value { val: Some(pte::ValueKind::Tensor(tensor.into())) };
    let plan = pte::ExecutionPlan { values: Some(vec![value]), inputs: Some(vec![0; 2000]), ..Default::default() };
    let plan = planus::WriteAsOffset::prepare(&plan, &mut builder);
    let program = pte::Program::builder().version_as_default().execution_plan(vec![plan; 2000]);
    let program = program.constant_buffer_as_null().backend_delegate_data_as_null().segments_as_null();
    let program = program.constant_segment_as_null().mutable_data_segments_as_null().named_data_as_null();
    let error = read(&identified(b"ET12", builder.finish(program, None))).unwrap_err();
    assert!(error.cause.contains("past the limit"), "{error}");
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn names_survive_and_no_prefix_reads(kernels in vec("[a-z]{1,9}::[a-z_]{1,9}(\\.[a-z]{1,5})?", 0..9), vulkan in vec("[a-z._]{1,30}", 1..9), share in 0.0..1.0) {
        let bytes = Program { kernels: kernels.clone(), vulkan: vulkan.clone(), ..Program::default() }.bytes();
        let summary = read(&bytes).unwrap();
        prop_assert_eq!(summary.kernels(), kernels.iter().map(String::as_str).collect::<BTreeSet<_>>());
        let operators = summary.methods[0].delegates[0].operators.as_ref().unwrap();
        prop_assert_eq!(operators.keys().collect::<BTreeSet<_>>(), vulkan.iter().collect::<BTreeSet<_>>());
        let cut = read(&bytes[..(bytes.len() as f64 * share) as usize]).unwrap_err();
        let is_named = ["truncated: ", "not an ExecuTorch program", "damaged: "].iter().any(|it| cut.cause.contains(it));
        prop_assert!(is_named, "{}", cut);
    }
}

pub fn outline(bytes: &[u8]) -> std::io::Result<Option<Outline>> {
    Ok(match identify::from_reader(Cursor::new(bytes), bytes.len() as u64)? {
        Some(ModelFile::Foreign(outline)) => Some(outline),
        _ => None,
    })
}

/// Written by candle, with the bytes that it gives its one tensor.
pub fn gguf(dtype: GgmlDType) -> (Vec<u8>, u64) {
    let tensor = QTensor::quantize(&Tensor::ones((2, 256), DType::F32, &Device::Cpu).unwrap(), dtype).unwrap();
    let text = |text: &str| gguf_file::Value::String(text.to_owned());
    let metadata =
        [("tokens", &gguf_file::Value::Array(vec![text("a"), text("b")])), ("general.architecture", &text("qwen3"))];
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(&mut file, &metadata, &[("weight", &tensor)]).unwrap();
    (file.into_inner(), tensor.storage_size_in_bytes() as u64)
}

#[test]
fn gguf_sizes_agree_with_a_second_writer() {
    use GgmlDType::*;
    for dtype in [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
        let (bytes, size) = gguf(dtype);
        let whole = outline(&bytes).unwrap().unwrap();
        assert_eq!((whole.properties["architecture"].as_str(), whole.parts[0].1), ("qwen3", size), "{dtype:?}");
        assert_eq!(whole.expected_bytes.next_multiple_of(32), whole.file_bytes);
        assert!(outline(&bytes[..50]).is_err());
    }
}

#[test]
fn task_files_are_identified() {
    let task = zip_with(&[("TF_LITE_PREFILL_DECODE", b"model"), ("METADATA", b"")], zip::CompressionMethod::Stored);
    for bytes in [task.clone(), [vec![0; 4], task].concat()] {
        assert_eq!(outline(&bytes).unwrap().unwrap().format, "task");
    }
    assert_eq!(outline(&zip(&[("lib/libx.so", b""), ("assets/a.tflite", b"")])).unwrap(), None);
}

#[test]
fn a_model_that_an_app_stores_is_read_in_place_as_a_compressed_one_is_and_must_have_its_checksum() {
    let (first, second, core) = (mixed().bytes(), Program::default().bytes(), library(&[CORE], &[]));
    let files = [("assets/a.pte", &first[..]), ("assets/b.pte", &second), ("lib/x86_64/libcore.so", &core)];
    let audit = |apk: &[u8]| scan_bytes("a.apk", apk).unwrap().audit(&Default::default()).unwrap();
    let mut stored = zip_with(&files, zip::CompressionMethod::Stored);
    let found = audit(&stored).models;
    assert_eq!(Vec::from_iter(found.iter().map(|model| model.sha256)), [&first, &second].map(Digest::of));
    assert_eq!(format!("{found:?}"), format!("{:?}", audit(&zip(&files)).models));

    stored[first.len()] ^= 1;
    assert_eq!(Vec::from_iter(audit(&stored).gaps.iter().map(|gap| &*gap.path)), ["a.apk!assets/a.pte"]);
}
