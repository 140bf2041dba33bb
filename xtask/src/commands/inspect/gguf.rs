//! What `inspect` says of a GGUF file beyond its outline: its metadata and its tensors.

use std::collections::BTreeMap;

use modelcut_formats::gguf::{Entry, Header, Tensor, name_pattern};
use modelcut_report::Section;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::terminal::{Table, bytes};

/// Enough of a text, such as a chat template, to recognise it by.
const MAX_TEXT_CHARS: usize = 60;

#[derive(Serialize, JsonSchema)]
pub struct Contents<'a> {
    /// In the file's order.
    #[schemars(with = "BTreeMap<String, Entry>")]
    metadata: Map<String, Value>,
    tensors: Vec<Placed<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Placed<'a> {
    name: &'a str,
    /// The length of a row comes first.
    dims: &'a [u64],
    r#type: String,
    /// From the start of the file.
    offset: u64,
    /// Null if its type is unknown.
    bytes: Option<u64>,
}

impl<'a> Contents<'a> {
    pub fn of(header: &'a Header) -> Self {
        let place = |tensor: &'a Tensor| Placed {
            name: &tensor.name,
            dims: &tensor.dims,
            r#type: tensor.dtype.to_string(),
            offset: header.data_start.saturating_add(tensor.offset),
            bytes: tensor.bytes(),
        };
        let metadata = header.metadata.iter().map(|(key, entry)| (key.clone(), json!(entry)));
        Self { metadata: metadata.collect(), tensors: header.tensors.iter().map(place).collect() }
    }
}

pub fn sections(header: &Header) -> Vec<Section> {
    let mut metadata = Table::new(["key", "value"]);
    header.metadata.iter().for_each(|(key, entry)| metadata.row([key.clone(), show(entry)]));

    // A model repeats one block, so its tensors are listed once for all the blocks in which they are alike.
    let mut alike = BTreeMap::<_, (usize, u64)>::new();
    for tensor in &header.tensors {
        let (count, size) = alike.entry((name_pattern(&tensor.name, "*"), &tensor.dims, tensor.dtype)).or_default();
        (*count, *size) = (*count + 1, size.saturating_add(tensor.least_bytes()));
    }
    let mut tensors = Table::new(["name", "count", "dimensions", "type", "size"]).right([1, 4]);
    for ((name, dims, dtype), (count, size)) in alike {
        let size = if dtype.block().is_some() { bytes(size) } else { "unknown".to_owned() };
        tensors.row([name, count.to_string(), format!("{dims:?}"), dtype.to_string(), size]);
    }
    vec![Section::of_table("Metadata", &metadata), Section::of_table("Tensors", &tensors)]
}

fn show(entry: &Entry) -> String {
    match entry {
        Entry::Unsigned(number) => number.to_string(),
        Entry::Signed(number) => number.to_string(),
        // Most were 32 bits in the file, and widening them adds digits that mean nothing.
        Entry::Float(number) if f64::from(*number as f32) == *number => format!("{:?}", *number as f32),
        Entry::Float(number) => format!("{number:?}"),
        Entry::Bool(flag) => flag.to_string(),
        Entry::Text(text) if text.chars().count() > MAX_TEXT_CHARS => {
            format!("{}... ({} bytes)", text.chars().take(MAX_TEXT_CHARS).collect::<String>(), text.len())
        }
        Entry::Text(text) => text.clone(),
        Entry::Array { length } => format!("[{length} values]"),
    }
}
