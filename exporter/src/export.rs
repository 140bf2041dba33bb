//! The steps of an export, in order. Whatever can be refused is refused before the long work.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_io::progress::{Progress, Task, Unit};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, ExportRecord, Interface, SourceFiles};

use crate::calibrate::{Calibration, Shared};
use crate::error::Result;
use crate::import::import;
use crate::ir::{Graph, Op};
use crate::output::Output;
use crate::passes::Kind::{Calibrate, Narrow, Rewrite};
use crate::passes::{self, Context};
use crate::quant::{Plan, Quantized};
use crate::store::Store;
use crate::target::{self, Writer};

/// What any export may hold: the program, the tokenizer and some blocks of rows.
pub const STREAMING_BYTES: u64 = 100_000_000;

/// A model that has been imported, planned, and admitted by its target.
pub struct Export<'a> {
    options: &'a ExportOptions,
    quantized: Quantized,
    calibration: Calibration,
    writer: Box<dyn Writer>,
    store: Option<&'a dyn Store>,
}

impl<'a> Export<'a> {
    /// Of the matrices it reads only a few rows each, or all of one that is stored twice.
    pub fn prepare(source: impl Into<SourceFiles>, options: &'a ExportOptions) -> Result<Self> {
        let model = import(&source.into(), options)?;
        let mut writer = target::choose(&model, options)?;
        let mut quantized = Quantized { plan: Plan::new(&model, options)?, model, rounded: BTreeMap::new() };
        writer.admit(&mut quantized, options)?;
        quantized.find_grids()?;
        let calibration = Calibration::choose(&mut quantized, options, writer.rounds_activations())?;
        require_label(
            &quantized,
            options,
            "the backend has no kernel for the others at that precision",
            "choose a wider precision",
        )?;
        Ok(Self { options, calibration, quantized, writer, store: None })
    }

    /// Takes from `store` what other exports of this checkpoint have calibrated, and leaves its own there.
    /// The file is the same either way.
    pub fn sharing(self, store: &'a dyn Store) -> Self {
        Self { store: Some(store), ..self }
    }

    /// About the most bytes that it will hold at once. Only calibration needs many.
    pub fn memory(&self) -> u64 {
        STREAMING_BYTES + self.calibration.memory(&self.quantized)
    }

    pub fn interface(&self) -> &Interface {
        &self.quantized.model.interface
    }

    /// Runs the passes, and writes the file if one is named. It appears whole or not at all.
    pub fn compile(mut self, out: Option<&Path>, progress: &dyn Progress) -> Result<Self> {
        let parts =
            Vec::from_iter(out.iter().flat_map(|out| self.interface().parts(self.options.backend.format(), out)));
        let bytes = self.quantized.plan.bytes(&self.quantized.model.weights);
        let files = out.map(|path| (path, bytes)).into_iter().chain(parts.iter().map(|(_, path)| (&**path, 0)));
        let outputs = files.map(|(path, bytes)| Output::create(path, bytes)).collect::<Result<Vec<_>>>()?;
        self.run(&[Rewrite, Calibrate, Narrow], progress)?;
        require_label(
            &self.quantized,
            self.options,
            "the others would cost the floor on the samples",
            "choose fp16, or lower the variant's `floors`",
        )?;
        self.write(outputs, progress).map(|()| self)
    }

    /// The exact model, in the form in which it would be rounded.
    pub(crate) fn rewritten(mut self, progress: &dyn Progress) -> Result<Quantized> {
        self.run(&[Rewrite], progress).map(|()| self.quantized)
    }

    /// Writes the file, and gives the model that is in it, with an answer for every token.
    pub(crate) fn tried(mut self, out: &Path, progress: &dyn Progress) -> Result<Quantized> {
        let output = Output::create(out, self.quantized.plan.bytes(&self.quantized.model.weights))?;
        self.run(&[Rewrite, Calibrate], progress)?;
        let methods = self.quantized.model.methods.clone();
        self.run(&[Narrow], progress)?;
        self.write(vec![output], progress)?;
        self.quantized.model.methods = methods;
        Ok(self.quantized)
    }

