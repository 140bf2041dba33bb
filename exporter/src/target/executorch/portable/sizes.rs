//! Sizes that vary, as integers that the method computes.

use modelcut_formats::pte::write::Slot;

use crate::ir::{Dim, Factor, Node, Op};
use crate::target::executorch::{Backend, Lowering, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    /// Keeps where to read the symbols that first show in this node's `result`.
    pub fn note_symbols(&mut self, node: &Node, result: Tensor) {
        if matches!(node.op, Op::Input(..)) || node.tensor_op().is_some_and(|op| op.defines().is_some()) {
            for (axis, dim) in node.ty.shape.iter().enumerate() {
                for symbol in dim.symbols() {
                    self.symbols.entry(symbol.clone()).or_insert((result, axis, dim.clone()));
                }
            }
        }
    }

    /// `None` if nothing shows one of its symbols.
    pub fn int(&mut self, dim: &Dim) -> Option<Slot> {
        if let Some(&known) = self.sizes.get(dim) {
            return Some(known);
        }
        let mut sum = None;
        for (factors, times) in dim.terms() {
            let mut product = (times != 1 || factors.is_empty()).then(|| self.method.int(times));
            for factor in factors {
                let factor = self.factor(factor)?;
                product =
                    Some(product.map_or(factor, |it| self.call_for_int("executorch_prim::mul.Scalar", &[it, factor])));
            }
            sum = sum.zip(product).map(|(a, b)| self.int_sum(a, b)).or(product);
        }
        let slot = sum.unwrap_or_else(|| self.method.int(0));
        Some(*self.sizes.entry(dim.clone()).or_insert(slot))
    }

    pub fn ints<'d>(&mut self, dims: impl IntoIterator<Item = &'d Dim>) -> Option<Slot> {
        let items: Vec<Slot> = dims.into_iter().map(|dim| self.int(dim)).collect::<Option<_>>()?;
        Some(self.method.int_list(&items))
    }

    fn factor(&mut self, factor: &Factor) -> Option<Slot> {
        const QUOTIENT: &str = "executorch_prim::floordiv.Scalar";
        let (name, arguments) = match factor {
            Factor::Symbol(symbol) => {
                // A dimension is a multiple of its symbol, and less than one step more.
                let (tensor, axis, dim) = self.symbols.get(symbol)?.clone();
                let size = match self.sizes.get(&dim) {
                    Some(&size) => size,
                    None => self.size(tensor, axis as i64),
                };
                self.sizes.insert(dim.clone(), size);
                if dim.step() == 1 {
                    return Some(size);
                }
                (QUOTIENT, [size, self.method.int(dim.step() as i64)])
            }
            Factor::Quotient(dividend, divisor) => (QUOTIENT, [self.int(dividend)?, self.method.int(*divisor)]),
            Factor::Min(a, b) => ("executorch_prim::sym_min.Scalar", [self.int(a)?, self.int(b)?]),
        };
        Some(self.call_for_int(name, &arguments))
    }
}
