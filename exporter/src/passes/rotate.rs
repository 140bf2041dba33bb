//! Rotates a decoder's residual stream, which spreads its few loud channels over all the others.
//!
//! An RMS norm without a gain commutes with a rotation, so the rotation folds into the layers that
//! read and write the stream. Only its two ends need a matrix of their own, which leaves the word
//! table unrotated, and so still equal to a tied output projection.

use std::collections::BTreeSet;
use std::f64::consts::TAU;
use std::sync::Arc;

use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::Context;
use crate::error::Result;
use crate::ir::{Edit, Graph, Model, Norm, Op, Port, Value, Weight, WeightId, Weights};
use crate::math::Matrix;
use crate::quant::Quantized;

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
            *bias = rotation.iter_rows().map(|row| crate::math::dot(row, bias)).collect();
        }
    }

    let inverse = Matrix::from_fn(width, width, |row, column| rotation.row(column)[row]);
    // The later one first, so that the other's number stays valid.
    for (after, name, matrix) in [(stream.exit, "unrotate", inverse), (stream.entry, "rotate", (*rotation).clone())] {
        let weight = weights.add(Weight::auxiliary(name, matrix));
        plan.set(weight, Precision::Fp16);
        graph.insert(graph.node(Op::Linear { weight, bias: None }, &[after], weights), |_| true);
    }
    Ok(())
}

/// The chain of sums from an embedding to the last token's row.
struct Stream {
    entry: Value,
    exit: Value,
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
        let mut stream = Self { entry, exit, readers: Vec::new(), writers: Vec::new() };
        let mut sums = BTreeSet::from([entry]);
        for value in graph.values() {
            match (&graph[value].op, &graph[value].inputs[..]) {
                (_, inputs) if !inputs.iter().any(|input| sums.contains(input)) => {}
                (Op::Add, &[_, update]) if layer(update).is_some() && readers[update.0] == [value] => {
                    stream.writers.push(update);
                    sums.insert(value);
                }
                (Op::Norm(Norm { centred: false, bias: None, gain, .. }), _)
                    if gain.len() == graph[value].ty.width() =>
                {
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
