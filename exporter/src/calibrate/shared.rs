//! Does each long step of calibration once for all the exports that would do it alike.
//!
//! A step is known by the model as it finds it, and not by the options that led there. So targets share a step
//! just when their passes have left them the same graph, and a pass that is added later needs no thought here.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use modelcut_io::{AtPath, Digest, Hasher};
use modelcut_manifests::export::ExportOptions;

use super::machine::cpu;
use super::packed::Packed;
use crate::error::{Error, OUR_FAULT, Result};
use crate::ir::{Model, Norm, Op, WeightId};
use crate::quant::{Encoded, Quantized};
use crate::store::{Product, Store};

#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub store: Option<&'a dyn Store>,
    pub options: &'a ExportOptions,
}

/// The rounded weights, and each node's gain and bias.
type Rounding = (BTreeMap<WeightId, Encoded>, Vec<(Vec<f32>, Vec<f32>)>);

impl Shared<'_> {
    /// What `make` gives, which may depend on the model and on `inputs`, and on nothing else of the plan.
    pub fn exact<T: Packed>(
        self,
        product: Product,
        model: &Model,
        inputs: Digest,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(store) = self.store else { return make() };
        once(store, product, self.key(product, model, digest(model), inputs), make)
    }

    /// Has `step` round some weights and set gains and biases, or takes those from where it did so before.
    pub fn rounding<T: Packed>(
        self,
        product: Product,
        quantized: &mut Quantized,
        inputs: Digest,
        step: impl FnOnce(&mut Quantized) -> Result<T>,
    ) -> Result<T> {
        let Some(store) = self.store else { return step(quantized) };
        let key = self.key(product, &quantized.model, state(quantized), inputs);
        let (rounding, (result, reached)) = once(store, product, key, || {
            let (methods, result) = (quantized.model.methods.clone(), step(quantized)?);
            let (reached, rounding) = (state(quantized), take(quantized));
            // So that the export which did the work goes on from what was kept, as the others will.
            quantized.model.methods = methods;
            Ok((rounding, (result, reached)))
        })?;
        restore(quantized, rounding);
        let changed =
            || quantized.model.source.error(format!("making its {product} changed more than is kept"), OUR_FAULT);
        (state(quantized) == reached).then_some(result).ok_or_else(changed)
    }

    fn key(self, product: Product, model: &Model, state: Digest, inputs: Digest) -> Digest {
        let ExportOptions { backend, on_cpu, max_tokens, onnx, .. } = self.options;
        // A digest leaves out a general graph's large constants, which follow from its import and its target.
        let constants = model.is_general().then_some((backend, on_cpu, onnx));
        Digest::of(format!("{:?}", (product, cpu(), state, inputs, max_tokens, constants)))
    }
}

fn once<T: Packed>(store: &dyn Store, product: Product, key: Digest, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let (mut make, mut made) = (Some(make), None);
    let kept = store.file(product, key, &mut |path| {
        made = make.take().map(|make| make());
        made.iter().try_for_each(|made| write(made.as_ref().map_err(Clone::clone)?, path))
    });
    let read = || Some(Ok(T::unpack(&mut BufReader::new(File::open(kept?).ok()?)).ok()?));
    let lost = || Err(Error::of(format!("the store asked twice for the {product}"), OUR_FAULT));
    made.or_else(read).or_else(|| make.map(|make| make())).unwrap_or_else(lost)
}

fn write(value: &impl Packed, path: &Path) -> Result<()> {
    let mut file = BufWriter::new(File::create(path).at(path)?);
    value.pack(&mut file).and_then(|()| file.flush()).at(path)
}

fn take(Quantized { model, rounded, .. }: &mut Quantized) -> Rounding {
    let vectors = model.methods.iter().flat_map(|graph| &graph.nodes).map(|node| match &node.op {
        Op::Linear { bias, .. } => (Vec::new(), bias.clone().unwrap_or_default()),
        Op::Norm(Norm { gain, bias, .. }) => (gain.clone(), bias.clone().unwrap_or_default()),
        _ => Default::default(),
    });
    (std::mem::take(rounded), vectors.collect())
}

fn restore(Quantized { model, rounded, .. }: &mut Quantized, (weights, vectors): Rounding) {
    *rounded = weights;
    for (node, (gain, bias)) in model.methods.iter_mut().flat_map(|graph| &mut graph.nodes).zip(vectors) {
        let kept = Some(bias).filter(|bias| !bias.is_empty());
        match &mut node.op {
            Op::Linear { bias, .. } => *bias = kept,
            Op::Norm(norm) => (norm.gain, norm.bias) = (gain, kept),
            _ => {}
        }
    }
}

/// Of the methods' nodes, and of how each weight is read. A prefill chunk changes no result, and is left out.
fn digest(Model { methods, weights, .. }: &Model) -> Digest {
    let mut hasher = Hasher::default();
    methods.iter().for_each(|graph| hasher.update(format!("{:?}", graph.nodes)));
    weights.describe(&mut hasher);
    hasher.finish()
}

/// With the plan, and what has been rounded so far.
fn state(Quantized { model, plan, rounded }: &Quantized) -> Digest {
    let plan = Vec::from_iter(model.weights.iter().map(|(id, weight)| (plan.of(id), weight.is_on_grid)));
    let rounded = Vec::from_iter(rounded.iter().map(|(id, it)| (id, Digest::of(&it.data), Digest::of(&it.scales))));
    Digest::of(format!("{:?}", (digest(model), plan, rounded)))
}
