//! Small files of one layer each, by which a runtime's kernels are timed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use modelcut_io::progress::Silent;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, WeightRole};

use crate::error::Result;
use crate::ir::{DType, Derived, Dim, Graph, Model, Op, Port, Storage, Weight, Weights};
use crate::output::Output;
use crate::quant::{Plan, Quantized};
use crate::target;

const WIDTH: usize = 1024;
/// More than a cache holds, since a reply's tokens each read the whole model from memory.
const MOST_ROWS: usize = 24_576;
const FEWEST_ROWS: usize = 256;
const TOKENS: usize = 32;

/// Each has a `forward` that takes floats in either of [`Self::SHAPES`].
pub struct Probes {
    pub files: BTreeMap<Precision, PathBuf>,
    weights: usize,
}

/// For each form, the milliseconds that a weight takes for each of many tokens, and for a single one.
pub struct KernelTimes(pub(super) BTreeMap<Precision, [f64; 2]>);

impl Probes {
    pub const SHAPES: [[usize; 3]; 2] = [[1, TOKENS, WIDTH], [1, 1, WIDTH]];

    /// None is larger than `model`.
    pub(super) fn write(model: &Model, options: &ExportOptions, forms: &[Precision], folder: &Path) -> Result<Self> {
        let count: u64 = model.weights.iter().map(|(_, weight)| weight.count()).sum();
        let rows = (count as usize / WIDTH).clamp(FEWEST_ROWS, MOST_ROWS);
        let write = |&form: &Precision| {
            let (model, options) = (one_layer(model, rows), ExportOptions::new(options.backend, form));
            let (writer, path) = (target::choose(&model, &options)?, folder.join(form.name()));
            let quantized = Quantized { plan: Plan::new(&model, &options)?, model, rounded: BTreeMap::new() };
            let file = Output::create(&path, 0)?;
            writer.write(&quantized, &options, std::slice::from_ref(&file), &Silent)?;
            file.keep().map(|()| (form, path.clone()))
        };
        Ok(Self { files: forms.iter().map(write).collect::<Result<_>>()?, weights: rows * WIDTH })
    }

    /// From how long each file took for each shape.
    pub fn times(&self, taken: impl IntoIterator<Item = [Duration; 2]>) -> KernelTimes {
        let each = |taken: Duration, tokens: usize| 1e3 * taken.as_secs_f64() / (tokens * self.weights) as f64;
        KernelTimes(
            self.files
                .keys()
                .zip(taken)
                .map(|(&form, [many, one])| (form, [each(many, TOKENS), each(one, 1)]))
                .collect(),
        )
    }
}

fn one_layer(like: &Model, rows: usize) -> Model {
    let (mut weights, mut graph) = (Weights::default(), Graph { name: "forward", ..Graph::default() });
    let weight = weights.add(Weight::new("probe", WeightRole::Layer, Storage::Derived(Arc::new(Ramps)), [rows, WIDTH]));
    let input = Op::Input(Port::Rows, DType::F32.of([1.into(), Dim::symbol("tokens", 1, TOKENS), WIDTH.into()]));
    let mut last = None;
    for op in [input, Op::Linear { weight, bias: None }, Op::Output] {
        last = Some(graph.push(graph.node(op, last.as_slice(), &weights)));
    }
    let (source, interface) = (like.source.clone(), like.interface.clone());
    Model {
        source,
        interface,
        start_token: None,
        stop_tokens: Vec::new(),
        decoder: None,
        weights,
        methods: vec![graph],
    }
}

/// A kernel's time does not depend on its weights.
struct Ramps;

impl Derived for Ramps {
    fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        Ok((rows.start * WIDTH..rows.end * WIDTH).map(|at| f32::from(at as u8) / 256.0).collect())
    }
}
