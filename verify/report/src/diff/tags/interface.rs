//! Changes in how an artifact is called.

use std::collections::BTreeSet;

use modelcut_manifests::export::{Dimension, Interface, TensorSpec};
use serde_json::{Value, json};

use super::{Aspect, TagDiff};

/// An app that kept within the old value is within a larger one too.
const UPPER_BOUNDS: [&str; 4] = ["max_tokens", "context", "prefill_chunk", "max_samples"];

impl TagDiff {
    /// Goes by the fields as `release.json` has them, so that a new task of plain sizes needs nothing here.
    pub(super) fn interface(&mut self, name: &str, old: &Interface, new: &Interface) {
        if let (Interface::Tensors { inputs: took, outputs: gave }, Interface::Tensors { inputs, outputs }) = (old, new)
        {
            self.tensors(name, "inputs", took, inputs);
            return self.tensors(name, "outputs", gave, outputs);
        }
        let (old, new) = (json!(old), json!(new));
        let fields = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        // Whether a pooling was stated or assumed is no matter. What it does to the vectors is judged with the space.
        for field in BTreeSet::from_iter(fields.filter(|field| *field != "pooling")) {
            let [was, is] = [&old, &new].map(|side| side.get(field).unwrap_or(&Value::Null));
            let detail = format!("{name}: {field} {was} -> {is}");
            let has_grown = was.as_u64().zip(is.as_u64()).is_some_and(|(was, is)| is > was);
            if has_grown && UPPER_BOUNDS.contains(&field.as_str()) {
                self.changes.push(detail);
            } else if was != is {
                self.regress(Aspect::Interface, detail);
            }
        }
    }

    /// An app that kept within a range is within a wider one too.
    fn tensors(&mut self, name: &str, side: &str, old: &[TensorSpec], new: &[TensorSpec]) {
        let [was, is] = [old, new].map(TensorSpec::list);
        let has_widened = |(old, new): (&Dimension, &Dimension)| match (old.range(), new.range()) {
            (old, new) if old.min == old.max => old == new || side == "inputs" && new.contains(old.min),
            (old, new) => [old.min, old.min + old.step, old.max].iter().all(|&size| new.contains(size)),
        };
        let is_kept = |(old, new): (&TensorSpec, &TensorSpec)| {
            (&old.name, old.dtype, old.shape.len()) == (&new.name, new.dtype, new.shape.len())
                && old.shape.iter().zip(&new.shape).all(has_widened)
        };
        let detail = format!("{name}: {side} {was} -> {is}");
        if old.len() != new.len() || !old.iter().zip(new).all(is_kept) {
            self.regress(Aspect::Interface, detail);
        } else if was != is {
            self.changes.push(detail);
        }
    }
}
