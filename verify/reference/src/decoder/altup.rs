//! Gemma 3n's alternating updates. Its states are `[streams, tokens, width]`, of which a layer computes one stream.

use candle_core::{D, Tensor};
use serde::Deserialize;

use crate::blocks::RmsNorm;
use crate::config::Result;
use crate::layers::Linear;
use crate::weights::Weights;

#[derive(Clone, Copy, Deserialize)]
pub struct Settings {
    altup_num_inputs: usize,
    altup_active_idx: usize,
    altup_correct_scale: bool,
}

/// A layer for each stream but the first, at one end of the model.
pub struct Projections(Vec<Linear>);

impl Projections {
    pub fn load(weights: &mut Weights, name: &str, settings: Settings) -> Result<Self> {
        let layer = |stream: usize| Linear::load(weights, &format!("{name}.{}", stream - 1), false);
        (1..settings.altup_num_inputs).map(layer).collect::<Result<_>>().map(Self)
    }

    /// Each of the streams that `stream` gives by number, at the magnitude of the first.
    pub fn apply(&self, stream: impl Fn(usize) -> Result<Tensor>) -> Result<Tensor> {
        let mean_square = |x: &Tensor| x.sqr()?.mean_keepdim(D::Minus1);
        let mut all = vec![stream(0)?];
        let target = mean_square(&all[0])?.sqrt()?;
        for layer in &self.0 {
            let y = layer.apply(&stream(all.len())?)?;
            all.push(y.broadcast_mul(&target)?.broadcast_div(&mean_square(&y)?.maximum(1e-5)?.sqrt()?)?);
        }
        Tensor::stack(&all, 0)
    }
}

/// Of one layer.
pub struct AltUp {
    settings: Settings,
    router_norm: RmsNorm,
    router: Linear,
    prediction: Linear,
    correction: Linear,
    output_scale: Tensor,
}

impl AltUp {
    pub fn load(weights: &mut Weights, path: &str, settings: Settings, epsilon: f32) -> Result<Self> {
        let [router, prediction, correction] = ["modality_router", "prediction_coefs", "correction_coefs"]
            .map(|name| Linear::load(weights, &format!("{path}.{name}"), false));
        Ok(Self {
            settings,
            router_norm: RmsNorm::load(weights, &format!("{path}.router_norm"), epsilon)?,
            router: router?,
            prediction: prediction?,
            correction: correction?,
            output_scale: weights.take_f32(&format!("{path}.correct_output_scale"))?,
        })
    }

    /// `compute` is the layer proper, and `own_input` what its own embedding adds, given the state that gates it.
    pub fn apply(
        &self,
        streams: &Tensor,
        compute: impl FnOnce(&Tensor) -> Result<Tensor>,
        own_input: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let ((count, tokens, width), active) = (streams.dims3()?, self.settings.altup_active_idx);
        let route = |x: &Tensor| self.router.apply(&(self.router_norm.apply(x)? / width as f64)?)?.tanh();

        let mixes = self.prediction.apply(&route(&streams.get(active)?)?)?.reshape((tokens, count, count))?;
        let mixed = mixes.matmul(&streams.transpose(0, 1)?.contiguous()?)?.transpose(0, 1)?;
        let predictions = (mixed + streams)?.contiguous()?;
        let activated = compute(&predictions.get(active)?)?;

        let shares = (self.correction.apply(&route(&activated)?)? + 1.0)?.t()?.unsqueeze(2)?;
        let innovation = (activated - predictions.get(active)?)?;
        let corrected = (predictions + shares.broadcast_mul(&innovation)?)?;

        let mut gate = corrected.get(active)?;
        if self.settings.altup_correct_scale {
            gate = gate.broadcast_mul(&self.output_scale)?;
        }
        let later = corrected.narrow(0, 1, count - 1)?.broadcast_add(&own_input(&gate)?)?;
        Tensor::cat(&[corrected.narrow(0, 0, 1)?, later], 0)?.contiguous()
    }
}
