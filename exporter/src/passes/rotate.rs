//! Rotates a decoder's residual stream, which spreads its few loud channels over all the others.
//!
//! An RMS norm without a gain commutes with a rotation, so the rotation folds into the layers that
//! read and write the stream. Only its two ends need a matrix of their own. A rounded word table and output
//! projection are turned too, which evens out their rows, and can spare the first of those.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::TAU;
use std::sync::Arc;

use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::Context;
use crate::calibrate::Rotation;
use crate::error::Result;
use crate::ir::{Edit, Graph, Model, Node, Norm, Op, Port, Value, Weight, WeightId, Weights};
use crate::math::{self, Matrix};
use crate::quant::Quantized;

/// So many rows of a table tell its mean.
const SAMPLED_ROWS: usize = 2048;

/// What [`run`] would do, whatever the target.
pub fn foreseen(model: &Model) -> Option<Rotation> {
    let graph = model.last_method();
    let Stream { entry, writers, .. } = Stream::find(graph, &model.weights)?;
    let writers = writers.into_iter().filter_map(|writer| graph[writer].op.layer()).collect();
    Some(Rotation { matrix: flat_rotation(graph[entry].ty.width()), writers })
}

/// Does nothing to a graph whose stream cannot be rotated, such as an encoder's.
pub fn run(cx: &mut Context) -> Result<()> {
    let Quantized { model: Model { methods, weights, .. }, plan, .. } = cx.quantized;
    if weights.iter().any(|(_, weight)| weight.role == WeightRole::Layer && weight.is_on_grid) {
        return Ok(());
    }
    // The ends of a rotation are nodes of their own.
    let graph = methods.last_mut().filter(|_| cx.calibration.has_text() && cx.stores_graph);
    let Some((stream, graph)) = graph.and_then(|it| Some((Stream::find(it, weights)?, it))) else { return Ok(()) };
    let width = graph[stream.entry].ty.width();
    let rotation = Arc::new(flat_rotation(width));
    cx.calibration.sensitivity.rotate();

    for (norm, readers) in stream.readers {
        let Op::Norm(Norm { gain, .. }) = &mut graph[norm].op else { continue };
        let gain = std::mem::replace(gain, vec![1.0; width]);
        for weight in readers {
            weights[weight].edit(Edit::ScaleColumns(gain.clone()));
            weights[weight].edit(Edit::RotateInput(rotation.clone()));
        }
    }
    for writer in stream.writers {
        let Op::Linear { weight, bias } = &mut graph[writer].op else { continue };
        weights[*weight].edit(Edit::RotateOutput(rotation.clone()));
        if let Some(bias) = bias {
            *bias = rotation.iter_rows().map(|row| math::dot(row, bias)).collect();
        }
    }

    let Stream { entry, exit, head, .. } = stream;
    let lookup = if let Op::Embedding(table) = graph[entry].op { Some(table) } else { None };
    let ends = [lookup, head.map(|it| it.1)];
    // For each table that can be turned, what stretches its rows back to their length.
    let mut turned = BTreeMap::new();
    for table in BTreeSet::from_iter(ends.into_iter().flatten()) {
        let uses = |node: &&Node| matches!(node.op, Op::Embedding(it) | Op::Linear { weight: it, .. } if it == table);
        let is_only_at_ends = methods.iter().flat_map(|graph| &graph.nodes).filter(uses).count()
            == ends.iter().filter(|&&end| end == Some(table)).count();
        if is_only_at_ends && plan.of(table) >= Precision::Int8 && !weights[table].is_on_grid {
            let common = plan.of(table).is_low_bit().then(|| common_direction(&weights[table])).transpose()?;
            let shrunk = common.as_ref().map(|(unit, factor)| stretched(&rotation, unit, *factor).into());
            weights[table].edit(Edit::RotateInput(shrunk.unwrap_or_else(|| rotation.clone())));
            let restoring = common.map(|(unit, factor)| stretched(&rotation, &unit, factor.recip()));
            cx.calibration.sensitivity.turn_table(table, restoring.as_ref().unwrap_or(&rotation));
            turned.insert(table, restoring);
        }
    }

    let Some(graph) = methods.last_mut() else { return Ok(()) };
    let back = |matrix: &Matrix| Matrix::product(matrix.view(), rotation.view().transpose());
    let last = match head.and_then(|(norm, table)| Some((norm, turned.get(&table)?))) {
        Some((norm, restoring)) if let Op::Norm(Norm { gain, .. }) = &mut graph[norm].op => {
            let mut matrix = restoring.as_ref().unwrap_or(&rotation).clone();
            matrix.scale_columns(&std::mem::replace(gain, vec![1.0; width]));
            (norm, "unrotate", Some(back(&matrix)))
        }
        _ => (exit, "unrotate", Some(Matrix::from_fn(width, width, |row, column| rotation.row(column)[row]))),
    };
    let first = lookup.and_then(|it| turned.get(&it)).map_or(Some((*rotation).clone()), |it| it.as_ref().map(back));
    // The later one first, so that the other's number stays valid.
    for (after, name, matrix) in [last, (entry, "rotate", first)] {
        let Some(matrix) = matrix else { continue };
        let weight = weights.add(Weight::auxiliary(name, matrix));
        plan.set(weight, Precision::Fp16);
        graph.insert(graph.node(Op::Linear { weight, bias: None }, &[after], weights), |_| true);
    }
    Ok(())
}

