//! Gives a mix's wider types to the blocks whose errors cost most, where llama.cpp gives them by a block's place.
//!
//! Only matrices of one kind and one shape trade types, so the file keeps its size and its share of each type.

use std::collections::BTreeMap;

use super::sensitivity::Sensitivity;
use crate::error::Result;
use crate::ir::WeightId;
use crate::math;
use crate::quant::Quantized;

pub fn run(Quantized { model, plan, .. }: &mut Quantized, sensitivity: &Sensitivity) -> Result<()> {
    let mut kinds = BTreeMap::<_, Vec<WeightId>>::new();
    for &id in sensitivity.inputs.keys() {
        let weight = &model.weights[id];
        // The parts of a fused layer are one tensor.
        let is_whole = model.weights.iter().filter(|(_, other)| other.name == weight.name).count() == 1;
        if is_whole && !plan.is_asked(id) && !weight.is_on_grid {
            kinds.entry((weight.name.replace(char::is_numeric, ""), weight.rows, weight.columns)).or_default().push(id);
        }
    }
    for layers in kinds.into_values() {
        let mut types = Vec::from_iter(layers.iter().map(|&id| plan.of(id)));
        if types.iter().all(|&it| it == types[0]) {
            continue;
        }
        let cost = |id: WeightId| {
            let mut energy = 0.0;
            model.weights[id].for_each_row(|row| energy += math::dot(row, row))?;
            Ok((energy * math::sum(&sensitivity.inputs[&id], |it| it), id))
        };
        let mut costs = layers.into_iter().map(cost).collect::<Result<Vec<_>>>()?;
        costs.sort_by(|a, b| b.0.total_cmp(&a.0));
        types.sort();
        costs.into_iter().zip(types).for_each(|((_, id), precision)| plan.set(id, precision));
    }
    Ok(())
}
