//! TFLite's operators on tensors, with the shapes that they give. One that would change nothing is left out.

use std::collections::BTreeMap;
use std::ops::Range;

use modelcut_formats::litert::write::{Element, Operator, Signature, Tensor};

use super::store::Store;
use crate::ir::WeightId;
use crate::quant::Quantized;

/// A signature in the making.
pub struct Tensors<'a> {
    pub signature: Signature,
    pub quantized: &'a Quantized,
    store: &'a mut Store,
    matrices: BTreeMap<WeightId, Tensor>,
    literals: BTreeMap<(Vec<u8>, Vec<usize>, bool), Tensor>,
    /// What each result of a reshape came from.
    reshaped: BTreeMap<Tensor, Tensor>,
}

impl<'a> Tensors<'a> {
    pub fn new(quantized: &'a Quantized, store: &'a mut Store) -> Self {
        let (signature, matrices, literals, reshaped) = Default::default();
        Self { signature, quantized, store, matrices, literals, reshaped }
    }

    pub fn finish(self, key: &str) {
        self.store.model.add(key, self.signature);
    }

    pub fn shape(&self, x: Tensor) -> Vec<usize> {
        self.signature.shape(x)
    }

    pub fn ints(&mut self, values: &[usize]) -> Tensor {
        let values = Vec::from_iter(values.iter().map(|&value| value as i32));
        self.literal(bytemuck::cast_slice(&values), Element::I32, &[values.len()])
    }

    pub fn matrix(&mut self, id: WeightId) -> Tensor {
        let Self { matrices, store, quantized, signature, .. } = self;
        *matrices.entry(id).or_insert_with(|| store.declare(id, quantized, signature))
    }

    pub fn look_up(&mut self, ids: Tensor, table: WeightId) -> Tensor {
        let (tokens, matrix) = (self.shape(ids)[1], self.matrix(table));
        let (ids, stored) = (self.reshape(ids, &[tokens]), self.shape(matrix)[1]);
        let rows = self.signature.apply(Operator::EmbeddingLookup, &[ids, matrix], Element::F32, &[tokens, stored]);
        let rows = self.reshape(rows, &[1, tokens, stored]);
        self.slice(rows, 2, 0..self.quantized.model.weights[table].columns)
    }

    pub fn linear(&mut self, mut x: Tensor, weight: WeightId, bias: Option<&[f32]>) -> Tensor {
        let (matrix, width) = (self.matrix(weight), self.shape(x)[2]);
        let stored = self.shape(matrix)[1];
        if stored > width {
            let paddings = [0, 0, 0, 0, 0, (stored - width) as i32];
            let paddings = self.literal(bytemuck::cast_slice(&paddings), Element::I32, &[3, 2]);
            x = self.resized(Operator::Pad, &[x, paddings], 2, stored);
        }
        self.connect(x, matrix, bias)
    }

    /// From a column to a matrix, with a `factor` and an `offset` for each of its columns.
    pub fn spread(&mut self, column: Tensor, factors: &[f32], offsets: &[f32]) -> Tensor {
        let factors = self.literal(bytemuck::cast_slice(factors), Element::F32, &[factors.len(), 1]);
        self.connect(column, factors, Some(offsets))
    }

    /// Element by element. The first of the `inputs` has the result's shape.
    pub fn each(&mut self, operator: Operator, inputs: &[Tensor]) -> Tensor {
        self.signature.apply(operator, inputs, Element::F32, &self.shape(inputs[0]))
    }

    /// The same, with a number for each column, or one for all.
    pub fn with(&mut self, operator: Operator, x: Tensor, values: &[f32]) -> Tensor {
        let values = self.floats(values);
        self.each(operator, &[x, values])
    }

    pub fn scale(&mut self, x: Tensor, factors: &[f32]) -> Tensor {
        if factors.iter().all(|&factor| factor == 1.0) { x } else { self.with(Operator::Mul, x, factors) }
    }

