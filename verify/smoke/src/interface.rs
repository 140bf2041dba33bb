//! Whether a file takes, gives and declares what its record says.

use modelcut_formats::pte::read::{Method, Summary, Value};
use modelcut_manifests::export::{ImageSize, Interface};

use super::steps::Finding;

const PREFILL_CHUNK: &str = "get_prefill_chunk";

pub fn check(file: &Summary, interface: &Interface) -> Finding {
    let signatures = signatures(file, interface);
    let compared = |recorded: &String| {
        let method = recorded.split_once('(').and_then(|(name, _)| file.method(name));
        ("the signature", method.map(signature), recorded.clone())
    };
    for (what, found, recorded) in signatures.iter().map(compared).chain(declarations(file, interface)) {
        let found = found.unwrap_or_default();
        if found != recorded {
            let found = if found.is_empty() { "absent" } else { &found };
            return Finding::fail(format!("{what} is {found} in the file, and {recorded} in its record"));
        }
    }
    Finding::pass(signatures.join("; "))
}

pub fn signature(method: &Method) -> String {
    format!("{}({}) -> {}", method.name, list(&method.inputs), list(&method.outputs))
}

/// Each method, at its upper bounds.
fn signatures(file: &Summary, interface: &Interface) -> Vec<String> {
    let pixels = |ImageSize { height, width }| format!("fp32[1, 3, {height}, {width}]");
    let longest = longest_call(file, interface);
    match *interface {
        Interface::TextEmbedding { max_tokens, width, .. } => {
            vec![format!("forward(int64[1, {max_tokens}], int64[1, {max_tokens}]) -> fp32[1, {width}]")]
        }
        Interface::TextGeneration { vocabulary, .. } => {
            vec![format!("forward(int64[1, {longest}], int64[1]) -> fp32[1, {vocabulary}]")]
        }
        Interface::ImageClassification { image, classes: width } | Interface::ImageEmbedding { image, width } => {
            vec![format!("forward({}) -> fp32[1, {width}]", pixels(image))]
        }
        Interface::Prebuilt { ref methods } => methods.clone(),
        Interface::SpeechToText { max_samples, frames, width, vocabulary, .. } => vec![
            format!("encode(fp32[{max_samples}]) -> fp32[1, {frames}, {width}]"),
            format!("decode(int64[1, 1], int64[1], fp32[1, {frames}, {width}]) -> fp32[1, 1, {vocabulary}]"),
        ],
        Interface::VisionLanguage { image, image_tokens, width, context, vocabulary, .. } => vec![
            format!("vision_encoder({}) -> fp32[1, {image_tokens}, {width}]", pixels(image)),
            format!("token_embedding(int64[1, {context}]) -> fp32[1, {context}, {width}]"),
            format!("text_decoder(fp32[1, {longest}, {width}], int64[{longest}]) -> fp32[1, {vocabulary}]"),
        ],
    }
}

/// A decoder that states its chunk cuts a whole context into those. An older one leaves that to its caller.
fn longest_call(file: &Summary, interface: &Interface) -> usize {
    file.method(PREFILL_CHUNK).map_or(interface.prefill_chunk(), |_| interface.max_tokens()).unwrap_or_default()
}

/// What apps ask a file about itself, each with its answer and the record's.
fn declarations(file: &Summary, interface: &Interface) -> Vec<(&'static str, Option<String>, String)> {
    let longest = |dimension, bound: &usize| {
        vec![("get_model_schema's longest input", schema_bound(file, dimension), bound.to_string())]
    };
    match interface {
        Interface::TextEmbedding { max_tokens, .. } => longest("forward/inputs/0/shape/1", max_tokens),
        Interface::SpeechToText { max_samples, .. } => longest("encode/inputs/0/shape/0", max_samples),
        Interface::TextGeneration { context, prefill_chunk, stop_tokens, .. }
        | Interface::VisionLanguage { context, prefill_chunk, stop_tokens, .. } => {
            let stop_tokens: Vec<String> = stop_tokens.iter().map(u32::to_string).collect();
            let declared =
                |method, recorded| (method, file.method(method).map(|method| list(&method.outputs)), recorded);
            let chunk = if file.method(PREFILL_CHUNK).is_some() { PREFILL_CHUNK } else { "get_max_seq_len" };
            vec![
                declared(chunk, prefill_chunk.to_string()),
                declared("get_max_seq_len", longest_call(file, interface).to_string()),
                declared("get_max_context_len", context.to_string()),
                declared("get_eos_ids", stop_tokens.join(", ")),
            ]
        }
        _ => Vec::new(),
    }
}

fn list(values: &[Value]) -> String {
    let describe = |value: &Value| match value {
        Value::Tensor(tensor) => format!("{}{:?}", tensor.dtype, tensor.dims),
        Value::Int(value) => value.to_string(),
        other => format!("{other:?}"),
    };
    values.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// The length at which react-native-executorch cuts its input.
fn schema_bound(file: &Summary, dimension: &str) -> Option<String> {
    let [Value::String(json)] = &file.method("get_model_schema")?.outputs[..] else { return None };
    let schema: serde_json::Value = serde_json::from_str(json).ok()?;
    Some(schema.pointer(&format!("/{dimension}/range/max"))?.to_string())
}
