//! Gives each matrix its place in a model, once for all its signatures, and streams it there.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use half::f16;
use modelcut_formats::litert::metadata::Metadata;
use modelcut_formats::litert::write::{Buffer, Contents, Element, LitertFile, Model, Operator, Scales};
use modelcut_formats::litert::write::{Signature, Tensor};
use modelcut_io::AtPath;
use modelcut_io::progress::Task;
use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use modelcut_text::Tokenizer;

use crate::error::Result;
use crate::ir::WeightId;
use crate::output::Output;
use crate::quant::{self, Encoded, Int4, Quantized, int8};

/// One model of the file.
pub struct Store {
    model_type: &'static str,
    pub model: Model,
    placed: BTreeMap<WeightId, Placed>,
}

#[derive(Clone, Copy)]
struct Placed {
    data: Buffer,
    /// For a matrix in groups. The scales of whole rows are part of the graph.
    scales: Option<Buffer>,
    int4: Option<Int4>,
}

impl Store {
    pub fn new(model_type: &'static str) -> Self {
        Self { model_type, model: Model::default(), placed: BTreeMap::new() }
    }

    /// A matrix as an operator takes it, with any padding.
    pub fn declare(&mut self, id: WeightId, Quantized { model, plan, .. }: &Quantized, to: &mut Signature) -> Tensor {
        let (weight, precision) = (&model.weights[id], plan.of(id));
        let Placed { data, scales, int4 } = *self.placed.entry(id).or_insert_with(|| {
            let (data, scales) = quant::encoded_bytes(weight.rows, weight.columns, precision);
            let int4 = Int4::of(precision, weight.columns);
            // The GPU takes no blocks of which a row has only one.
            let scales = int4.filter(|form| form.groups > 1).map(|_| self.model.reserve(scales));
            Placed { data: self.model.reserve(data), scales, int4 }
        });
        let blocks = scales.zip(int4).map(|(scales, form)| {
            Scales::Blocks(to.declare("", Element::F16, &[weight.rows, form.groups], Some(scales), None), form.group)
        });
        let (element, scales) = match precision {
            Precision::Fp32 => (Element::F32, None),
            Precision::Fp16 => (Element::F16, None),
            Precision::Int8 => (Element::I8, Some(Scales::Rows)),
            _ => (Element::I4, blocks.or(Some(Scales::Rows))),
        };
        let name = format!("{}{}", if weight.role == WeightRole::Auxiliary { "auxiliary/" } else { "" }, weight.name);
        let shape = [weight.rows, quant::stored_columns(weight.columns, precision)];
        let matrix = to.declare(&name, element, &shape, Some(data), scales);
        if element == Element::F16 { to.apply(Operator::Dequantize, &[matrix], Element::F32, &shape) } else { matrix }
    }
}

/// Writes the whole file.
pub fn write(
    stores: Vec<Store>,
    quantized: &Quantized,
    (metadata, tokenizer): (&Metadata, &Tokenizer),
    &Output { ref file, path, .. }: &Output,
    task: &dyn Task,
) -> Result<()> {
    let (models, placed): (_, Vec<_>) = stores.into_iter().map(|it| ((it.model_type, it.model), it.placed)).unzip();
    // The GPU copies a cache in rows of a multiple of 16 floats, and goes on with errors where it cannot.
    let is_for_cpu = quantized.model.decoder.iter().flat_map(|it| &it.blocks).any(|it| it.heads.size % 16 != 0);
    let contents = Contents { metadata, tokenizer: tokenizer.library(), is_for_cpu, models };
    let mut file = LitertFile::create(contents, file).at(path)?;
    let ids = BTreeSet::from_iter(placed.iter().flat_map(BTreeMap::keys).copied());
    quant::stream(quantized, ids, |id, encoded| {
        task.advance((encoded.data.len() + encoded.scales.len()) as u64);
        let mut places = placed.iter().enumerate().filter_map(|(model, placed)| Some((model, *placed.get(&id)?)));
        places.try_for_each(|(model, placed)| append(&mut file, model, placed, encoded)).at(path)
    })?;
    file.finish().at(path)
}

fn append(file: &mut LitertFile, model: usize, placed: Placed, encoded: &Encoded) -> io::Result<()> {
    let Placed { data, scales, int4: Some(form) } = placed else {
        file.append_scales(model, placed.data, int8::scales(encoded));
        return file.append(model, placed.data, &encoded.data);
    };
    match scales {
        Some(buffer) => {
            // An fp16 holds each of these bf16 exactly, down to steps of 1e-5. The runtime refuses one of zero.
            let narrowed = |scale| f16::from_f32(scale).clamp(f16::MIN_POSITIVE_SUBNORMAL, f16::MAX);
            file.append(
                model,
                buffer,
                bytemuck::cast_slice(&Vec::from_iter(form.scales(&encoded.scales).map(narrowed))),
            )?;
        }
        None => file.append_scales(model, data, form.scales(&encoded.scales)),
    }
    // From levels that are raised by 8 to two's complement.
    file.append(model, data, &Vec::from_iter(encoded.data.iter().map(|levels| levels ^ 0x88)))
}
