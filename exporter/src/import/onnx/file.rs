//! An ONNX file: what it declares, and its graph as a part of one of ours.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use modelcut_io::AtPath;
use modelcut_manifests::export::{DimRange, OnnxOptions};
use prost::Message;
use prost::bytes::Bytes;

use super::data::{self, DataFiles};
use super::proto::{self, Graph, Model, Node, Tensor, ValueInfo};
use super::scope::{Functions, Scope, Walk};
use super::{census, operators, order};
use crate::error::{Error, Result, refusal};
use crate::ir::{Builder, Built, DType, Expr, OpenFile, Unfit};

/// Protobuf's own limit. A larger model keeps its weights in data files.
const LARGEST_FILE: u64 = 1 << 31;

pub struct OnnxFile {
    pub path: PathBuf,
    /// Without initializers, and without those that the options bind to a value.
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
    /// For a size that the graph computes, where the options name no bounds.
    pub computed: Option<DimRange>,
    /// How many nodes the latest walk began.
    pub reached: Cell<usize>,
    bound: Vec<(Declared, f64)>,
    dims: BTreeMap<String, DimRange>,
    graph: Graph,
    functions: Functions,
    metadata: Vec<proto::Entry>,
    opset: i64,
    data: DataFiles,
}

/// An input or an output.
#[derive(Clone)]
pub struct Declared {
    pub name: String,
    /// `None` for an output that declares no type.
    pub dtype: Option<DType>,
    /// `None` if not even its rank is declared.
    pub shape: Option<Vec<DeclaredDim>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeclaredDim {
    Fixed(usize),
    Named(String),
    Unnamed,
}

impl OnnxFile {
    /// Refuses a graph that is damaged, or that has operators which we do not know.
    pub fn open(path: &Path, options: &OnnxOptions) -> Result<Self> {
        let (Model { opsets, metadata, functions, .. }, graph, data) = read(path)?;
        let unfit = |fault| unfit(path, fault);
        let opset = opsets.iter().find(|opset| proto::is_standard(&opset.domain)).map_or(i64::MAX, |it| it.version);
        let functions = functions.into_iter().map(|it| ([&it.domain, &it.name, &it.overload].map(String::clone), it));
        let functions = functions.collect();
        let initializers = BTreeSet::from_iter(graph.initializers.iter().map(|tensor| &tensor.name));
        let inputs = graph.inputs.iter().filter(|input| !initializers.contains(&input.name));
        let inputs = inputs.map(declared).collect::<Built<Vec<_>>>().map_err(unfit)?;
        let outputs = graph.outputs.iter().map(declared).collect::<Built<_>>().map_err(unfit)?;
        let (bound, inputs): (Vec<_>, _) =
            inputs.into_iter().partition(|input| options.values.contains_key(&input.name));
        let bound = bound.into_iter().map(|input| (input.clone(), options.values[&input.name])).collect();
        let (path, dims, reached) = (path.to_owned(), options.dims.clone(), Cell::default());
        Ok(Self {
            path,
            inputs,
            outputs,
            computed: None,
            reached,
            bound,
            dims,
            graph,
            functions,
            metadata,
            opset,
            data,
        })
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        proto::lookup(&self.metadata, key)
    }

    /// Whether the options bind an input of this name.
    pub fn binds(&self, name: &str) -> bool {
        self.bound.iter().any(|(input, _)| input.name == name)
    }

    /// Whether the options can bound a computed size by this name.
    pub fn has_tensor(&self, name: &str) -> bool {
        let mut nodes = all_nodes(&self.graph.nodes).into_iter();
        nodes.any(|node| node.inputs.iter().chain(&node.outputs).any(|it| it == name))
    }

    pub fn error(&self, fault: impl Into<Unfit>) -> Error {
        unfit(&self.path, fault.into())
    }

