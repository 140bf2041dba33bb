//! Silero as its own package calls it: a short window at a time, each call taking the state that the last one gave.

use modelcut_media::SAMPLE_RATE;
use modelcut_reference::OnnxGraph;

use crate::prelude::*;
use crate::tasks::network::{Network, first, floats};

/// New samples in a window. Before them stand the last [`CONTEXT`] of the window before.
pub const HOP: usize = 512;
pub const CONTEXT: usize = 64;
pub const STATE: [usize; 3] = [2, 1, 128];

type Outputs = Result<Output<Vec<Vec<f32>>>, Failure>;

pub fn with_file(session: &mut Session, samples: &[f32]) -> Result<Output<Vec<f32>>, Failure> {
    listen(samples, |window, state| session.evaluate("", vec![("input", window), ("state", floats(&STATE, state))]))
}

/// Some of Silero's graphs take the state in two halves.
pub fn with_graph(graph: &mut OnnxGraph, samples: &[f32]) -> Result<Output<Vec<f32>>, Failure> {
    listen(samples, |window, state| {
        let (h, c) = state.split_at(STATE[2]);
        let [h, c] = [h, c].map(|half| floats(&[1, 1, STATE[2]], half));
        let rate = Tensor::I64 { shape: Vec::new(), data: vec![SAMPLE_RATE as i64] };
        graph.evaluate("", vec![("input", window), ("state", floats(&STATE, state)), ("h", h), ("c", c), ("sr", rate)])
    })
}

/// The probability of speech in each window. The last is padded with silence.
fn listen(samples: &[f32], mut step: impl FnMut(Tensor, &[f32]) -> Outputs) -> Result<Output<Vec<f32>>, Failure> {
    let mut padded = [&[0.0; CONTEXT], samples].concat();
    padded.resize(CONTEXT + samples.len().next_multiple_of(HOP), 0.0);
    let (mut state, mut total) = (vec![0.0; STATE.iter().product()], Output::<Vec<f32>>::default());
    for window in padded.windows(CONTEXT + HOP).step_by(HOP) {
        let outputs = step(floats(&[1, window.len()], window), &state)?;
        let next = Output { values: vec![outputs.values.get(1..).unwrap_or_default().concat()], ..Output::default() };
        total.values.extend(first(outputs, 1, &mut total.elapsed)?);
        state = first(next, state.len(), &mut total.elapsed)?;
    }
    Ok(total)
}
