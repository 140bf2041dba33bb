//! What a TFLite model holds, as plain values.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub schema_version: u32,
    pub description: String,
    /// A model that declares none has one without a name, for its first subgraph.
    pub signatures: Vec<Signature>,
    /// With the number of calls to each, in all subgraphs. The runtime must have even one that is never called.
    pub operators: BTreeMap<Operator, usize>,
    /// Each constant once, however many subgraphs share it.
    pub weights: Vec<Weight>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Tensor {
    pub name: String,
    pub dtype: &'static str,
    /// A size that is set at run time is -1.
    pub dims: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Operator {
    pub kind: OperatorKind,
    pub name: String,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OperatorKind {
    Builtin,
    /// A runtime that does not know it runs a subgraph in its place.
    Composite,
    /// The runtime must have a kernel of this name.
    Custom,
    /// A builtin that is newer than our list. Its name is its number.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Weight {
    pub name: String,
    pub dtype: &'static str,
    pub dims: Vec<u64>,
    pub scales: Scales,
    pub zero_points: ZeroPoints,
    pub usage: Usage,
    /// Whether an operator widens it before it is used.
    pub is_widened: bool,
    /// Its bytes in the file; `None` if they are in another section or file.
    pub extent: Option<Range<u64>>,
}

/// The weights that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scales {
    None,
    Tensor,
    Row,
    Columns(u64),
    /// A form of quantization that we do not open.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroPoints {
    /// Going by the first few.
    Zero,
    Other,
    /// There are fewer than scales.
    Short,
}

/// Of several, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Other,
    /// Its rows are looked up by something else than tokens.
    Table,
    /// The matrix of a linear layer or a convolution.
    Filter,
    /// The last matrix before the logits.
    Head,
    /// Its rows are looked up by tokens.
    Words,
}

impl Weight {
    pub fn count(&self) -> u64 {
        self.dims.iter().copied().fold(1, u64::saturating_mul)
    }

    /// `None` for what is no matrix of the model.
    pub fn role(&self) -> Option<WeightRole> {
        Some(match self.usage {
            Usage::Other => return None,
            _ if self.name.starts_with("auxiliary/") => WeightRole::Auxiliary,
            Usage::Table => WeightRole::Auxiliary,
            // One column only scales a number, as when positions become angles.
            Usage::Filter if matches!(self.dims[..], [_, 1]) => WeightRole::Auxiliary,
            Usage::Filter => WeightRole::Layer,
            Usage::Head | Usage::Words => WeightRole::Vocabulary,
        })
    }

    /// `None` for a form that no label names.
    pub fn precision(&self) -> Option<Precision> {
        Some(match (self.dtype, self.scales) {
            ("fp32", _) => Precision::Fp32,
            ("fp16", _) => Precision::Fp16,
            ("int8", _) => Precision::Int8,
            ("int4", Scales::Row) => Precision::Int4Row,
            ("int4", Scales::Columns(32)) => Precision::Int4,
            ("int4", Scales::Columns(64)) => Precision::Int4G64,
            ("int4", Scales::Columns(128)) => Precision::Int4G128,
            ("int4", Scales::Columns(256)) => Precision::Int4G256,
            _ => return None,
        })
    }

    /// As in `int4 in blocks of 32`.
    pub fn form(&self) -> String {
        match self.scales {
            Scales::None => self.dtype.to_owned(),
            Scales::Tensor => format!("{} with one scale", self.dtype),
            Scales::Row => format!("{} by rows", self.dtype),
            Scales::Columns(columns) => format!("{} in blocks of {columns}", self.dtype),
            Scales::Other => format!("{} in another form", self.dtype),
        }
    }
}

impl Tensor {
    /// Their types by name. Those that differ only in a last number, as each layer's cache does, go under one.
    pub fn grouped(all: &[Self]) -> BTreeMap<String, String> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for tensor in all {
            let stem = tensor.name.trim_end_matches(|c: char| c.is_ascii_digit());
            groups.entry((stem, tensor.to_string())).or_default().push(&tensor.name[stem.len()..]);
        }
        let named = |((stem, dtype), mut numbers): ((&str, String), Vec<&str>)| {
            numbers.sort_by_key(|number| (number.len(), *number));
            let is_counted = numbers.iter().zip(0u64..).all(|(number, place)| *number == place.to_string());
            match numbers[..] {
                [only] => (format!("{stem}{only}"), dtype),
                [first, .., last] if is_counted => (format!("{stem}{{{first}..{last}}}"), dtype),
                _ => (format!("{stem}{{{}}}", numbers.join(",")), dtype),
            }
        };
        groups.into_iter().map(named).collect()
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.dims)
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, version } = self;
        match kind {
            OperatorKind::Builtin => write!(f, "{name} v{version}"),
            OperatorKind::Composite => write!(f, "composite {name}"),
            OperatorKind::Custom => write!(f, "custom {name} v{version}"),
            OperatorKind::Unknown => write!(f, "builtin {name} v{version}"),
        }
    }
}
