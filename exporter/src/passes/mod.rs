//! What happens to a model between its import and its file, in order.

mod channels_last;
mod context;
mod equalize;
mod last_token;
mod outlier_neurons;
mod rotate;

use self::Kind::{Calibrate, Narrow, Rewrite};
pub use self::channels_last::channels_last;
pub use self::context::Context;
pub use self::last_token::narrowed;
use crate::error::Result;

type Pass = fn(&mut Context) -> Result<()>;

/// Tuning looks at a model without some of these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Gives an equal model, which rounds better.
    Rewrite,
    Calibrate,
    /// Leaves out work that only calibration needs.
    Narrow,
}

/// Each does nothing where the model, its precision or its target has no use for it.
const PASSES: [(&str, Kind, Pass); 10] = [
    ("sample-text", Calibrate, |cx| cx.calibration.gather_text(&cx.quantized.model, cx.shared, cx.progress)),
    ("equalize-columns", Rewrite, equalize::run),
    ("isolate-outlier-neurons", Rewrite, outlier_neurons::run),
    ("calibrate-on-samples", Calibrate, |cx| cx.calibration.run_samples(cx.quantized, cx.progress)),
    ("calibrate-tower", Calibrate, |cx| cx.calibration.round_tower(cx.quantized, cx.shared, cx.progress)),
    ("trace-errors", Calibrate, |cx| {
        cx.calibration.trace(cx.quantized, || rotate::foreseen(&cx.quantized.model), (cx.shared, cx.progress))
    }),
    ("balance-columns", Calibrate, |cx| cx.calibration.balance(cx.quantized)),
    ("rotate-residual-stream", Rewrite, rotate::run),
    ("calibrate-layers", Calibrate, |cx| cx.calibration.fit_layers(cx.quantized, cx.shared, cx.progress)),
    ("narrow-to-last-token", Narrow, last_token::run),
];

pub fn run(mut cx: Context, kinds: &[Kind]) -> Result<()> {
    let mut passes = PASSES.iter().filter(|(_, kind, _)| kinds.contains(kind));
    passes.try_for_each(|(name, _, pass)| pass(&mut cx).and_then(|()| cx.quantized.model.verify(name)))
}
