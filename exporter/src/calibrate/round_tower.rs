//! Rounds a tower's layers with error compensation, and changes nothing else.
//!
//! A tower is calibrated on a few pictures or clips, which at best resemble its real inputs. They show well enough which
//! directions are always loud, but layers that are fitted to them do worse on anything else than plain rounding does.

use modelcut_io::progress::{Progress, Unit};

use crate::error::Result;
use crate::ir::eval::{Batch, Run};
use crate::ir::{Op, Value};
use crate::math::{Factor, Matrix};
use crate::quant::{Hessian, Quantized, scaled_together};

/// With more inputs than this for each row that it sees, as a tower's last projection has, a layer is rounded plainly.
const MOST_INPUTS_PER_ROW: usize = 4;
/// How much an image's class row counts, beside all of its patches.
const CLASS_SHARE: f32 = 0.25;

/// Returns the exact tower's result. [`Hessian::of`] explains the `damping`.
pub fn run(
    quantized: &mut Quantized,
    method: usize,
    batch: &Batch,
    damping: f32,
    progress: &dyn Progress,
) -> Result<Matrix> {
    let Quantized { model, plan, rounded } = quantized;
    let (graph, weights) = (&model.methods[method], &model.weights);
    let work = graph
        .values()
        .filter_map(|value| plan.low_bit_layer(&graph[value], weights))
        .map(|id| weights[id].count())
        .sum();
    let task = progress.start("Calibrating the tower", Some(work), Unit::Steps);
    let keeps_first_row = graph.nodes.iter().any(|node| matches!(node.op, Op::Gather(_)) && node.ty.shape.len() == 2);

    let mut run = Run::new(graph, batch, None);
    let mut statistics: Option<((Value, usize), Hessian)> = None;
    for value in graph.values() {
        if let Some(id) = plan.low_bit_layer(&graph[value], weights) {
            let source = graph[value].inputs[0];
            let rows = &graph[source].ty.rows();
            if (graph[source].ty.outer().len() == 2 || model.is_general())
                && weights[id].columns <= MOST_INPUTS_PER_ROW * run[source].rows()
            {
                // Layers that read one value follow each other, and share its statistics.
                let group = scaled_together(plan.of(id), weights[id].columns);
                let hessian = match statistics.take() {
                    Some((shared, hessian)) if shared == (source, group) => hessian,
                    _ => hessian(&run[source], keeps_first_row.then(|| rows.bound()), damping, group)
                        .ok_or_else(|| weights[id].overflow())?,
                };
                rounded.insert(id, hessian.round(&mut weights[id].read_all()?, plan.of(id)));
                statistics = Some(((source, group), hessian));
            }
            task.advance(weights[id].count());
        }
        run.step(graph, weights, value)?;
    }
    run.complete(graph, weights)
}

/// With `class_every`, the first of each so many rows is all that the tower returns, and counts for more.
fn hessian(inputs: &Matrix, class_every: Option<usize>, damping: f32, group: usize) -> Option<Hessian> {
    let mut inputs = inputs.clone();
    if let Some(rows) = class_every {
        let emphasis = (CLASS_SHARE * rows as f32).sqrt().max(1.0);
        inputs.iter_rows_mut().step_by(rows).flatten().for_each(|x| *x *= emphasis);
    }
    Hessian::of_moments(&Factor::of(inputs.view().transpose()).lower_gram(), inputs.rows() as f32, damping, group)
}
