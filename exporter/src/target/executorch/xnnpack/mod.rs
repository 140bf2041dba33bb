//! The CPU, through XNNPACK. A tensor has the shape of its value.

mod attention;
mod bytes;
mod halves;
mod nodes;
mod ops;
mod prepare;
mod spatial;
mod tensor;
mod values;

use std::collections::BTreeSet;

use modelcut_formats::pte::write::Method;
use modelcut_io::progress::Task;
use modelcut_manifests::export::ExportOptions;

pub use self::prepare::prepare;
use self::values::Xnnpack;
use super::{Backend, Lowering, Shards, Store, lower_rest};
use crate::error::Result;
use crate::ir::{Graph, Value};
use crate::output::Output;
use crate::quant::Quantized;
use crate::target::Writer;

pub struct XnnpackWriter;

impl Writer for XnnpackWriter {
    fn rounds_activations(&self) -> bool {
        true
    }

    fn admit(&mut self, quantized: &mut Quantized, _: &ExportOptions) -> Result<()> {
        prepare(quantized, |_| true)?;
        let mut store = Store::new(quantized);
        quantized.model.methods.iter().try_for_each(|graph| method(graph, BTreeSet::new(), &mut store).map(drop))
    }

    fn write(&self, quantized: &Quantized, _: &ExportOptions, files: &[Output], task: &dyn Task) -> Result<()> {
        let mut store = Store::new(quantized);
        let methods = lower(&quantized.model.methods, &mut store)?;
        store.write(methods, &files[0], task)
    }
}

pub fn lower<'a>(graphs: impl IntoIterator<Item = &'a Graph>, store: &mut Store) -> Result<Vec<Method>> {
    graphs.into_iter().map(|graph| method(graph, halves::halves(graph, store.quantized)?, store)).collect()
}

fn method(graph: &Graph, halves: BTreeSet<Value>, store: &mut Store) -> Result<Method> {
    let method = super::lower(graph, &mut Xnnpack::new(graph, halves), store);
    method.map_err(|cause| store.quantized.model.source.error(cause, "choose another backend"))
}

/// Ends a method that another backend has begun, with these `results`.
pub(super) fn take_over(begun: Lowering<impl Backend>, results: Vec<Shards>) -> std::result::Result<Method, String> {
    let mut xnnpack = Xnnpack::new(begun.graph, BTreeSet::new());
    lower_rest(begun.hand_over(&mut xnnpack), results)
}
