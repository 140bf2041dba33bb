//! What a GGUF file says about itself. No tensor's bytes are read.

#![deny(clippy::arithmetic_side_effects)]

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_io::Error;
use modelcut_manifests::Precision;
use schemars::JsonSchema;
use serde::Serialize;

use super::mix::{Mix, fitting};
use super::spec::keys;
use super::tensor_type::{TensorType, file_type};

#[derive(Clone, Debug)]
pub struct Header {
    pub version: u32,
    pub is_big_endian: bool,
    /// In the file's order.
    pub metadata: Vec<(String, Entry)>,
    /// The type of each of those values, as in `u32` or `[string]`.
    pub types: Vec<String>,
    pub tensors: Vec<Tensor>,
    /// Where the header ends, and where the first tensor may start.
    pub(super) bytes: u64,
    pub data_start: u64,
}

/// A metadata value. Of an array, which may be a whole vocabulary, only the length is kept.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Entry {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    Array { length: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub name: String,
    /// The length of a row comes first.
    pub dims: Vec<u64>,
    pub dtype: TensorType,
    /// From the start of the data.
    pub offset: u64,
}

impl Header {
    /// Refuses the header of the file at `path` if that is too short for its tensors.
    pub fn whole(self, path: &Path, file_bytes: u64) -> Result<Self, Error> {
        let (expected, _) = self.expected_bytes();
        if file_bytes < expected {
            let cause = format!("truncated: it has {file_bytes} of {expected} bytes");
            return Err(Error::new(path.display(), cause, "copy or download the file again"));
        }
        Ok(self)
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.metadata.iter().find(|(name, _)| name == key).map(|(_, entry)| entry)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Entry::Text(text) = self.entry(key)? { Some(text) } else { None }
    }

    /// A number that is not negative, or the length of an array.
    pub fn integer(&self, key: &str) -> Option<u64> {
        match *self.entry(key)? {
            Entry::Unsigned(number) | Entry::Array { length: number } => Some(number),
            Entry::Signed(number) => number.try_into().ok(),
            _ => None,
        }
    }

    pub fn architecture(&self) -> Option<&str> {
        self.text(keys::ARCHITECTURE)
    }

    /// A number under the architecture's own name, such as `context_length`.
    pub fn size(&self, key: &str) -> Option<u64> {
        self.integer(&format!("{}.{key}", self.architecture()?))
    }

    /// Whether it pools its tokens into one vector.
    pub fn is_embedder(&self) -> bool {
        self.size("pooling_type").is_some_and(|pooling| pooling > 0)
    }

    /// How many elements of each type the chosen tensors have.
    pub fn elements_by_type(&self, is_chosen: impl Fn(&Tensor) -> bool) -> BTreeMap<TensorType, u64> {
        let mut counts = BTreeMap::<TensorType, u64>::new();
        for tensor in self.tensors.iter().filter(|tensor| is_chosen(tensor)) {
            let count = counts.entry(tensor.dtype).or_default();
            *count = count.saturating_add(tensor.elements());
        }
        counts
    }

    /// Whether its `general.file_type`, which apps show, is that of `label`.
    pub fn claims(&self, label: Precision) -> bool {
        self.integer(keys::FILE_TYPE) == file_type(label).map(u64::from)
    }

    /// The rule for a label that is a mix: most of the layers' weights have a type from its main one to the one that
    /// llama.cpp gives them. Unless exceptions were declared, none is narrower, and together they are no larger.
    pub fn judge_mix(&self, label: Precision, has_exceptions: bool) -> Result<String, String> {
        let layers = Vec::from_iter(self.tensors.iter().filter(|tensor| tensor.is_layer()));
        let matrices = Vec::from_iter(layers.iter().map(|it| (it.name.as_str(), it.dims[0])));
        let usual = Mix { label, has_importance: false, shares_values: true }.types(&matrices);
        let sum = |part: &dyn Fn(&Tensor, Precision) -> Option<u64>| -> u128 {
            layers.iter().zip(&usual).filter_map(|(layer, &usual)| part(layer, usual)).map(u128::from).sum()
        };
        let from = |layer: &Tensor, widest: Precision| {
            let range = widest..=fitting(label.main_type(), layer.dims[0]);
            layer.dtype.precision().filter(|it| range.contains(it)).map(|_| layer.elements())
        };
        let (labelled, total) = (sum(&from), sum(&|layer, _| Some(layer.elements())));
        let narrower = total.saturating_sub(sum(&|layer, _| from(layer, Precision::Fp32)));
        let bytes = sum(&|layer, _| Some(layer.least_bytes()));
        let allowed = sum(&|layer, usual| TensorType::of(usual)?.bytes(layer.elements()));
        if labelled <= total / 2 {
            Err(format!("only {labelled} of {total} layer weights have the types of {label}"))
        } else if has_exceptions {
            Ok(format!("{labelled} of {total} layer weights have the types of {label}"))
        } else if narrower > 0 {
            Err(format!("{narrower} of {total} layer weights have too narrow a type for {label}"))
        } else if bytes > allowed {
            Err(format!("the layers take {bytes} bytes, and those of llama.cpp's {label} take {allowed}"))
        } else {
            Ok(format!("{total} layer weights are a mix of {label}"))
        }
    }

    /// The mix that the file claims and bears out, or else the precision of more than half of the layers' weights.
    /// `None` if it is not ours.
    pub fn label(&self) -> Option<Precision> {
        let mut mixes = Precision::ALL.iter().copied().filter(|label| label.is_mix() && self.claims(*label));
        if let Some(label) = mixes.find(|&label| self.judge_mix(label, true).is_ok()) {
            return Some(label);
        }
        let counts = self.elements_by_type(Tensor::is_layer);
        let total = counts.values().fold(0u64, |total, &count| total.saturating_add(count));
        counts.into_iter().find(|&(_, count)| count > total / 2)?.0.precision()
    }

    /// Where the file should end, and whether that is exact. It is only the least if the last tensor's type is unknown.
    pub fn expected_bytes(&self) -> (u64, bool) {
        let Some(last) = self.tensors.iter().max_by_key(|tensor| (tensor.offset, tensor.bytes().is_none())) else {
            return (self.bytes, true);
        };
        let ends = self.tensors.iter().map(|tensor| tensor.offset.saturating_add(tensor.least_bytes()));
        (self.data_start.saturating_add(ends.max().unwrap_or(0)), last.bytes().is_some())
    }
}

impl Tensor {
    pub fn elements(&self) -> u64 {
        self.dims.iter().fold(1, |elements, &dim| elements.saturating_mul(dim))
    }

    /// `None` if its type is unknown.
    pub fn bytes(&self) -> Option<u64> {
        self.dtype.bytes(self.elements())
    }

    /// No type takes less than a bit for an element.
    pub fn least_bytes(&self) -> u64 {
        self.bytes().unwrap_or(self.elements() / 8)
    }

    /// Whether it is a linear layer's matrix, and not a convolution's few taps or the coefficients of a block's streams.
    pub fn is_layer(&self) -> bool {
        let is_among = |parts: [&str; 3]| parts.iter().any(|part| self.name.contains(part));
        self.dims.len() > 1
            && is_among(["blk.", "per_layer_model_proj", "altup_"])
            && !is_among([".conv.", "conv1d", ".altup_"])
    }

    /// Whether it has a row for each token.
    pub fn is_vocabulary(&self) -> bool {
        matches!(self.name.as_str(), "token_embd.weight" | "per_layer_token_embd.weight" | "output.weight")
    }
}
