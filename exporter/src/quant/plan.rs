//! Which precision each matrix gets. A layer that cannot take its precision is an error, or is named in the record.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::document::suggest;
use modelcut_manifests::export::{Census, ExportOptions, WeightRole};
use modelcut_manifests::ledger::wildcard_matches;
use modelcut_manifests::{Format, Precision};

use super::encode::{stored_bytes, stored_columns};
use super::scheme::Scheme;
use super::{Encoded, grid};
use crate::error::Result;
use crate::ir::{Model, Node, Weight, WeightId, Weights};

/// A model with every decision made.
pub struct Quantized {
    pub model: Model,
    pub plan: Plan,
    /// The matrices that calibration has rounded. The others are rounded as they are written.
    pub rounded: BTreeMap<WeightId, Encoded>,
}

impl Quantized {
    /// Notes which of the checkpoint's matrices already lie on the grid of their precision.
    pub fn find_grids(&mut self) -> Result<()> {
        for (&id, &precision) in &self.plan.precisions {
            let weight = &mut self.model.weights[id];
            weight.is_on_grid = weight.role != WeightRole::Auxiliary && grid::holds(weight, precision)?;
        }
        Ok(())
    }

    /// Whether any layer is yet to be rounded to fewer than 8 bits.
    pub fn rounds_to_low_bits(&self) -> bool {
        let is_rounded = |weight: &Weight| weight.role == WeightRole::Layer && !weight.is_on_grid;
        self.model.weights.iter().any(|(id, weight)| self.plan.of(id).is_low_bit() && is_rounded(weight))
    }
}

#[derive(Default)]
pub struct Plan {
    precisions: BTreeMap<WeightId, Precision>,
    /// Those whose precision one of the user's patterns or tuning gives, which nothing overrules.
    asked: BTreeSet<WeightId>,
    /// Those that are fp32 in place of the label's precision.
    in_float: BTreeSet<WeightId>,
    /// By method, for those whose activations were calibrated.
    pub schemes: BTreeMap<&'static str, Scheme>,
}

impl Plan {
    pub fn new(Model { weights, source, methods, .. }: &Model, options: &ExportOptions) -> Result<Self> {
        let (backend, label) = (options.backend, Self::label(options));
        let named = options.layers.iter().map(|layer| layer.precision).chain(options.tuned.values().copied());
        let accepted = named.fold(backend.accepts(label), |all, named| all.and(backend.accepts_for_a_layer(named)));
        accepted.map_err(|cause| source.error(cause, "choose a precision that the backend has"))?;

        let of_checkpoint = || weights.iter().map(|(_, weight)| weight).filter(|w| w.role != WeightRole::Auxiliary);
        for layer in &options.layers {
            if !of_checkpoint().any(|weight| wildcard_matches(&layer.pattern, &weight.name)) {
                let advice = suggest(&layer.pattern, of_checkpoint().take(8).map(|weight| weight.name.as_str()));
                let hint = format!("a pattern covers a whole name, and `*` stands for any part of it; {advice}");
                return Err(source.error(format!("the pattern `{}` matches no layer", layer.pattern), hint));
            }
        }

        let nodes = methods.iter().flat_map(|graph| &graph.nodes);
        let filters = BTreeSet::from_iter(nodes.filter_map(|node| node.op.filter()).map(|(weight, _)| weight));
        let mut plan = Self::default();
        for (id, weight) in weights.iter() {
            let asked = options.layers.iter().rfind(|layer| wildcard_matches(&layer.pattern, &weight.name));
            let asked = asked.map(|layer| layer.precision).or(options.tuned.get(&weight.name).copied());
            if asked.is_none() && !options.tuned.is_empty() && weight.role != WeightRole::Auxiliary {
                let hint = "delete it from the lock, and run `modelcut update`";
                return Err(source.error(format!("the tuning has no precision for `{}`", weight.name), hint));
            }
            plan.asked.extend(asked.map(|_| id));
            let precision = match (weight.role, asked) {
                (WeightRole::Auxiliary, _) => Precision::Fp32,
                (_, Some(asked)) if asked.is_int4() && filters.contains(&id) => {
                    let hint = format!("set the precision of `{}` to int8 under `layers`", weight.name);
                    let cause = format!("`{}` cannot be {asked}: no convolution has four bits", weight.name);
                    return Err(source.error(cause, hint));
                }
                (_, None) if label.is_int4() && filters.contains(&id) => {
                    plan.leave_in_float(id);
                    continue;
                }
                (WeightRole::Vocabulary, None) => table_precision(weights, weight, label),
                (_, asked) => asked.unwrap_or(label),
            };
            plan.set(id, precision);
        }
        Ok(plan)
    }

