//! The type of each matrix under a label. The file is never larger than llama.cpp's own quantizer makes it.

use modelcut_formats::gguf::{Mix, TensorType, fitting};
use modelcut_manifests::export::{ExportOptions, WeightRole};
use modelcut_manifests::{Calibration, Precision};

use super::contents::{Contents, Tensor};
use crate::error::Result;
use crate::ir::{Block, Mixer, Model, WeightId};
use crate::quant::Plan;

/// Gives a type to each matrix that the user gave none, and refuses one that its rows do not fit.
pub fn choose(contents: &Contents, model: &Model, plan: &mut Plan, options: &ExportOptions) -> Result<()> {
    let (mut matrices, mut parts) = (Vec::new(), Vec::<&[WeightId]>::new());
    for (name, tensor) in &contents.tensors {
        if let Tensor::Weights(weights, _) = tensor {
            matrices.push((name.as_str(), model.weights[weights[0]].columns as u64));
            parts.push(weights);
        }
    }
    let shares_values = model.decoder.as_ref().is_some_and(|decoder| {
        let Block { mixer, heads, .. } = &decoder.blocks[0];
        !matches!(mixer, Mixer::Convolution { .. }) && heads.queries >= 4 * heads.keys
    });
    let label = Plan::label(options);
    let types = Mix { label, has_importance: options.calibration == Calibration::Auto, shares_values }.types(&matrices);

    for (id, weight) in model.weights.iter().filter(|(_, weight)| weight.role != WeightRole::Auxiliary) {
        let columns = weight.columns as u64;
        if !plan.is_asked(id) {
            let usual = parts.iter().position(|parts| parts.contains(&id)).map(|index| types[index]);
            // What llama.cpp leaves in fp16 loses nothing that shows in 8 bits.
            let widest = label.min(Precision::Q8_0);
            plan.set(id, usual.unwrap_or(fitting(label.main_type(), columns)).max(widest));
        }
        let (name, precision) = (&weight.name, plan.of(id));
        let block = TensorType::of(precision).filter(|dtype| !dtype.fits(columns)).and_then(TensorType::block);
        if let Some((length, _)) = block {
            let other = Some(fitting(precision, columns)).filter(|_| columns.is_multiple_of(32));
            let cause =
                format!("`{name}` cannot be {precision}: its {columns} inputs do not make whole groups of {length}");
            let hint = format!("set the precision of `{name}` to {} under `layers`", other.unwrap_or(Precision::Fp16));
            return Err(model.source.error(cause, hint));
        }
    }
    Ok(())
}
