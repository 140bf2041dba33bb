//! Which precision each matrix gets. A layer that cannot take its precision is an error, never a fallback.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_manifests::Precision;
use modelcut_manifests::document::suggest;
use modelcut_manifests::export::{ExportOptions, WeightRole, WeightShare};
use modelcut_manifests::ledger::wildcard_matches;

use super::{GROUP, encoded_bytes};
use crate::error::{Error, Result};
use crate::graph::{WeightId, Weights};

pub struct Plan(BTreeMap<WeightId, Precision>);

impl Plan {
    pub fn new(weights: &Weights, options: &ExportOptions, folder: &Path) -> Result<Self> {
        let of_checkpoint = || weights.iter().map(|(_, weight)| weight).filter(|w| w.role != WeightRole::Auxiliary);
        for layer in &options.layers {
            if !of_checkpoint().any(|weight| wildcard_matches(&layer.pattern, &weight.name)) {
                let advice = suggest(&layer.pattern, of_checkpoint().take(8).map(|weight| weight.name.as_str()));
                let hint = format!("a pattern covers a whole name, and `*` stands for any part of it; {advice}");
                return Err(Error::new(folder, format!("the pattern `{}` matches no layer", layer.pattern), hint));
            }
        }

        let mut plan = BTreeMap::new();
        for (id, weight) in weights.iter() {
            let asked = options.layers.iter().rfind(|layer| wildcard_matches(&layer.pattern, &weight.name));
            let refuse = |cause: String| {
                let hint = format!("set the precision of `{}` to int8 under `layers`", weight.name);
                Err(Error::new(folder, format!("`{}` cannot be 8da4w: {cause}", weight.name), hint))
            };
            let precision = match (weight.role, asked.map(|layer| layer.precision)) {
                (WeightRole::Auxiliary, _) => Precision::Fp32,
                (WeightRole::Vocabulary, Some(Precision::Int4)) => return refuse("word tables need 8 bits".to_owned()),
                (WeightRole::Vocabulary, None) => options.precision.min(Precision::Int8),
                (_, asked) => asked.unwrap_or(options.precision),
            };
            if precision == Precision::Int4 && !weight.columns.is_multiple_of(GROUP) {
                return refuse(format!("its {} inputs do not make whole groups of {GROUP}", weight.columns));
            }
            plan.insert(id, precision);
        }
        Ok(Self(plan))
    }

    pub fn of(&self, weight: WeightId) -> Precision {
        self.0[&weight]
    }

    /// Plans a matrix that was added to the model later.
    pub fn add(&mut self, weight: WeightId, precision: Precision) {
        self.0.insert(weight, precision);
    }

    pub fn uses(&self, precision: Precision) -> bool {
        self.0.values().any(|&planned| planned == precision)
    }

    pub fn bytes(&self, weights: &Weights) -> u64 {
        let sizes = weights.iter().map(|(id, weight)| encoded_bytes(weight.rows, weight.columns, self.of(id)));
        sizes.map(|(data, scales)| data + scales).sum()
    }

    pub fn shares(&self, weights: &Weights) -> Vec<WeightShare> {
        let mut counts = BTreeMap::new();
        for (id, weight) in weights.iter() {
            *counts.entry((weight.role, self.of(id))).or_insert(0) += weight.count();
        }
        let total = counts.values().sum::<u64>() as f64;
        let share = |((role, precision), count)| WeightShare { role, precision, count, share: count as f64 / total };
        counts.into_iter().map(share).collect()
    }
}