    pub(crate) fn slow_forms(&self) -> &'static [Precision] {
        self.writer.slow_forms()
    }

    pub(crate) fn rounds_activations(&self) -> bool {
        self.writer.rounds_activations()
    }

    fn run(&mut self, kinds: &[passes::Kind], progress: &dyn Progress) -> Result<()> {
        let Self { quantized, calibration, writer, options, store } = self;
        let shared = Shared { store: *store, options };
        let (stores_graph, rounds_activations) = (options.backend.format().holds_graph(), writer.rounds_activations());
        passes::run(Context { quantized, calibration, shared, progress, stores_graph, rounds_activations }, kinds)
    }

    fn write(&mut self, outputs: Vec<Output>, progress: &dyn Progress) -> Result<()> {
        let Self { quantized, writer, options, .. } = self;
        if !outputs.is_empty() {
            let task =
                progress.start("Writing weights", Some(quantized.plan.bytes(&quantized.model.weights)), Unit::Bytes);
            match quantized.model.interface.contract().roles {
                [] => writer.write(quantized, options, &outputs, &*task)?,
                roles => write_apart(&**writer, quantized, options, roles.iter().copied().zip(&outputs), &*task)?,
            }
        }
        outputs.into_iter().rev().try_for_each(Output::keep)
    }

    /// Each method as text, with the precision of each matrix.
    pub fn print_graph(&self) -> String {
        let Quantized { model, plan, rounded } = &self.quantized;
        let note = |op: &Op| match *op {
            Op::Conv { weight, .. } if rounded.contains_key(&weight) => format!(", static {}", plan.of(weight)),
            Op::Linear { weight, .. } | Op::Conv { weight, .. } | Op::Embedding(weight) => {
                let grid = if model.weights[weight].is_on_grid { " on its own grid" } else { "" };
                format!(", {}{grid}", plan.of(weight))
            }
            _ => String::new(),
        };
        let methods = Vec::from_iter(model.methods.iter().map(|graph| graph.print(note)));
        if model.has_graph() {
            methods.join("\n")
        } else {
            "no methods: only its runtime has a graph for it\n".to_owned()
        }
    }

    pub fn record(self) -> ExportRecord {
        let on_cpu = self.writer.layers_on_cpu(&self.quantized, self.options);
        let Quantized { model, plan, .. } = self.quantized;
        ExportRecord {
            weights: plan.census(&model.weights).shares(),
            architecture: model.source.architecture.clone(),
            interface: model.interface,
            layers: self.options.layers.clone(),
            in_float: plan.in_float().map(|id| model.weights[id].name.clone()).collect(),
            mixed: None,
            tuning: None,
            calibration: self.calibration.record,
            on_cpu: self.options.on_cpu.clone(),
            layers_on_cpu: on_cpu.into_iter().map(|id| model.weights[id].name.clone()).collect(),
        }
    }
}

/// Writes each of these methods as the `forward` of a file of its own, which gets only the weights that it uses.
fn write_apart<'a>(
    writer: &dyn Writer,
    quantized: &mut Quantized,
    options: &ExportOptions,
    files: impl Iterator<Item = (&'a str, &'a Output<'a>)>,
    task: &dyn Task,
) -> Result<()> {
    let (name, methods) = ("forward", std::mem::take(&mut quantized.model.methods));
    for (role, file) in files {
        let own = methods.iter().filter(|graph| graph.name == role);
        quantized.model.methods = own.map(|graph| Graph { name, ..graph.clone() }).collect();
        let schemes = &mut quantized.plan.schemes;
        schemes.remove(name);
        schemes.remove(role).map(|scheme| schemes.insert(name, scheme));
        let on_cpu = options.on_cpu.iter().filter(|it| *it == role).map(|_| name.to_owned()).collect();
        writer.write(quantized, &ExportOptions { on_cpu, ..options.clone() }, std::slice::from_ref(file), task)?;
    }
    quantized.model.methods = methods;
    Ok(())
}

/// A file of which the export itself would leave most in floats cannot bear its label.
fn require_label(
    Quantized { model, plan, .. }: &Quantized,
    options: &ExportOptions,
    why: &str,
    hint: &str,
) -> Result<()> {
    match plan.census(&model.weights).judge(options.precision, true) {
        Err(share) if plan.in_float().next().is_some() => Err(model.source.error(format!("{share}: {why}"), hint)),
        _ => Ok(()),
    }
}
