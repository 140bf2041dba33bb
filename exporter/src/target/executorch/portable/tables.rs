//! Rows of a table, at each precision.

use modelcut_formats::pte::write::Extent::{Fixed, UpTo};
use modelcut_formats::pte::write::{Blob, Element};
use modelcut_manifests::Precision;

use crate::quant::Int4;
use crate::target::executorch::{Backend, Lowering, Placed, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    /// Makes the method fail unless each of `indices` is below `rows`, by looking them up in a column of floats.
    pub fn require_within(&mut self, indices: Tensor, column: Blob, rows: usize) {
        self.rows_of(column, Element::F32, [rows, 1], indices);
    }

    pub fn look_up(&mut self, table: Placed, ids: Tensor) -> Tensor {
        let found = self.look_up_unwidened(table, ids);
        if table.precision == Precision::Fp16 { self.cast(found, Element::F32) } else { found }
    }

    /// The rows of an fp16 table stay in fp16.
    pub fn look_up_unwidened(&mut self, table: Placed, ids: Tensor) -> Tensor {
        if let Some(form) = Int4::of(table.precision, table.columns) {
            return self.look_up_nibbles(table, form, ids);
        }
        match table.precision {
            Precision::Fp32 => self.rows_of(table.data, Element::F32, [table.rows, table.columns], ids),
            Precision::Fp16 => self.rows_of(table.data, Element::F16, [table.rows, table.columns], ids),
            _ => self.look_up_bytes(table, ids),
        }
    }

    fn look_up_bytes(&mut self, table: Placed, ids: Tensor) -> Tensor {
        // Its kernel aborts the process at an id outside the table, where that for floats fails the call.
        self.require_within(ids, table.scales, table.rows);
        let shape = [self.shape(ids), vec![Fixed(table.columns)]].concat();
        let (ids, method) = (self.slot(ids), &mut self.method);
        let rows = method.constant(Element::I8, &[Fixed(table.rows), Fixed(table.columns)], table.data);
        let scales = method.constant(Element::F32, &[Fixed(table.rows)], table.scales);
        let arguments = [rows, scales, method.none(), method.int(-128), method.int(127), ids];
        self.call("quantized_decomposed::embedding_byte.out", &arguments, Element::F32, &shape)
    }

    /// The runtime's own kernel wants the halves of a byte swapped, and scales of another type, so a table that is
    /// also the output projection would be stored twice. Here each byte is looked up in turn, as a pair of levels.
    fn look_up_nibbles(&mut self, table: Placed, form: Int4, ids: Tensor) -> Tensor {
        let bytes = self.rows_of(table.data, Element::U8, [table.rows, form.columns() / 2], ids);
        // A reader of the file knows the scales by their coming next.
        let element = if form.is_by_row { Element::F32 } else { Element::Bf16 };
        let scales = self.rows_of(table.scales, element, [table.rows, form.groups], ids);
        let scales = if form.is_by_row { scales } else { self.cast(scales, Element::F32) };
        let pairs = Vec::from_iter((0..=u8::MAX).flat_map(|byte| [byte & 15, byte >> 4]).map(|it| f32::from(it) - 8.0));
        let (bytes, pairs) = (self.cast(bytes, Element::I64), self.store.floats(&pairs));
        let levels = self.rows_of(pairs, Element::F32, [256, 2], bytes);

        let groups = UpTo(self.shape(scales).iter().map(|extent| extent.bound()).product());
        let (levels, scales) =
            (self.rearranged(levels, &[groups, Fixed(form.group)]), self.rearranged(scales, &[groups, Fixed(1)]));
        let values = self.combined("aten::mul.out", levels, scales, Element::F32);
        let shape = [self.shape(ids), vec![Fixed(form.columns())]].concat();
        let mut sizes = Vec::from_iter((0..shape.len() - 1).map(|axis| self.size(ids, axis as i64)));
        sizes.push(self.method.int(form.columns() as i64));
        let arguments = [self.slot(values), self.method.int_list(&sizes)];
        let rows = self.call("aten::view_copy.out", &arguments, Element::F32, &shape);
        if form.columns() > table.columns { self.columns(rows, 0..table.columns) } else { rows }
    }

    fn rows_of(&mut self, table: Blob, element: Element, size @ [_, columns]: [usize; 2], ids: Tensor) -> Tensor {
        let shape = [self.shape(ids), vec![Fixed(columns)]].concat();
        let (ids, method) = (self.slot(ids), &mut self.method);
        // The last three arguments concern training only.
        let arguments = [
            method.constant(element, &size.map(Fixed), table),
            ids,
            method.int(-1),
            method.bool(false),
            method.bool(false),
        ];
        self.call("aten::embedding.out", &arguments, element, &shape)
    }
}
