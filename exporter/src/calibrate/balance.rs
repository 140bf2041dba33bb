//! Evens out the channels that a layer reads.
//!
//! A loud input channel coarsens the 8-bit steps of its neighbours, and magnifies the errors of its
//! own weights. So it is turned down where it is made, and its weights are turned up to match.

use modelcut_artifacts::progress::{Progress, Unit};
use modelcut_manifests::export::WeightRole;

use crate::error::Result;
use crate::eval::{Batch, Run};
use crate::graph::{Edit, Graph, Op, Value, WeightId, Weights};
use crate::math::Matrix;

/// No channel is changed by more than this factor: a few texts may never have woken it.
const MOST: f32 = 8.0;

/// A value that only layers read, and whose channels can be scaled at no cost.
struct Site {
    readers: Vec<WeightId>,
    /// The norm or layer that takes the factors.
    maker: Value,
    /// For each channel, the maker's channel: query heads share the channels of a value head.
    channels: Vec<usize>,
}

pub fn balance_channels(
    graph: &mut Graph,
    weights: &mut Weights,
    batch: &Batch,
    progress: &dyn Progress,
) -> Result<()> {
    let readers = graph.readers();
    let sites: Vec<_> = graph.values().map(|value| Site::at(graph, weights, &readers, value)).collect();
    let needed = sites.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let task = progress.start("Measuring channels", Some(needed as u64), Unit::Steps);

    let mut run = Run::new(graph, batch, None);
    let mut changes = Vec::new();
    for (value, site) in graph.values().zip(sites).take(needed) {
        run.step(graph, weights, value)?;
        if let Some(site) = site {
            changes.push((site.factors(&run[value], weights)?, site));
        }
        task.advance(1);
    }
    changes.iter().for_each(|(factors, site)| site.apply(factors, graph, weights));
    Ok(())
}

impl Site {
    fn at(graph: &Graph, weights: &Weights, readers: &[Vec<Value>], value: Value) -> Option<Self> {
        let layer = |value: Value| match graph[value].op {
            Op::Linear { weight, .. } if weights[weight].role == WeightRole::Layer => Some(weight),
            _ => None,
        };
        let own_layer = |input: Value| layer(input).filter(|_| readers[input.0] == [value]).map(|_| input);
        let node = &graph[value];
        let same = (0..node.width).collect();
        let (maker, channels) = match &node.op {
            Op::Norm(norm) if norm.gain.len() == node.width => (value, same),
            Op::Multiply => (own_layer(node.inputs[1])?, same),
            Op::Attention(attention) => {
                let (size, shared) = (node.width / attention.heads, node.width / attention.key_heads);
                (
                    own_layer(node.inputs[2])?,
                    (0..node.width).map(|channel| channel / shared * size + channel % size).collect(),
                )
            }
            _ => return None,
        };
        let readers: Vec<_> = readers[value.0].iter().copied().map(layer).collect::<Option<_>>()?;
        (!readers.is_empty()).then_some(Self { readers, maker, channels })
    }

    /// For each of the maker's channels, what it is to be divided by.
    fn factors(&self, x: &Matrix, weights: &Weights) -> Result<Vec<f32>> {
        let loudness = self.gathered(&relative_energy(x));
        let mut size = vec![0.0; x.columns()];
        for &reader in &self.readers {
            crate::math::add_scaled(&mut size, 1.0, &relative_energy(&weights[reader].read_all()?));
        }
        // The output's error goes as the energy of the inputs times that of the weights,
        // and the product is least when each channel has the same share of both.
        let (a, b) = (0.5 / 2.0, 0.5 / 2.0);
        let factor =
            |(loudness, size): (&f32, f32)| (libm::powf(*loudness, a) / libm::powf(size, b)).clamp(1.0 / MOST, MOST);
        Ok(loudness.iter().zip(self.gathered(&size)).map(factor).collect())
    }

    /// Sums over the channels that share one of the maker's, as a multiple of the mean.
    fn gathered(&self, energies: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; self.channels.iter().max().map_or(0, |last| last + 1)];
        self.channels.iter().zip(energies).for_each(|(&channel, energy)| sums[channel] += energy);
        let mean = sums.iter().sum::<f32>() / sums.len() as f32;
        sums.iter().map(|sum| (sum / mean).max(1e-6)).collect()
    }

    fn apply(&self, factors: &[f32], graph: &mut Graph, weights: &mut Weights) {
        for &reader in &self.readers {
            weights[reader].edit(Edit::ScaleColumns(self.channels.iter().map(|&channel| factors[channel]).collect()));
        }
        let divide =
            |values: &mut Vec<f32>| values.iter_mut().zip(factors).for_each(|(value, factor)| *value /= factor);
        match &mut graph[self.maker].op {
            Op::Norm(norm) => [&mut norm.gain].into_iter().chain(&mut norm.bias).for_each(divide),
            Op::Linear { weight, bias } => {
                weights[*weight].edit(Edit::ScaleRows(factors.iter().map(|factor| factor.recip()).collect()));
                bias.iter_mut().for_each(divide);
            }
            _ => {}
        }
    }
}

/// Each column's mean square, with every row scaled to one length: rows are rounded each by itself.
fn relative_energy(matrix: &Matrix) -> Vec<f32> {
    let mut unit = matrix.clone();
    unit.normalize_rows();
    unit.column_means(&vec![1.0; unit.rows()], |x| x * x)
}
