//! What happens to a model between its import and its file, in order.

mod channels_last;
mod context;
mod equalize;
mod last_token;
mod outlier_neurons;
mod rotate;

pub use self::channels_last::channels_last;
pub use self::context::Context;
pub use self::last_token::narrowed;
use crate::error::Result;

type Pass = fn(&mut Context) -> Result<()>;

/// Each does nothing where the model, its precision or its target has no use for it.
const PASSES: [(&str, Pass); 8] = [
    ("sample-text", |cx| cx.calibration.gather_text(&cx.quantized.model, cx.shared, cx.progress)),
    ("equalize-columns", equalize::run),
    ("isolate-outlier-neurons", outlier_neurons::run),
    ("calibrate-on-samples", |cx| cx.calibration.run_samples(cx.quantized, cx.progress)),
    ("calibrate-tower", |cx| cx.calibration.round_tower(cx.quantized, cx.shared, cx.progress)),
    ("rotate-residual-stream", rotate::run),
    ("calibrate-layers", |cx| cx.calibration.fit_layers(cx.quantized, cx.shared, cx.progress)),
    // Only now: calibration needs every token in every layer.
    ("narrow-to-last-token", last_token::run),
];

pub fn run(mut cx: Context) -> Result<()> {
    PASSES.iter().try_for_each(|(name, pass)| pass(&mut cx).and_then(|()| cx.quantized.model.verify(name)))
}
