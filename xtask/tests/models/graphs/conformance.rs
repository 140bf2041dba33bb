//! ONNX's own node tests, through export and the real runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use modelcut_fetch::{Cache, Fetcher, WheelTarget};
use modelcut_formats::archive::extract;
use modelcut_formats::tensors::Element;
use modelcut_io::progress::{Progress, Silent, Unit};
use modelcut_manifests::Target;
use modelcut_manifests::export::{ExportOptions, Interface, TensorDtype};
use modelcut_manifests::smoke::{Array, Limits};
use modelcut_runtime::{Executor, Tensor, Value};
use prost::Message;

use super::bounded;
use crate::harness::{CACHE, RUNTIME, SHIPPED, reference};

/// Later wheels hold no cases.
const VERSION: &str = "1.20.1";
const SHA256: &str = "9336b6b8e6efcf5c490a845f6afd7e041c89a56199aeda384ed7d58fb953b080";

/// It expects NaN for a vector of zeros, where ONNX Runtime gives zeros. That judges it instead.
const DISPUTED: &str = "test_l2normalization_axis_0";

#[test]
#[ignore = "runs thousands of graphs, for minutes"]
fn node_tests_pass_on_the_sdk() {
    check(&*RUNTIME, Target::Xnnpack, &[Bound::AllButFirst, Bound::None, Bound::All]);
}

#[test]
#[ignore = "runs thousands of graphs, for minutes"]
fn node_tests_pass_on_the_shipped_library() {
    check(&*SHIPPED, Target::Xnnpack, &[Bound::AllButFirst, Bound::None]);
}

#[test]
#[ignore = "runs thousands of graphs, for many minutes without a GPU"]
fn node_tests_pass_on_vulkan() {
    check(&*SHIPPED, Target::Vulkan, &[Bound::AllButFirst, Bound::None]);
}

/// Which of a case's inputs become constants. The three reach layers, CPU kernels and folding.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    AllButFirst,
    None,
    All,
}

/// From worst to best.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Wrong(String),
    Fails(String),
    Passes,
    Refused(String),
}

fn check(executor: &dyn Executor, backend: Target, forms: &[Bound]) {
    let folder = tempfile::tempdir().unwrap();
    let listed = BTreeSet::from_iter(modelcut_exporter::onnx_operators().map(|[_, name, _]| name));
    let (filter, mut counts) = (regex::Regex::new(&env::var("CASES").unwrap_or_default()).unwrap(), BTreeMap::new());
    let mut wrong = Vec::new();
    for path in cases(folder.path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let Some(case) = Case::read(&path, &listed).filter(|_| filter.is_match(name)) else { continue };
        // Where its first input is a size, folding is all that a case can show.
        let is_sizes =
            case.inputs.first().is_none_or(|(_, it)| it.dims.len() < 2 && it.element != 1 || it.dims.is_empty());
        let forms = [forms, if is_sizes { &[Bound::All] } else { &[] }].concat();
        let forms = BTreeMap::from_iter(forms.into_iter().map(|form| (case.free(form), form)));
        let mut outcomes = Vec::from_iter(forms.values().map(|&form| (case.run(form, executor, backend, name), form)));
        outcomes.retain(|(outcome, form)| *outcome != Outcome::Passes || *form != Bound::All || is_sizes);
        let (outcome, form) = outcomes.into_iter().min_by(|a, b| a.0.cmp(&b.0)).unwrap();
        let kind = match outcome {
            Outcome::Wrong(_) => "wrong",
            Outcome::Fails(_) => "fail",
            Outcome::Passes => "pass",
            Outcome::Refused(_) => "are refused",
        };
        if outcome != Outcome::Passes {
            println!("{name}, with {form:?} bound: {outcome:?}");
        }
        wrong.extend(matches!(outcome, Outcome::Wrong(_)).then(|| name.to_owned()));
        *counts.entry((if case.is_float32() { "float32" } else { "other" }, kind)).or_insert(0) += 1;
    }
    println!("{counts:?}");
    assert!(wrong.is_empty(), "silently wrong: {wrong:?}");
    let all: usize = counts.iter().filter(|(key, _)| key.0 == "float32").map(|(_, count)| count).sum();
    assert!(counts[&("float32", "pass")] * 10 >= all * 9);
}

