//! A TFLite model. Its buffers follow its FlatBuffer, which could hold no more than 2 GiB.

use std::collections::BTreeMap;

use planus::{Builder, Offset, WriteAsOffset};

use super::signature::{Buffer, Declared, Scales, Signature, Tensor};
use crate::flatbuffer;
use crate::tables::tflite as table;

/// Of a buffer, for the widest vectors.
const ALIGNMENT: u64 = 64;

#[derive(Default)]
pub struct Model {
    signatures: Vec<(String, Signature)>,
    /// Of each buffer: its start, counted from the first one's, and its length.
    pub(super) places: Vec<(u64, u64)>,
    pub(super) literals: BTreeMap<Vec<u8>, Buffer>,
    /// For the buffers whose tensors have [`Scales::Rows`]. Until they are given, they count as zeros.
    pub(super) row_scales: BTreeMap<Buffer, Vec<f32>>,
}

/// What is written once, though every signature refers to it.
#[derive(Default)]
struct Shared {
    codes: Vec<i32>,
    shapes: BTreeMap<Vec<usize>, Offset<[i32]>>,
    zeros: BTreeMap<usize, Offset<[i64]>>,
    by_rows: BTreeMap<Buffer, Offset<table::Quantization>>,
}

impl Model {
    /// Reserves a buffer whose bytes will be streamed.
    pub fn reserve(&mut self, length: u64) -> Buffer {
        self.places.push((self.buffer_bytes(), length));
        Buffer(self.places.len() - 1)
    }

    /// A small buffer whose bytes are at hand. Equal bytes are stored once.
    pub fn literal(&mut self, bytes: &[u8]) -> Buffer {
        let buffer = self.literals.get(bytes).copied().unwrap_or_else(|| self.reserve(bytes.len() as u64));
        *self.literals.entry(bytes.to_vec()).or_insert(buffer)
    }

    pub fn add(&mut self, key: &str, signature: Signature) {
        self.signatures.push((key.to_owned(), signature));
    }

    /// Kernels may read a little past the end of each.
    pub(super) fn buffer_bytes(&self) -> u64 {
        self.places.last().map_or(0, |(start, length)| (start + length + 16).next_multiple_of(ALIGNMENT))
    }

    /// Where the first buffer starts. The FlatBuffer is equally long for any offsets but zero, and for any scales.
    pub(super) fn base(&self) -> u64 {
        (self.flatbuffer(1).len() as u64).next_multiple_of(ALIGNMENT)
    }

    pub(super) fn flatbuffer(&self, base: u64) -> Vec<u8> {
        let (mut builder, mut shared) = (Builder::new(), Shared::default());
        let (mut subgraphs, mut signatures) = (Vec::new(), Vec::new());
        for (index, (key, signature)) in self.signatures.iter().enumerate() {
            let needed = signature.needed();
            let numbers = Vec::from_iter(
                needed
                    .iter()
                    .scan(0, |count, &is_needed| Some(std::mem::replace(count, *count + i32::from(is_needed)))),
            );
            let number = |tensor: &Tensor| numbers[tensor.0];
            let tensors = signature.tensors.iter().zip(&needed).filter(|it| *it.1);
            let tensors = Vec::from_iter(tensors.map(|(it, _)| self.tensor(it, number, &mut builder, &mut shared)));
            let operators = signature.nodes.iter().filter(|node| needed[node.output.0]).map(|node| {
                let (code, options) = (node.operator.code(), node.operator.options());
                let known = shared.codes.iter().position(|&known| known == code);
                shared.codes.extend(known.is_none().then_some(code));
                table::Operator {
                    opcode_index: known.unwrap_or(shared.codes.len() - 1) as u32,
                    inputs: Some(node.inputs.iter().map(number).collect()),
                    outputs: Some(vec![number(&node.output)]),
                    builtin_options_type: options.as_ref().map_or(0, |it| it.0),
                    builtin_options: options.map(|it| Box::new(it.1)),
                    ..Default::default()
                }
            });
            let (operators, ends) = (Vec::from_iter(operators), [&signature.inputs, &signature.outputs]);
            let [inputs, outputs] = ends.map(|ends| Vec::from_iter(ends.iter().map(|(_, tensor)| number(tensor))));
            subgraphs.push(table::Subgraph::create(&mut builder, tensors, inputs, outputs, operators, key));

            let bind = |(name, tensor): &(String, Tensor)| table::Binding {
                name: Some(name.clone()),
                tensor_index: number(tensor) as u32,
            };
            let [inputs, outputs] = ends.map(|ends| Some(ends.iter().map(bind).collect()));
            let (signature_key, subgraph_index) = (Some(key.clone()), index as u32);
            signatures.push(table::Signature { inputs, outputs, signature_key, subgraph_index, deprecated_tag: None });
        }

        let codes = Vec::from_iter(shared.codes.iter().map(|&builtin_code| table::OperatorCode {
            deprecated_builtin_code: builtin_code.min(i8::MAX.into()) as i8,
            builtin_code,
            ..Default::default()
        }));
        // Buffer 0 means "none".
        let buffers = self.places.iter().map(|&(start, size)| table::Buffer { data: None, offset: base + start, size });
        let buffers = Vec::from_iter([table::Buffer::default()].into_iter().chain(buffers));
        let root = table::Model::create(&mut builder, 3, codes, subgraphs, "modelcut", buffers, (), (), signatures);
        flatbuffer::finish(builder, root, b"TFL3", &[])
    }

    fn tensor(
        &self,
        Declared { name, element, shape, buffer, scales }: &Declared,
        number: impl Fn(&Tensor) -> i32,
        builder: &mut Builder,
        Shared { shapes, zeros, by_rows, .. }: &mut Shared,
    ) -> Offset<table::Tensor> {
        let quantization = scales.zip(*buffer).map(|(scales, buffer)| match scales {
            Scales::Rows => *by_rows.entry(buffer).or_insert_with(|| {
                let (rows, mut scales) = (shape[0], self.row_scales.get(&buffer).cloned().unwrap_or_default());
                scales.resize(rows, 0.0);
                // The runtime wants a zero point for each scale.
                let zeros = *zeros.entry(rows).or_insert_with(|| builder.create_vector(vec![0i64; rows]));
                table::Quantization::create(builder, (), (), scales, zeros, (), 0)
            }),
            Scales::Blocks(scales, size) => {
                let blocks = table::Blocks { scales: number(&scales), zero_points: -1, block_size: size as i32 };
                let details = Some(table::Details::BlockwiseQuantization(Box::new(blocks)));
                WriteAsOffset::prepare(&table::Quantization { details, ..Default::default() }, builder)
            }
        });
        let sizes = || Vec::from_iter(shape.iter().map(|&size| size as i32));
        let shape = *shapes.entry(shape.clone()).or_insert_with(|| builder.create_vector(sizes()));
        let (name, buffer) = (Some(name).filter(|it| !it.is_empty()), buffer.map_or(0, |it| it.0 as u32 + 1));
        table::Tensor::create(builder, shape, *element as i8, buffer, name, quantization, false, (), (), false)
    }
}
