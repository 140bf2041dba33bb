//! Builds a graph again, with some of its nodes replaced.

use std::cell::RefCell;

use super::{Builder, Built, Expr};
use crate::ir::{Graph, Value, Weights};

pub struct Rewriter<'a> {
    pub old: &'a Graph,
    pub builder: &'a Builder,
    pub readers: Vec<Vec<Value>>,
    new: RefCell<Vec<Option<Expr<'a>>>>,
}

impl Graph {
    /// Copies each node for which `rule` gives nothing else.
    pub fn rewritten(
        &self,
        weights: &mut Weights,
        mut rule: impl for<'a> FnMut(&Rewriter<'a>, Value) -> Option<Expr<'a>>,
    ) -> Built<Self> {
        self.rebuilt(weights, |builder| {
            let rewriter =
                Rewriter { old: self, builder, readers: self.readers(), new: vec![None; self.nodes.len()].into() };
            for value in self.values().filter(|value| rewriter.new.borrow()[value.0].is_none()) {
                builder.name(&self[value].name);
                rewriter.set(value, rule(&rewriter, value).unwrap_or_else(|| rewriter.copy(value)));
            }
        })
    }

    /// The same method, with the nodes that `build` gives it.
    pub fn rebuilt(&self, weights: &mut Weights, build: impl FnOnce(&Builder)) -> Built<Self> {
        let builder = Builder::with(Self { nodes: Vec::new(), ..*self }, std::mem::take(weights));
        build(&builder);
        *weights = std::mem::take(&mut builder.weights());
        builder.finish()
    }
}

impl<'a> Rewriter<'a> {
    /// What an earlier value has become.
    pub fn get(&self, old: Value) -> Expr<'a> {
        self.builder.attempt(|| self.new.borrow()[old.0].ok_or_else(|| "a value is read before it is computed".into()))
    }

    /// Replaces a later value too, which the rule then does not see.
    pub fn set(&self, old: Value, new: Expr<'a>) {
        self.new.borrow_mut()[old.0] = Some(new);
    }

    pub fn input(&self, of: Value, index: usize) -> Expr<'a> {
        self.get(self.old[of].inputs[index])
    }

    fn copy(&self, old: Value) -> Expr<'a> {
        let node = &self.old[old];
        self.builder.apply(node.op.clone(), &Vec::from_iter(node.inputs.iter().map(|&input| self.get(input))))
    }
}