    /// What decides for a matrix that nothing names. Until it is tuned, a model is checked in its smallest form.
    pub fn label(options: &ExportOptions) -> Precision {
        match (options.precision, options.backend.format()) {
            (Precision::Auto, Format::Pte | Format::Litertlm) => Precision::Int4Row,
            (Precision::Auto, Format::Gguf) => Precision::Q4KM,
            (label, _) => label,
        }
    }

    pub fn of(&self, weight: WeightId) -> Precision {
        self.precisions[&weight]
    }

    /// The node's weights, if it is a layer that is to be rounded to fewer than 8 bits.
    pub fn low_bit_layer(&self, node: &Node, weights: &Weights) -> Option<WeightId> {
        let is_meant =
            |id| self.of(id).is_low_bit() && (weights[id].role == WeightRole::Layer || self.of(id) != Precision::Q6K);
        node.op.layer().filter(|&weight| is_meant(weight) && !weights[weight].is_on_grid)
    }

    /// Plans a matrix that was added to the model later, or overrules the plan for one.
    pub fn set(&mut self, weight: WeightId, precision: Precision) {
        self.precisions.insert(weight, precision);
        self.in_float.remove(&weight);
    }

    /// Plans a matrix that was split off another as that one is.
    pub fn set_like(&mut self, part: WeightId, whole: WeightId) {
        self.precisions.insert(part, self.of(whole));
        for marked in [&mut self.asked, &mut self.in_float] {
            marked.extend(marked.contains(&whole).then_some(part));
        }
    }

    pub fn is_asked(&self, weight: WeightId) -> bool {
        self.asked.contains(&weight)
    }

    pub fn leave_in_float(&mut self, weight: WeightId) {
        self.set(weight, Precision::Fp32);
        self.in_float.insert(weight);
    }

    pub fn in_float(&self) -> impl Iterator<Item = WeightId> {
        self.in_float.iter().copied()
    }

    pub fn has_low_bits(&self) -> bool {
        self.precisions.values().any(|planned| planned.is_low_bit())
    }

    pub fn bytes(&self, weights: &Weights) -> u64 {
        weights.iter().map(|(id, weight)| stored_bytes(weight, self.of(id))).sum()
    }

    /// As the file holds them, with any padding.
    pub fn census(&self, weights: &Weights) -> Census {
        let count = |id, weight: &Weight| (weight.rows * stored_columns(weight.columns, self.of(id))) as u64;
        weights.iter().map(|(id, weight)| (weight.role, Some(self.of(id)), count(id, weight))).collect()
    }
}

/// What a word table or an output projection gets under a label, unless the target has a rule of its own.
fn table_precision(weights: &Weights, table: &Weight, label: Precision) -> Precision {
    match label {
        _ if !label.is_int4() => label,
        // Its rows only add to what the layers compute.
        _ if table.is_per_layer => label.max(Precision::Int4G128),
        // Such a model is mostly tables, and with 8 bits in them too large for the phones that it was made for.
        _ if weights.iter().any(|(_, other)| other.is_per_layer) => label,
        _ => Precision::Int8,
    }
}