    /// Its outputs for these `inputs`.
    pub fn inline<'a>(&self, builder: &'a Builder, inputs: &[Expr<'a>]) -> Built<Vec<Expr<'a>>> {
        self.inline_until(builder, inputs, &self.graph.output_names())
    }

    /// The tensors of these names. Only the nodes that they need are built.
    pub fn inline_until<'a>(&self, builder: &'a Builder, inputs: &[Expr<'a>], names: &[&str]) -> Built<Vec<Expr<'a>>> {
        builder.check()?;
        self.refuse_unsupported(&order::needed(&self.graph.nodes, names)?)?;
        if inputs.len() != self.inputs.len() {
            return Err(format!("the graph has {} inputs, not {}", self.inputs.len(), inputs.len()).into());
        }
        let (computed, Self { data, functions, reached, .. }) =
            (&|name: &str| self.dims.get(name).copied().or(self.computed), self);
        reached.set(0);
        let (bulk, constants) = Default::default();
        let walk = Walk { builder, data, functions, opset: self.opset, computed, reached, bulk, constants };
        let scope = Scope::new(&walk, &self.graph.initializers);
        self.inputs.iter().zip(inputs).for_each(|(input, &value)| scope.bind(&input.name, Some(value)));
        for (Declared { name, dtype, shape }, value) in &self.bound {
            let length = |dim: &DeclaredDim| if let DeclaredDim::Fixed(length) = *dim { length } else { 1 }.into();
            let number = match dtype {
                Some(DType::F32) => builder.floats(&[], [*value as f32]),
                _ => builder.ints(&[], [*value as i64]).cast(dtype.unwrap_or(DType::I64)),
            };
            scope.bind(name, Some(number.expand(&Vec::from_iter(shape.iter().flatten().map(length)))));
        }
        scope.run(&self.graph.nodes, names)
    }

    fn refuse_unsupported(&self, needed: &[&Node]) -> Built<()> {
        let (mut pending, mut called) = (needed.to_vec(), BTreeSet::new());
        let mut unsupported: BTreeMap<String, Vec<String>> = BTreeMap::new();
        pending.reverse();
        while let Some(node) = pending.pop() {
            pending.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
            match (operators::find(node), self.functions.get(&node.callee())) {
                (Some(_), _) => {}
                (_, Some(it)) if called.insert((&it.domain, &it.name, &it.overload)) => pending.extend(&it.nodes),
                (_, Some(_)) => {}
                _ => unsupported.entry(operators::full_name(node)).or_default().push(format!("`{}`", node.label())),
            }
        }
        let list =
            Vec::from_iter(unsupported.iter().map(|(operator, nodes)| format!("{operator} at {}", nodes.join(", "))));
        let hint = "export the model without them; docs/reference/onnx-operators.md lists the operators that are read";
        let refusal = Unfit::from(format!("it has operators that are not supported: {}", list.join("; ")));
        if list.is_empty() { Ok(()) } else { Err(refusal.with_hint(hint)) }
    }
}

/// The files that hold a model's weights, from its folder. They need not be there.
pub fn data_files(path: &Path) -> Result<Vec<PathBuf>> {
    let (model, graph, _) = read(path)?;
    let nodes = all_nodes(graph.nodes.iter().chain(model.functions.iter().flat_map(|function| &function.nodes)));
    let graphs = nodes.iter().flat_map(|node| node.subgraphs()).chain([&graph]);
    let held = nodes.iter().flat_map(|node| &node.attributes).filter_map(|attribute| attribute.tensor.as_deref());
    let tensors =
        graphs.flat_map(|graph| &graph.initializers).chain(held).filter(|tensor: &&Tensor| tensor.is_external);
    let names: Built<BTreeSet<_>> = tensors.map(data::location).collect();
    names.map(Vec::from_iter).map_err(|fault| unfit(path, fault))
}

/// With those of their subgraphs.
fn all_nodes<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<&'a Node> {
    let (mut all, mut done) = (Vec::from_iter(nodes), 0);
    while let Some(&node) = all.get(done) {
        all.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
        done += 1;
    }
    all
}

fn read(path: &Path) -> Result<(Model, Graph, DataFiles)> {
    let mut file = File::open(path).at(path)?;
    if file.metadata().at(path)?.len() > LARGEST_FILE {
        return Err(refusal(path, "it is larger than an ONNX file can be, at 2 GiB", "save it with external data"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).at(path)?;
    let bytes = Bytes::from(bytes);
    let damaged = |cause: String| match bytes.starts_with(b"version https://") {
        true => refusal(path, "it is a Git LFS pointer, not the model", "run `git lfs pull`"),
        false => refusal(path, format!("it is no whole ONNX model: {cause}"), "download or export it again"),
    };
    if let Some(cause) = census::excess(&bytes) {
        return Err(refusal(path, cause, "check that the file is sound, and export it again"));
    }
    let mut model = Model::decode(bytes.clone()).map_err(|error| damaged(error.to_string()))?;
    let graph = model.graph.take().filter(|graph| !graph.outputs.is_empty() && !model.opsets.is_empty());
    let graph = graph.ok_or_else(|| damaged("it lacks a graph with outputs, or an opset".to_owned()))?;
    Ok((model, graph, DataFiles::new(OpenFile { path: path.to_owned(), file }, &bytes)))
}

fn declared(ValueInfo { name, ty }: &ValueInfo) -> Built<Declared> {
    let Some(ty) = ty else { return Ok(Declared { name: name.clone(), dtype: None, shape: None }) };
    let tensor =
        ty.tensor.as_ref().ok_or_else(|| format!("`{name}` is no tensor, but a sequence, a map or an optional"))?;
    let dim = |dim: &proto::Dimension| match dim.size.map(usize::try_from) {
        Some(Ok(size)) => DeclaredDim::Fixed(size),
        _ if matches!(&*dim.name, "" | "?" | "*" | "-1" | "None") => DeclaredDim::Unnamed,
        _ => DeclaredDim::Named(dim.name.clone()),
    };
    let dtype = data::edge_dtype(tensor.element.into()).map_err(|fault| format!("`{name}`: {}", fault.cause))?;
    let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect());
    Ok(Declared { name: name.clone(), dtype: Some(dtype), shape })
}

fn unfit(path: &Path, Unfit { cause, hint, symbols }: Unfit) -> Error {
    let usual = match symbols.is_empty() {
        true => "check that the model runs in ONNX Runtime, and export it without what is named",
        false => "it must hold at every size: narrow or fix the sizes with `--dim` or `--shape`",
    };
    refusal(path, cause, hint.as_deref().unwrap_or(usual).replace(char::is_control, "\u{fffd}"))
}
