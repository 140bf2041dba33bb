//! The steps of an export, in order. Whatever can be refused is refused before the long work.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_io::progress::Progress;
use modelcut_manifests::Backend;
use modelcut_manifests::export::{CalibrationRecord, ExportOptions, ExportRecord, Interface};
use modelcut_manifests::manifest::is_calibrated;

use crate::calibrate::{self, Inputs};
use crate::error::{Error, Result};
use crate::import::hf::checkpoint::Checkpoint;
use crate::import::hf::{self, tokenizer_match};
use crate::ir::Graph;
use crate::output::Output;
use crate::passes;
use crate::quant::{Plan, Quantized};
use crate::target::{executorch, gguf};

pub struct Export<'a> {
    checkpoint: Checkpoint,
    options: &'a ExportOptions,
    quantized: Quantized,
    /// `None` if nothing is calibrated.
    inputs: Option<Inputs>,
    /// `None` for a `.pte`.
    gguf: Option<gguf::Conversion>,
}

impl<'a> Export<'a> {
    pub fn prepare(folder: &Path, options: &'a ExportOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        let (with_graph, family) = (hf::find(&checkpoint.model_type), gguf::Family::find(&checkpoint.model_type));
        let family = family.filter(|_| options.backend == Backend::Gguf);
        let build = match options.backend {
            Backend::Gguf => family.and_then(|family| family.without_graph.or(with_graph)),
            Backend::Xnnpack | Backend::Vulkan => with_graph,
        };
        let model = hf::build(build.ok_or_else(|| not_for(options.backend, &checkpoint))?, &checkpoint, options)?;
        tokenizer_match::check(&checkpoint, &model)?;
        let plan = Plan::new(&model.weights, options, folder)?;
        let mut quantized = Quantized { model, plan, rounded: BTreeMap::new() };
        let gguf = family.map(|family| family.admit(&checkpoint, &mut quantized, options)).transpose()?;

        let is_calibrated = is_calibrated(options) && quantized.plan.has_four_bits() && quantized.model.has_graph();
        let inputs = is_calibrated.then(|| Inputs::choose(&checkpoint, &quantized.model, options)).transpose()?;
        executorch::admit(&mut quantized, options, folder)?;
        Ok(Self { checkpoint, options, quantized, inputs, gguf })
    }

    pub fn write(mut self, out: &Path, progress: &dyn Progress) -> Result<ExportRecord> {
        let output = Output::create(out, self.quantized.plan.bytes(&self.quantized.model.weights))?;
        let projector = self.gguf.as_ref().and_then(|gguf| gguf.projector_path(out));
        let projector = projector.as_deref().map(|path| Output::create(path, 0)).transpose()?;

        self.tame_outliers()?;
        let calibrate = |inputs| calibrate::calibrate(&mut self.quantized, inputs, progress);
        let calibration = self.inputs.take().map(calibrate).transpose()?;
        match &self.gguf {
            Some(gguf) => {
                gguf.write(&self.checkpoint, &self.quantized, self.options, (&output, projector.as_ref()), progress)?
            }
            None => {
                // Only now: calibration needs every token in every layer.
                self.quantized.model.methods.iter_mut().for_each(Graph::narrow_to_last_token);
                executorch::write(&self.quantized, self.options, &output.file, out, progress)?;
            }
        }
        projector.into_iter().chain([output]).try_for_each(Output::keep)?;
        Ok(self.record(calibration))
    }

    pub fn record(self, calibration: Option<CalibrationRecord>) -> ExportRecord {
        let Quantized { model, plan, .. } = self.quantized;
        ExportRecord {
            weights: plan.shares(&model.weights),
            architecture: self.checkpoint.model_type,
            interface: model.interface,
            layers: self.options.layers.clone(),
            mixed: None,
            calibration,
            on_cpu: self.options.on_cpu.clone(),
        }
    }

    /// Rewrites the model into an equal one that rounds better. It takes no inputs.
    fn tame_outliers(&mut self) -> Result<()> {
        let Quantized { model, plan, .. } = &mut self.quantized;
        // In a GGUF file only a decoder's norms can take up the factors, and only four bits gain by them.
        let is_decoder = matches!(model.interface, Interface::TextGeneration { .. });
        if self.gguf.is_some() && !(is_decoder && plan.has_four_bits()) {
            return Ok(());
        }
        let rounds_inputs = self.options.backend == Backend::Xnnpack;
        for graph in &mut model.methods {
            passes::equalize_columns(graph, &mut model.weights, plan, rounds_inputs)?;
            if rounds_inputs {
                passes::isolate_outlier_neurons(graph, &mut model.weights, plan)?;
            }
        }
        Ok(())
    }
}

/// Names the backends that do take this kind of model, or else the kinds that this backend takes.
fn not_for(backend: Backend, Checkpoint { config, model_type, folder, .. }: &Checkpoint) -> Error {
    let others = match (hf::find(model_type), gguf::Family::find(model_type)) {
        (Some(_), _) => "xnnpack or vulkan",
        (None, Some(_)) => "gguf",
        (None, None) => {
            let known: Vec<&str> =
                if backend == Backend::Gguf { gguf::names().collect() } else { hf::names().collect() };
            return config.unsupported("model_type", &format!("one of {}", known.join(", ")));
        }
    };
    let cause = format!("`{model_type}` is not exported for {backend}");
    Error::new(&folder.join("config.json"), cause, format!("choose the {others} backend"))
}
