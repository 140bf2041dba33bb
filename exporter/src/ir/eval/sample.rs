//! The arguments of one call of a graph of tensor operations, and the sizes that follow from them.

use std::collections::BTreeMap;

use crate::ir::{Array, Graph, Symbol, TensorType};

#[derive(Clone)]
pub struct Sample {
    /// Integers too, as every value of a run is.
    pub arguments: Vec<Array<f32>>,
    pub sizes: Sizes,
}

#[derive(Clone, Default)]
pub struct Sizes(BTreeMap<Symbol, usize>);

impl Sample {
    /// The error says which argument the graph does not take.
    pub fn new(graph: &Graph, arguments: Vec<Array<f32>>) -> Result<Self, String> {
        let mut sizes = Sizes::default();
        for ((_, ty), Array { shape, .. }) in graph.arguments().zip(&arguments) {
            sizes.learn(ty, shape);
            if sizes.shape(ty) != *shape {
                return Err(format!("it has a tensor of the shape {shape:?}, where the graph takes {ty}"));
            }
        }
        Ok(Self { arguments, sizes })
    }
}

impl Sizes {
    pub fn of(&self, symbol: &Symbol) -> usize {
        self.0.get(symbol).copied().unwrap_or(symbol.min)
    }

    pub fn shape(&self, ty: &TensorType) -> Vec<usize> {
        ty.shape.iter().map(|dim| dim.at(&|symbol| self.of(symbol))).collect()
    }

    /// Of the symbols that first appear in a value of this type and shape. Such a size is linear in its symbol.
    pub fn learn(&mut self, ty: &TensorType, shape: &[usize]) {
        for (dim, size) in ty.shape.iter().zip(shape) {
            for symbol in dim.symbols() {
                let steps = || size.saturating_sub(dim.at(&|_| symbol.min)) / dim.step();
                self.0.entry(symbol.clone()).or_insert_with(|| (symbol.min + steps()).min(symbol.max));
            }
        }
    }
}