    pub fn cast(&mut self, x: Tensor, element: Element) -> Tensor {
        self.signature.apply(Operator::Cast, &[x], element, &self.shape(x))
    }

    /// Of each row.
    pub fn mean(&mut self, x: Tensor) -> Tensor {
        let last = self.shape(x).len() - 1;
        let axes = self.ints(&[last]);
        self.resized(Operator::Mean, &[x, axes], last, 1)
    }

    /// With the transpose of `b`.
    pub fn matmul(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.resized(Operator::BatchMatmul, &[a, b], 3, self.shape(b)[2])
    }

    pub fn reshape(&mut self, x: Tensor, shape: &[usize]) -> Tensor {
        let source = self.reshaped.get(&x).copied().unwrap_or(x);
        if let Some(fitting) = [source, x].into_iter().find(|&it| self.shape(it) == shape) {
            return fitting;
        }
        let sizes = self.ints(shape);
        let result = self.signature.apply(Operator::Reshape, &[source, sizes], self.signature.element(x), shape);
        self.reshaped.insert(result, source);
        result
    }

    /// `[1, tokens, heads, size]`
    pub fn in_heads(&mut self, x: Tensor, size: usize) -> Tensor {
        let shape = self.shape(x);
        self.reshape(x, &[1, shape[1], shape[2] / size, size])
    }

    pub fn transpose(&mut self, x: Tensor, order: [usize; 4]) -> Tensor {
        let (given, shape) = (self.shape(x), order.map(|axis| self.shape(x)[axis]));
        if order.iter().filter(|&&axis| given[axis] > 1).is_sorted() {
            return self.reshape(x, &shape);
        }
        let order = self.ints(&order);
        self.signature.apply(Operator::Transpose, &[x, order], Element::F32, &shape)
    }

    pub fn slice(&mut self, x: Tensor, axis: usize, range: Range<usize>) -> Tensor {
        let mut sizes = self.shape(x);
        if std::mem::replace(&mut sizes[axis], range.len()) == range.len() {
            return x;
        }
        let starts = Vec::from_iter((0..sizes.len()).map(|it| if it == axis { range.start } else { 0 }));
        let inputs = [x, self.ints(&starts), self.ints(&sizes)];
        self.resized(Operator::Slice, &inputs, axis, range.len())
    }

    pub fn concatenate(&mut self, parts: &[Tensor], axis: usize) -> Tensor {
        let size = parts.iter().map(|&part| self.shape(part)[axis]).sum();
        if let [only] = parts { *only } else { self.resized(Operator::Concatenation { axis }, parts, axis, size) }
    }

    fn connect(&mut self, x: Tensor, matrix: Tensor, bias: Option<&[f32]>) -> Tensor {
        let inputs = Vec::from_iter([x, matrix].into_iter().chain(bias.map(|bias| self.floats(bias))));
        self.resized(Operator::FullyConnected, &inputs, self.shape(x).len() - 1, self.shape(matrix)[0])
    }

    /// The result is like the first of the `inputs`, but for its `size` along one `axis`.
    fn resized(&mut self, operator: Operator, inputs: &[Tensor], axis: usize, size: usize) -> Tensor {
        let mut shape = self.shape(inputs[0]);
        shape[axis] = size;
        self.signature.apply(operator, inputs, self.signature.element(inputs[0]), &shape)
    }

    fn floats(&mut self, values: &[f32]) -> Tensor {
        self.literal(bytemuck::cast_slice(values), Element::F32, &[values.len()])
    }

    fn literal(&mut self, bytes: &[u8], element: Element, shape: &[usize]) -> Tensor {
        let Self { literals, store, signature, .. } = self;
        let declare = || signature.declare("", element, shape, Some(store.model.literal(bytes)), None);
        *literals.entry((bytes.to_vec(), shape.to_vec(), element == Element::F32)).or_insert_with(declare)
    }
}
