//! What no delegate does, as calls of the CPU kernels that every stock runtime holds.

use std::ops::Range;

use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_formats::pte::write::{Element, Slot};

use crate::target::executorch::{Backend, Lowering, Tensor, broadcast, with_width};

impl<B: Backend> Lowering<'_, '_, B> {
    /// Calls a kernel that ends in an `out` argument, which it also returns.
    pub fn call(&mut self, name: &'static str, arguments: &[Slot], element: Element, shape: &[Extent]) -> Tensor {
        let out = self.method.tensor(element, shape);
        self.kernel(name, [arguments, &[out, out]].concat());
        self.outside(shape, out)
    }

    /// Calls a kernel whose first argument is `x` and whose result has the same shape.
    pub fn map(&mut self, name: &'static str, x: Tensor, rest: &[Slot], element: Element) -> Tensor {
        let (input, shape) = (self.slot(x), self.shape(x));
        self.call(name, &[&[input], rest].concat(), element, &shape)
    }

    /// Calls a kernel on the elements of two tensors, which broadcast.
    pub fn combined(&mut self, name: &'static str, a: Tensor, b: Tensor, element: Element) -> Tensor {
        let (arguments, shape) = ([a, b].map(|x| self.slot(x)), broadcast(&self.shape(a), &self.shape(b)));
        self.call(name, &arguments, element, &shape)
    }

    pub fn compared(&mut self, name: &'static str, integers: Tensor, with: i64) -> Tensor {
        let with = self.method.int(with);
        self.map(name, integers, &[with], Element::Bool)
    }

    pub fn shifted(&mut self, integers: Tensor, by: i64) -> Tensor {
        if by == 0 {
            return integers;
        }
        let by = self.method.int(by);
        self.shifted_by(integers, by)
    }

    pub fn shifted_by(&mut self, integers: Tensor, by: Slot) -> Tensor {
        let once = self.method.int(1);
        self.map("aten::add.Scalar_out", integers, &[by, once], Element::I64)
    }

    /// For each place in a row of flags, how many are set up to and including it.
    pub fn counted(&mut self, flags: Tensor) -> Tensor {
        let (flags, arguments) = (self.cast(flags, Element::I64), [self.method.int(1), self.method.none()]);
        self.map("aten::cumsum.out", flags, &arguments, Element::I64)
    }

    /// The place in a row of flags at which their count stops rising.
    pub fn last_set(&mut self, flags: Tensor) -> Tensor {
        let counted = self.counted(flags);
        let arguments = [self.slot(counted), self.method.int(1), self.method.bool(false)];
        self.call("aten::argmax.out", &arguments, Element::I64, &[Fixed(1)])
    }

    pub fn call_for_int(&mut self, name: &'static str, arguments: &[Slot]) -> Slot {
        let result = self.method.int(0);
        self.kernel(name, [arguments, &[result]].concat());
        result
    }

    pub fn size(&mut self, x: Tensor, axis: i64) -> Slot {
        let arguments = [self.slot(x), self.method.int(axis)];
        self.call_for_int("aten::sym_size.int", &arguments)
    }

    /// The one integer that `x` holds.
    pub fn item(&mut self, x: Tensor) -> Slot {
        let x = self.slot(x);
        self.call_for_int("aten::_local_scalar_dense", &[x])
    }

    pub fn int_sum(&mut self, a: Slot, b: Slot) -> Slot {
        self.call_for_int("executorch_prim::add.Scalar", &[a, b])
    }

    pub fn range(&mut self, start: Slot, end: Slot, element: Element, length: Extent) -> Tensor {
        let step = self.method.int(1);
        self.call("aten::arange.start_out", &[start, end, step], element, &[length])
    }

    pub fn cast(&mut self, x: Tensor, element: Element) -> Tensor {
        let (non_blocking, dim_order) = (self.method.bool(false), self.method.none());
        self.map("dim_order_ops::_to_dim_order_copy.out", x, &[non_blocking, dim_order], element)
    }

    /// A constant of the method. XNNPACK keeps only a pointer to what element-wise nodes read, and many
    /// runtimes free a delegate's own constants after loading, so it must get them this way, as inputs.
    pub fn floats(&mut self, values: &[f32]) -> Tensor {
        self.floats_shaped(values, &[Fixed(values.len())])
    }

    pub fn floats_shaped(&mut self, values: &[f32], shape: &[Extent]) -> Tensor {
        let blob = self.store.floats(values);
        let slot = self.method.constant(Element::F32, shape, blob);
        self.outside(shape, slot)
    }

    /// From each row of `x`, the runs of `length` elements that start at every `step`th.
    pub fn windows(&mut self, x: Tensor, length: Slot, step: usize, shape: &[Extent]) -> Tensor {
        let arguments = [self.slot(x), self.method.int(1), length, self.method.int(step as i64)];
        self.call("aten::unfold_copy.out", &arguments, Element::F32, shape)
    }

    /// The places along the second dimension of `x` that `indices` names.
    pub fn select(&mut self, x: Tensor, indices: Tensor) -> Tensor {
        let mut shape = self.shape(x);
        shape[1] = self.shape(indices)[0];
        let arguments = [self.slot(x), self.method.int(1), self.slot(indices)];
        self.call("aten::index_select.out", &arguments, Element::F32, &shape)
    }

