//! What `inspect` says of a `.litertlm` or `.tflite` file.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use modelcut_formats::identify::Outline;
pub use modelcut_formats::litert::read::Summary;
use modelcut_formats::litert::read::{self, Decoder, Defect, Executor, Graph, Operator, Settings, Signature};
use modelcut_report::Section;
use schemars::JsonSchema;
use serde::Serialize;

use crate::summary;
use crate::terminal::{Table, bytes};

/// Named apart from a GGUF file's, whose place in the report it shares.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "LitertContents")]
pub struct Contents<'a> {
    /// What its maker says of it.
    system_metadata: &'a BTreeMap<String, String>,
    llm_metadata: Option<&'a Settings>,
    executor_metadata: Option<&'a Executor>,
    /// Null without a signature `decode`.
    decoder: Option<Sizes>,
    /// A bare TFLite model has one.
    sections: Vec<Part<'a>>,
    bytes_by_precision: BTreeMap<String, u64>,
    /// What is wrong with it under every version of LiteRT-LM.
    defects: Vec<Defect>,
}

#[derive(Serialize, JsonSchema)]
struct Sizes {
    vocabulary: Option<u64>,
    /// Null if only the app says.
    context: Option<u64>,
    /// A prime length of the cache, which the runtime replaces.
    placeholder: Option<u64>,
    prefill_lengths: Vec<u64>,
    cache_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Part<'a> {
    r#type: &'static str,
    offset: u64,
    bytes: u64,
    items: &'a BTreeMap<String, String>,
    /// Why it could not be read.
    damage: Option<&'a str>,
    signatures: &'a [Signature],
    operators: Vec<Calls<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Calls<'a> {
    #[serde(flatten)]
    operator: &'a Operator,
    calls: usize,
}

pub fn outline(file: &Summary) -> Outline {
    let Summary { file_bytes, expected_bytes, .. } = *file;
    Outline {
        format: file.format(),
        runtime: if file.version.is_some() { "LiteRT-LM" } else { "LiteRT" },
        properties: file.version_text().map(|version| ("version", version)).into_iter().collect(),
        parts: file.sections.iter().map(|section| (section.kind().to_owned(), section.bytes)).collect(),
        file_bytes,
        expected_bytes,
        is_exact: true,
    }
}

impl<'a> Contents<'a> {
    pub fn of(file: &'a Summary) -> Self {
        let part = |section: &'a read::Section| Part {
            r#type: section.kind(),
            offset: section.offset,
            bytes: section.bytes,
            items: &section.items,
            damage: section.damage.as_deref(),
            signatures: section.graph.as_ref().map_or(&[], |graph| &graph.signatures),
            operators: Vec::from_iter(
                section.graph.iter().flat_map(|it| &it.operators).map(|(operator, &calls)| Calls { operator, calls }),
            ),
        };
        Self {
            system_metadata: &file.properties,
            llm_metadata: file.settings.as_ref(),
            executor_metadata: file.executor.as_ref(),
            decoder: file.decoder().as_ref().map(Sizes::of),
            sections: file.sections.iter().map(part).collect(),
            bytes_by_precision: file.bytes_by_form(),
            defects: defects(file),
        }
    }
}

impl Sizes {
    fn of(decoder: &Decoder) -> Self {
        Self {
            vocabulary: decoder.vocabulary(),
            context: decoder.context(),
            placeholder: decoder.placeholder(),
            prefill_lengths: decoder.prefill_lengths(),
            cache_bytes: decoder.cache_bytes(),
        }
    }
}

/// What could not be read is not known to be absent.
fn defects(file: &Summary) -> Vec<Defect> {
    let is_whole = file.file_bytes >= file.expected_bytes && file.sections.iter().all(|it| it.damage.is_none());
    if is_whole && file.version.is_some() { file.defects() } else { Vec::new() }
}

