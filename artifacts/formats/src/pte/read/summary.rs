//! What a `.pte` file holds, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use schemars::JsonSchema;
use serde::Serialize;

use crate::pte::gpu::Needs;

/// The identifiers of the two backends whose graphs we can open.
pub const XNNPACK: &str = "XnnpackBackend";
pub const VULKAN: &str = "VulkanBackend";

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub file_bytes: u64,
    /// Where the file's own tables say that it ends.
    pub expected_bytes: u64,
    pub schema_version: u32,
    pub methods: Vec<Method>,
    /// Each constant once for each way that it is used, in the order of the file.
    pub weights: Vec<Weight>,
    pub demands: BTreeSet<Demand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Method {
    pub name: String,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// It takes nothing and runs nothing, so `outputs` holds its values.
    pub constant: bool,
    /// The CPU kernels that the runtime must have, with the number of calls to each.
    pub kernels: BTreeMap<String, usize>,
    pub delegates: Vec<Delegate>,
    /// The calls of its delegates, in order.
    pub partitions: Vec<Partition>,
    /// The arenas that the runtime allocates for it. What delegates allocate is not in the file.
    pub planned_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    Tensor(TensorType),
    Int(i64),
    Bool(bool),
    Double(f64),
    String(String),
    Null,
    #[serde(serialize_with = "serialize_list")]
    #[schemars(with = "BTreeMap<String, String>")]
    List,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct TensorType {
    pub dtype: String,
    /// Upper bounds if `dynamic`. The file does not say which of them vary.
    pub dims: Vec<u64>,
    pub dynamic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Delegate {
    pub backend: String,
    /// XNNPACK node types or Vulkan operators, with the number of calls to each.
    /// `None` for other backends, and for a graph that truncation took.
    pub operators: Option<BTreeMap<String, usize>>,
    /// What a Vulkan delegate asks of the GPU.
    #[serde(skip)]
    pub gpu: Option<Needs>,
    /// Those of a Vulkan delegate's shaders whose names can be told from the file.
    #[serde(skip)]
    pub shaders: BTreeSet<String>,
    /// The places of the arguments that it multiplies. The official exporter passes some constants that way.
    #[serde(skip)]
    pub factors: BTreeSet<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Partition {
    pub backend: String,
    /// `None` where the delegate's operators are unknown.
    pub nodes: Option<usize>,
    pub end: End,
    /// The CPU kernels between it and the next, with the number of calls to each.
    pub kernels_after: BTreeMap<String, usize>,
}

/// Why a partition ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "at", rename_all = "kebab-case")]
pub enum End {
    /// The first CPU kernel that reads one of its results.
    Kernel { kernel: String, reads: TensorType, origin: Option<Origin> },
    /// No kernel reads its results before a loop repeats or a branch is taken.
    Jump,
    /// Or before the next delegate starts.
    Delegate,
    /// Or before the method returns.
    Return,
}

/// What the exporter says of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Origin {
    pub node: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weight {
    pub usage: Usage,
    /// Whether something is multiplied by it, element by element or as a matrix.
    pub is_factor: bool,
    pub dtype: String,
    pub dims: Vec<u64>,
    /// Of four bits, where the file shows it.
    pub group: Option<Group>,
    /// The name of its segment, or of its entry in an external data file.
    pub key: Option<String>,
    /// Its bytes in the file; `None` if they are in an external data file.
    pub extent: Option<Range<u64>>,
    /// How often the program names it. Equal bytes are stored once, so it can be several layers of the checkpoint.
    pub uses: u64,
}

/// The weights that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    Columns(u64),
    Row,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// An argument of this CPU kernel, the first that reads it.
    Kernel(String),
    /// The matrix of a linear layer, in either backend.
    Filter,
    /// The scales of a quantized XNNPACK tensor.
    Scales,
    /// Any other constant of an XNNPACK graph.
    Xnnpack,
    /// Any other constant of a Vulkan graph.
    Vulkan,
    /// A constant of the program that no kernel takes directly.
    Unread,
}

/// What a program asks of its loader besides names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    NamedData,
    NamedVulkanData,
    InlineConstants,
    /// Those that came after the 4-bit ones.
    LaterXnnpackTypes,
    /// Every Vulkan backend takes one, and older ones ignore it.
    FourBitBias,
    /// Something of which no build shows whether it would read it.
    Unrecognized(String),
    Flaw(String),
}

impl Summary {
    pub fn is_truncated(&self) -> bool {
        self.file_bytes < self.expected_bytes
    }

    pub fn method(&self, name: &str) -> Option<&Method> {
        self.methods.iter().find(|method| method.name == name)
    }

    pub fn delegates(&self) -> impl Iterator<Item = &Delegate> {
        self.methods.iter().flat_map(|method| &method.delegates)
    }

    pub fn backends(&self) -> BTreeSet<&str> {
        self.delegates().map(|delegate| delegate.backend.as_str()).collect()
    }

    /// What the file asks of a GPU once all its methods are loaded, if it has a Vulkan delegate.
    pub fn gpu(&self) -> Option<Needs> {
        self.delegates().filter_map(|delegate| delegate.gpu.clone()).reduce(Needs::and)
    }

    /// As if another file of the same variant followed this one, with its `forward` under the part's `name`.
    pub fn join(&mut self, name: &str, part: Self) {
        let moved = |it: Range<u64>| it.start.saturating_add(self.file_bytes)..it.end.saturating_add(self.file_bytes);
        self.weights.extend(part.weights.into_iter().map(|it| Weight { extent: it.extent.clone().map(moved), ..it }));
        let methods = part.methods.into_iter().filter(|method| !method.constant);
        self.methods.extend(methods.map(|method| Method { name: name.to_owned(), ..method }));
        self.demands.extend(part.demands);
        self.file_bytes = self.file_bytes.saturating_add(part.file_bytes);
    }

    pub fn kernels(&self) -> BTreeSet<&str> {
        self.methods.iter().flat_map(|method| method.kernels.keys()).map(String::as_str).collect()
    }

    /// The bytes that weights of each kind take. Bytes that two weights share count for the first.
    pub fn bytes_by<'a, Kind: Ord>(&'a self, kind: impl Fn(&'a Weight) -> Kind) -> BTreeMap<Kind, u64> {
        let mut totals = BTreeMap::<_, u64>::new();
        let mut counted = 0;
        for weight in &self.weights {
            if let Some(extent) = weight.extent.as_ref().filter(|extent| extent.end > counted) {
                let total = totals.entry(kind(weight)).or_default();
                *total = total.saturating_add(extent.end.saturating_sub(extent.start.max(counted)));
                counted = extent.end;
            }
        }
        totals
    }

    pub fn bytes_by_dtype(&self) -> BTreeMap<&str, u64> {
        self.bytes_by(|weight| weight.dtype.as_str())
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Columns(columns) => write!(f, "groups of {columns}"),
            Self::Row => write!(f, "whole rows"),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{:?}", self.dtype, if self.dynamic { " up to " } else { "" }, self.dims)
    }
}

fn serialize_list<S: serde::Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("kind", "list")])
}

/// The name and width in bytes of one of PyTorch's element types.
pub fn scalar_type(number: i8) -> (&'static str, u64) {
    match number {
        0 => ("uint8", 1),
        1 => ("int8", 1),
        2 => ("int16", 2),
        3 => ("int32", 4),
        4 => ("int64", 8),
        5 => ("fp16", 2),
        6 => ("fp32", 4),
        7 => ("fp64", 8),
        11 => ("bool", 1),
        12 => ("qint8", 1),
        13 => ("quint8", 1),
        14 => ("qint32", 4),
        15 => ("bf16", 2),
        16 => ("quint4x2", 1),
        17 => ("quint2x4", 1),
        22 => ("bits16", 2),
        23..=26 => ("fp8", 1),
        27 => ("uint16", 2),
        28 => ("uint32", 4),
        29 => ("uint64", 8),
        _ => ("unknown", 0),
    }
}