/// The direction of a table's mean row, which can hold half of its energy, and the factor to shrink that by. The
/// projection's input grows by as much there, so the two share the excess.
fn common_direction(table: &Weight) -> Result<(Vec<f32>, f32)> {
    let mut rows = table.pick_rows((0..table.rows).step_by(table.rows.div_ceil(SAMPLED_ROWS)))?;
    rows.normalize_rows();
    let mean = rows.column_means(&vec![1.0; rows.rows()]);
    let (length, usual) = (math::dot(&mean, &mean).sqrt().max(1e-12), (table.columns as f32).sqrt().recip());
    Ok((mean.iter().map(|x| x / length).collect(), (usual / length).sqrt().min(1.0)))
}

/// `rotation`, after a stretch along `unit` by `factor`.
fn stretched(rotation: &Matrix, unit: &[f32], factor: f32) -> Matrix {
    let mut matrix = rotation.clone();
    matrix.update_rows(|_, row| math::add_scaled(row, (factor - 1.0) * math::dot(row, unit), unit));
    matrix
}

/// The chain of sums from an embedding to the last token's row.
struct Stream {
    entry: Value,
    exit: Value,
    /// The norm after that, if only an output projection reads it, and its weights.
    head: Option<(Value, WeightId)>,
    /// Each norm on the stream, with the layers that read it.
    readers: Vec<(Value, Vec<WeightId>)>,
    writers: Vec<Value>,
}

impl Stream {
    fn find(graph: &Graph, weights: &Weights) -> Option<Self> {
        let readers = graph.readers();
        let layer = |value: Value| graph[value].op.layer().filter(|&weight| weights[weight].role == WeightRole::Layer);
        let entry =
            graph.values().find(|&value| matches!(graph[value].op, Op::Embedding(_) | Op::Input(Port::Rows, _)))?;
        let exit = graph.last_token()?;
        let only_reader = |value: Value| if let [only] = readers[value.0][..] { Some(only) } else { None };
        let commutes = |&value: &Value| matches!(&graph[value].op, Op::Norm(Norm { centred: false, bias: None, gain, .. }) if gain.len() == graph[value].ty.width());
        let head =
            only_reader(exit).filter(commutes).and_then(|norm| Some((norm, graph[only_reader(norm)?].op.layer()?)));
        let mut stream = Self { entry, exit, head, readers: Vec::new(), writers: Vec::new() };
        let mut sums = BTreeSet::from([entry]);
        for value in graph.values() {
            match (&graph[value].op, &graph[value].inputs[..]) {
                (_, inputs) if !inputs.iter().any(|input| sums.contains(input)) => {}
                (Op::Add, &[_, update]) if layer(update).is_some() && readers[update.0] == [value] => {
                    stream.writers.push(update);
                    sums.insert(value);
                }
                _ if commutes(&value) => {
                    stream.readers.push((value, readers[value.0].iter().copied().map(layer).collect::<Option<_>>()?));
                }
                _ if value == exit => {}
                _ => return None,
            }
        }
        sums.contains(&graph[exit].inputs[0]).then_some(stream)
    }
}

/// An orthogonal matrix of any size with no large element: the Hartley transform, after random signs.
fn flat_rotation(size: usize) -> Matrix {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let signs: Vec<f32> = (0..size).map(|_| if random.random() { 1.0 } else { -1.0 }).collect();
    let wave = |step: usize| {
        let (sin, cos) = libm::sincos(TAU * step as f64 / size as f64);
        ((sin + cos) / (size as f64).sqrt()) as f32
    };
    let wave: Vec<f32> = (0..size).map(wave).collect();
    Matrix::from_fn(size, size, |row, column| wave[row * column % size] * signs[column])
}