pub fn sections(name: &str, file: &Summary) -> Vec<Section> {
    let Outline { format, runtime, properties, .. } = outline(file);
    let mut heading =
        vec![format!("{format} model for {runtime}"), summary::size(file.file_bytes, file.expected_bytes)];
    heading.extend(properties.iter().map(|(key, value)| format!("{key}: {value}")));
    heading.extend(file.properties.iter().map(|(key, value)| format!("{key}: {value}")));
    let damage = file.sections.iter().filter_map(|it| Some(format!("{}: {}", it.name(), it.damage.as_ref()?)));
    let mut all = vec![
        Section::new(name, heading),
        Section::new("DAMAGED", damage),
        Section::new("DEFECTS", defects(file).iter().map(|it| format!("{}: it has {}", it.effect, it.what))),
    ];
    if file.version.is_some() {
        let mut table = Table::new(["section", "offset", "size", "settings"]).right([1, 2]);
        for section in &file.sections {
            let items = Vec::from_iter(section.items.iter().map(|(key, value)| format!("{key} = {value}")));
            table.row([section.kind().to_owned(), section.offset.to_string(), bytes(section.bytes), items.join(", ")]);
        }
        all.push(Section::of_table("Sections", &table));
    }
    all.push(Section::new("Decoder", file.decoder().iter().flat_map(|decoder| sizes(&Sizes::of(decoder)))));
    all.push(Section::new("Metadata", file.metadata().iter().map(|(key, value)| format!("{key}: {value}"))));
    let template = file.settings.iter().flat_map(|it| &it.template).flat_map(|it| it.lines());
    all.push(Section::new("Chat template", template.map(str::to_owned)));
    for section in &file.sections {
        let of = if file.version.is_some() { format!(" of {}", section.model_type()) } else { String::new() };
        all.extend(section.graph.iter().flat_map(|it| graph(&of, it)));
    }
    all.push(weights(file));
    all
}

fn sizes(Sizes { vocabulary, context, placeholder, prefill_lengths, cache_bytes }: &Sizes) -> Vec<String> {
    let replaced = placeholder.map(|prime| format!(", or what the app asks for below the placeholder {prime}"));
    let lines = [
        vocabulary.map(|tokens| format!("vocabulary: {tokens} tokens")),
        context.map(|tokens| format!("context: {tokens} tokens{}", replaced.unwrap_or_default())),
        Some(format!("prefill lengths: {prefill_lengths:?}")),
        Some(format!("cache: {}", bytes(*cache_bytes))),
    ];
    lines.into_iter().flatten().collect()
}

fn graph(of: &str, graph: &Graph) -> [Section; 2] {
    let signature = |it: &Signature| {
        let side = |side, tensors| {
            read::Tensor::grouped(tensors).into_iter().map(move |(name, it)| format!("  {side} {name}: {it}"))
        };
        let name = if it.name.is_empty() { "the first subgraph" } else { &it.name };
        Vec::from_iter([name.to_owned()].into_iter().chain(side("in ", &it.inputs)).chain(side("out", &it.outputs)))
    };
    let operators = graph.operators.iter().map(|(operator, calls)| format!("{calls:7}  {operator}"));
    [
        Section::new(format!("Signatures{of}"), graph.signatures.iter().flat_map(signature)),
        Section::new(format!("Operators{of}"), operators),
    ]
}

fn weights(file: &Summary) -> Section {
    let mut sizes = Vec::from_iter(file.bytes_by_form());
    sizes.sort_by_key(|(_, size)| Reverse(*size));
    let rest = sizes.iter().fold(file.expected_bytes, |rest, (_, size)| rest.saturating_sub(*size));
    let mut table = Table::new(["precision", "size", "share"]).right([1, 2]);
    for (form, size) in sizes.into_iter().chain([("graphs and the rest".to_owned(), rest)]) {
        table.row([form, bytes(size), format!("{:.1}%", 100.0 * size as f64 / file.expected_bytes as f64)]);
    }
    Section::of_table("Bytes", &table)
}