    /// At most one extent of `shape` may be dynamic.
    pub fn rearranged(&mut self, x: Tensor, shape: &[Extent]) -> Tensor {
        let sizes: Vec<Slot> = shape.iter().map(|extent| self.method.int(extent.or_inferred())).collect();
        let arguments = [self.slot(x), self.method.int_list(&sizes)];
        self.call("aten::view_copy.out", &arguments, Element::F32, shape)
    }

    pub fn indices(&mut self, indices: impl IntoIterator<Item = i64>) -> Tensor {
        let indices = Vec::from_iter(indices);
        self.integers(&indices, &[Fixed(indices.len())])
    }

    pub fn integers(&mut self, values: &[i64], shape: &[Extent]) -> Tensor {
        let blob = self.store.program.literal(bytemuck::cast_slice(values));
        let slot = self.method.constant(Element::I64, shape, blob);
        self.outside(shape, slot)
    }

    /// The places from `start` to before `end` along the second dimension, of which there are `length`.
    pub fn span(&mut self, x: Tensor, [start, end]: [Slot; 2], element: Element, length: Extent) -> Tensor {
        let (mut shape, one) = (self.shape(x), self.method.int(1));
        shape[1] = length;
        let arguments = [self.slot(x), one, start, end, one];
        self.call("aten::slice_copy.Tensor_out", &arguments, element, &shape)
    }

    /// Of a list of integers.
    pub fn first(&mut self, x: Tensor) -> Tensor {
        let [zero, one] = [0, 1].map(|value| self.method.int(value));
        let arguments = [self.slot(x), zero, zero, one, one];
        self.call("aten::slice_copy.Tensor_out", &arguments, Element::I64, &[Fixed(1)])
    }

    pub fn columns(&mut self, x: Tensor, columns: Range<usize>) -> Tensor {
        let shape = with_width(self.shape(x), columns.len());
        let [axis, start, end, step] =
            [shape.len() - 1, columns.start, columns.end, 1].map(|it| self.method.int(it as i64));
        let arguments = [self.slot(x), axis, start, end, step];
        self.call("aten::slice_copy.Tensor_out", &arguments, Element::F32, &shape)
    }

    /// Overwrites the rows of `state` at `places`.
    pub fn put(&mut self, state: Slot, places: Tensor, rows: Tensor) {
        let (places, rows) = (self.slot(places), self.slot(rows));
        let arguments = vec![state, self.method.optional_tensor_list(&[places]), rows, self.method.bool(false), state];
        self.kernel("aten::index_put_", arguments);
    }

    /// Side by side.
    pub fn joined(&mut self, parts: &[Tensor]) -> Tensor {
        self.joined_as(Element::F32, parts)
    }

    pub fn joined_as(&mut self, element: Element, parts: &[Tensor]) -> Tensor {
        if let [only] = parts {
            return *only;
        }
        let slots: Vec<Slot> = parts.iter().map(|&part| self.slot(part)).collect();
        let mut shape = self.shape(parts[0]);
        shape.pop();
        let arguments = [self.method.tensor_list(&slots), self.method.int(shape.len() as i64)];
        let width = parts.iter().map(|&part| self.width(part)).sum();
        let is_dynamic = parts.iter().any(|&part| matches!(self.shape(part).last(), Some(UpTo(_))));
        shape.push(if is_dynamic { UpTo(width) } else { Fixed(width) });
        self.call("aten::cat.out", &arguments, element, &shape)
    }

    /// `[1, n, width]` to its last row, `[1, width]`.
    pub fn last_row(&mut self, x: Tensor) -> Tensor {
        let arguments = [self.slot(x), self.method.int(1), self.method.int(-1)];
        self.call("aten::select_copy.int_out", &arguments, Element::F32, &[Fixed(1), Fixed(self.width(x))])
    }

    /// `[1, n, width]` to the largest of each column, `[1, width]`.
    pub fn column_maxima(&mut self, x: Tensor) -> Tensor {
        let axis = self.method.int(1);
        let arguments = [self.slot(x), self.method.int_list(&[axis]), self.method.bool(false)];
        self.call("aten::amax.out", &arguments, Element::F32, &[Fixed(1), Fixed(self.width(x))])
    }

    /// Writes `rows` at `positions` of a new cache of `capacity` rows, and returns the cache up to row `end`.
    ///
    /// The result lies over the cache's own bytes. `empty` sets its length and touches nothing,
    /// so the cost of a call does not grow with what is already cached.
    pub fn append_to_cache(&mut self, rows: Tensor, positions: Tensor, end: Slot, capacity: usize) -> Tensor {
        let (width, kind) = (self.width(rows), self.kind(rows));
        let cache = self.method.state(B::element(kind), &[Fixed(capacity), Fixed(width)]);
        self.put(cache, positions, rows);

        let method = &mut self.method;
        let shape = [Fixed(1), UpTo(capacity), Fixed(width)];
        let window = method.window(B::element(kind), &shape, cache);
        let sizes = [method.int(1), end, method.int(width as i64)];
        let resize = vec![method.int_list(&sizes), method.none(), window, window];
        self.kernel("aten::empty.out", resize);
        let cached = self.outside(&shape, window);
        self.taken_as(kind, cached)
    }
}
