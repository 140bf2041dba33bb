//! The container: a header, then sections at offsets that are fixed before any weight is read.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::unix::fs::FileExt;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::Message;

use super::model::Model;
use super::signature::Buffer;
use crate::litert::container::{MAGIC, SECTION_ALIGNMENT, TABLES_START, data_type, item};
use crate::litert::metadata::Metadata;
use crate::tables::litertlm as table;

/// Major, minor and patch, and a word of padding.
const VERSION: [u32; 4] = [1, 7, 0, 0];

pub struct Contents<'a, Tokenizer> {
    pub metadata: &'a Metadata,
    /// As in `tokenizer.json`.
    pub tokenizer: &'a Tokenizer,
    /// If so, the runtime refuses to load it for the GPU.
    pub is_for_cpu: bool,
    /// Each with its type.
    pub models: Vec<(&'static str, Model)>,
}

/// A file that is laid out and waits for the bytes of its reserved buffers, in any order.
pub struct LitertFile<'a> {
    file: &'a File,
    models: Vec<Placed>,
}

struct Placed {
    model: Model,
    start: u64,
    /// Where its buffers start, counted from there.
    base: u64,
    filled: Vec<u64>,
}

impl<'a> LitertFile<'a> {
    pub fn create(contents: Contents<impl serde::Serialize>, file: &'a File) -> io::Result<Self> {
        // The header is far shorter than the room before the first section.
        let (mut sections, mut end) = (Vec::new(), TABLES_START);
        let mut place = |data_type: u8, length: u64, items: &[(&str, &str)]| {
            let begin_offset = end.next_multiple_of(SECTION_ALIGNMENT);
            end = begin_offset + length;
            let items = Some(items.iter().map(text_item).collect());
            sections.push(table::Section { items, begin_offset, end_offset: end, data_type });
            begin_offset
        };
        let (metadata, tokenizer) = (contents.metadata.encode_to_vec(), compressed(contents.tokenizer)?);
        for (data_type, bytes) in [(data_type::METADATA, metadata), (data_type::TOKENIZER, tokenizer)] {
            file.write_all_at(&bytes, place(data_type, bytes.len() as u64, &[]))?;
        }
        let mut this = Self { file, models: Vec::new() };
        for (index, (model_type, mut model)) in contents.models.into_iter().enumerate() {
            let (base, literals) = (model.base(), std::mem::take(&mut model.literals));
            // In fp16, which a GPU would take by default, a trained model's sums of squares overflow.
            let mut items = vec![(item::MODEL_TYPE, model_type), (item::ACTIVATIONS, "fp32")];
            items.extend(contents.is_for_cpu.then_some((item::BACKENDS, "cpu")));
            let start = place(data_type::MODEL, base + model.buffer_bytes(), &items);
            this.models.push(Placed { filled: vec![0; model.places.len()], model, start, base });
            literals.iter().try_for_each(|(bytes, &buffer)| this.append(index, buffer, bytes))?;
        }
        file.set_len(end)?;
        file.write_all_at(&header(sections), 0).map(|()| this)
    }

    /// To a buffer of the `model` with that number.
    pub fn append(&mut self, model: usize, buffer: Buffer, bytes: &[u8]) -> io::Result<()> {
        let Placed { model, start, base, filled } = &mut self.models[model];
        let offset = *start + *base + model.places[buffer.0].0 + filled[buffer.0];
        filled[buffer.0] += bytes.len() as u64;
        self.file.write_all_at(bytes, offset)
    }

    /// Those of the next rows of the matrix in `buffer`.
    pub fn append_scales(&mut self, model: usize, buffer: Buffer, scales: impl IntoIterator<Item = f32>) {
        self.models[model].model.row_scales.entry(buffer).or_default().extend(scales);
    }

    /// Writes the graphs, which hold those scales.
    pub fn finish(self) -> io::Result<()> {
        self.models.iter().try_for_each(|Placed { model, start, base, filled }| {
            let tables = model.flatbuffer(*base);
            if tables.len() as u64 > *base || model.places.iter().map(|it| &it.1).ne(filled) {
                return Err(io::Error::other("a part is not as long as the space reserved for it"));
            }
            self.file.write_all_at(&tables, *start)
        })
    }
}

fn text_item(&(key, value): &(&str, &str)) -> table::Item {
    let text = table::Text { value: Some(value.to_owned()) };
    table::Item { key: Some(key.to_owned()), value: Some(table::ItemValue::StringValue(Box::new(text))) }
}

fn compressed(tokenizer: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut json = BufWriter::new(ZlibEncoder::new(Vec::new(), Compression::new(4)));
    serde_json::to_writer(&mut json, tokenizer)?;
    let encoder = json.into_inner()?;
    Ok([&encoder.total_in().to_le_bytes()[..], &encoder.finish()?].concat())
}

fn header(sections: Vec<table::Section>) -> Vec<u8> {
    let header = table::Header {
        system_metadata: Some(Box::new(table::Entries { entries: Some(vec![text_item(&("converter", "modelcut"))]) })),
        section_metadata: Some(Box::new(table::Sections { objects: Some(sections) })),
    };
    let mut builder = planus::Builder::new();
    let tables = builder.finish(&header, None);
    let end = TABLES_START + tables.len() as u64;
    [MAGIC, VERSION.map(u32::to_le_bytes).as_flattened(), &end.to_le_bytes(), tables].concat()
}
