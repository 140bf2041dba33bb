//! What the exporter asks of a target.

use modelcut_io::progress::Task;
use modelcut_manifests::Precision;
use modelcut_manifests::export::ExportOptions;

use crate::error::Result;
use crate::ir::{Model, WeightId};
use crate::output::Output;
use crate::quant::Quantized;

pub trait Writer {
    /// Whether it rounds the inputs of int8 layers.
    fn rounds_activations(&self) -> bool {
        false
    }

    /// Those for which its kernel is slower than their bytes would suggest.
    fn slow_forms(&self) -> &'static [Precision] {
        &[]
    }

    /// Whether it takes this kind of model at all.
    fn takes(&self, model: &Model) -> bool {
        model.has_graph()
    }

    /// The operator for whose lack it does not, if that is why.
    fn lacks(&self, _: &Model) -> Option<&'static str> {
        None
    }

    /// Makes every check that needs no matrices. It may change the plan, or make the model's calls shorter.
    fn admit(&mut self, quantized: &mut Quantized, options: &ExportOptions) -> Result<()>;

    /// Into the file, and its projector if it has one. `task` counts the bytes of weights.
    fn write(&self, quantized: &Quantized, options: &ExportOptions, files: &[Output], task: &dyn Task) -> Result<()>;

    /// Those that a target for the GPU has no room for.
    fn layers_on_cpu(&self, _: &Quantized, _: &ExportOptions) -> Vec<WeightId> {
        Vec::new()
    }
}