fn cases(folder: &Path) -> BTreeSet<PathBuf> {
    let (cache, target) = (Cache::at(&*CACHE), WheelTarget { platform: "manylinux_2_28_x86_64", python: "3.12" });
    let wheel = Fetcher::new(&cache, &Silent).pypi("onnx", VERSION, Some(target), SHA256.parse().ok()).unwrap();
    extract(&wheel.path, folder, &*Silent.start("", None, Unit::Bytes)).unwrap();
    fs::read_dir(folder.join("onnx/backend/test/data/node")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

struct Case {
    folder: PathBuf,
    /// Each with its bytes.
    inputs: Vec<(Vec<u8>, Stored)>,
    outputs: Vec<Stored>,
}

impl Case {
    /// Unless it has operators that are not listed or that draw by chance, or anything but tensors of numbers.
    fn read(folder: &Path, listed: &BTreeSet<&str>) -> Option<Self> {
        let graph = Model::decode(&fs::read(folder.join("model.onnx")).unwrap()[..]).unwrap().graph;
        let is_read = |operator: &&str| listed.contains(operator) && !operator.starts_with("Random");
        let tensors = |kind: &str, ports: &[Port]| -> Option<Vec<_>> {
            let tensor = |(index, port): (usize, &Port)| {
                port.kind.tensor.as_ref()?;
                let bytes = fs::read(folder.join(format!("test_data_set_0/{kind}_{index}.pb"))).unwrap();
                let tensor = Stored { name: port.name.clone(), ..Stored::decode(&bytes[..]).unwrap() };
                tensor.array().map(|_| (bytes, tensor))
            };
            ports.iter().enumerate().map(tensor).collect()
        };
        graph.operators().iter().all(is_read).then_some(())?;
        let outputs = tensors("output", &graph.outputs)?.into_iter().map(|it| it.1).collect();
        Some(Self { folder: folder.to_owned(), inputs: tensors("input", &graph.inputs)?, outputs })
    }

    /// Its floats are, and it has some.
    fn is_float32(&self) -> bool {
        let elements = Vec::from_iter(self.inputs.iter().map(|it| &it.1).chain(&self.outputs).map(|it| it.element));
        elements.contains(&1) && !elements.iter().any(|element| [10, 11, 16].contains(element))
    }

    /// How many of its inputs stay inputs.
    fn free(&self, form: Bound) -> usize {
        match form {
            Bound::AllButFirst => self.inputs.len().min(1),
            Bound::None => self.inputs.len(),
            Bound::All => 0,
        }
    }

    fn run(&self, form: Bound, executor: &dyn Executor, backend: Target, name: &str) -> Outcome {
        let (source, file) = (self.folder.join("bound.onnx"), self.folder.join("bound.pte"));
        let (free, bound) = self.inputs.split_at(self.free(form));
        // Messages that follow each other are merged.
        let named = |(bytes, it): &(Vec<u8>, Stored)| {
            [bytes.clone(), Stored { name: it.name.clone(), ..Stored::default() }.encode_to_vec()].concat()
        };
        let more = Model { graph: Graph { initializers: bound.iter().map(named).collect(), ..Graph::default() } };
        fs::write(&source, [fs::read(self.folder.join("model.onnx")).unwrap(), more.encode_to_vec()].concat()).unwrap();
        let options = ExportOptions { backend, ..bounded("") };
        let interface = match modelcut_exporter::export(&*source, &options, &file, &Silent) {
            Ok(record) => record.interface,
            Err(error) => return Outcome::Refused(error.cause),
        };
        let Interface::Tensors { inputs: specs, .. } = &interface else { unreachable!() };
        let arrays = Vec::from_iter(free.iter().map(|(_, it)| it.array().unwrap()));
        let inputs = Vec::from_iter(arrays.iter().zip(specs).map(|(array, spec)| tensor(array, spec.dtype)));
        let limits = Limits { threads: 1.try_into().ok(), ..Limits::default() };
        let session = executor.open(&file, backend, &interface, &limits);
        let found = match session.and_then(|mut session| session.call("forward", &inputs)) {
            Ok(output) => Vec::from_iter(output.values.into_iter().map(array)),
            Err(failure) => return Outcome::Fails(failure.to_string()),
        };
        let expected = match name == DISPUTED {
            true => reference(&source).run(&Vec::from_iter(free.iter().map(|it| &*it.1.name).zip(&arrays))).unwrap(),
            false => self.outputs.iter().map(|it| it.array().unwrap()).collect(),
        };
        assert_eq!(found.len(), expected.len());
        let differs = |at: &usize| !agrees(&found[*at], &expected[*at], self.outputs[*at].element);
        let start = |it: &Array| format!("{:?} {:?}", it.shape, &it.values[..it.values.len().min(8)]);
        let wrong =
            |at: usize| Outcome::Wrong(format!("output {at} is {}, not {}", start(&found[at]), start(&expected[at])));
        (0..found.len()).find(differs).map_or(Outcome::Passes, wrong)
    }
}

/// Within ONNX's own thousandth, and near 0 within rounding of the largest value.
fn agrees(found: &Array, expected: &Array, element: i32) -> bool {
    let largest = expected.values.iter().filter(|it| it.is_finite()).fold(0.0, |most, it| it.abs().max(most));
    let (relative, absolute) = match element {
        1 | 11 => (1e-3, 1e-7 + 1e-6 * largest),
        // What was computed in 16 bits is computed in 32.
        10 => (2e-3, 2e-3 * largest),
        16 => (1e-2, 0.0),
        _ => (0.0, 0.0),
    };
    let is_near = |(a, b): (&f64, &f64)| {
        a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= absolute + relative * b.abs()
    };
    found.shape == expected.shape && found.values.iter().zip(&expected.values).all(is_near)
}

fn tensor(array: &Array, dtype: TensorDtype) -> Tensor {
    let name = match dtype {
        TensorDtype::F32 => "fp32",
        TensorDtype::I64 => "int64",
        TensorDtype::I32 => "int32",
        TensorDtype::U8 => "uint8",
        TensorDtype::Bool => "bool",
    };
    let element = Element::find(|it| it.name == name).unwrap();
    let bytes = element.bytes(&array.values).unwrap();
    Tensor::Other { scalar_type: element.scalar_type, shape: array.shape.clone(), bytes }
}

fn array(value: Value) -> Array {
    match value {
        Value::Tensor(Tensor::F32 { shape, data }) => Array::new(shape, data),
        Value::Tensor(Tensor::I64 { shape, data }) => Array::new(shape, data.into_iter().map(|it| it as f64)),
        Value::Tensor(Tensor::Other { scalar_type, shape, bytes }) => {
            Array::new(shape, (Element::find(|it| it.scalar_type == scalar_type).unwrap().decode)(&bytes))
        }
        other => panic!("{other:?} is no tensor"),
    }
}

#[derive(Message)]
struct Stored {
    #[prost(uint64, repeated, tag = 1)]
    dims: Vec<u64>,
    #[prost(int32, tag = 2)]
    element: i32,
    #[prost(float, repeated, tag = 4)]
    floats: Vec<f32>,
    #[prost(string, tag = 8)]
    name: String,
    #[prost(bytes = "vec", tag = 9)]
    raw: Vec<u8>,
}

impl Stored {
    fn array(&self) -> Option<Array> {
        let names = "- fp32 uint8 int8 - int16 int32 int64 - bool fp16 fp64 - - - - bf16";
        let element = Element::find(|it| Some(it.name) == names.split(' ').nth(self.element as usize))?;
        let values = (element.decode)(&self.raw).into_iter().chain(self.floats.iter().map(|&it| it.into()));
        let array = Array { shape: self.dims.iter().map(|&dim| dim as usize).collect(), values: values.collect() };
        (array.values.len() == array.shape.iter().product::<usize>()).then_some(array)
    }
}

#[derive(Message)]
struct Model {
    #[prost(message, required, tag = 7)]
    graph: Graph,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = 1)]
    nodes: Vec<Node>,
    #[prost(bytes = "vec", repeated, tag = 5)]
    initializers: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = 11)]
    inputs: Vec<Port>,
    #[prost(message, repeated, tag = 12)]
    outputs: Vec<Port>,
}

impl Graph {
    fn operators(&self) -> Vec<&str> {
        let inner = self.nodes.iter().flat_map(|node| &node.attributes).flat_map(|it| it.graph.operators());
        self.nodes.iter().map(|node| &*node.operator).chain(inner).collect()
    }
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = 4)]
    operator: String,
    #[prost(message, repeated, tag = 5)]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(message, required, tag = 6)]
    graph: Graph,
}

#[derive(Message)]
struct Port {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    kind: Kind,
}

#[derive(Message)]
struct Kind {
    #[prost(bytes = "vec", optional, tag = 1)]
    tensor: Option<Vec<u8>>,
}
