//! The constant methods from which apps and runners learn how to call a file.

use modelcut_formats::pte::write::{Method, Slot};
use modelcut_manifests::export::Interface;
use serde_json::{Value, json};

use crate::ir::Model;

pub fn methods(model: &Model) -> Vec<Method> {
    match &model.interface {
        &Interface::TextEmbedding { max_tokens, width, .. } => {
            let input = tensor("int64", [fixed(1), range(1, max_tokens)]);
            let length_of = |input: usize| json!({ "paramSide": "input", "tensorIdx": input, "dimIdx": 1 });
            let forward = json!({
                "inputs": [input, input],
                "outputs": [tensor("float32", [1, width].map(fixed))],
                "runtimeConstraints": [{ "kind": "equality", "dims": [length_of(0), length_of(1)] }],
            });
            schema(json!({ "forward": forward }))
        }
        &Interface::SpeechToText { max_samples, frames, width, .. } => schema(json!({ "encode": {
            "inputs": [tensor("float32", [range(Interface::MIN_SAMPLES, max_samples)])],
            "outputs": [tensor("float32", [1, frames, width].map(fixed))],
            "runtimeConstraints": [],
        }})),
        Interface::ImageClassification { .. } | Interface::ImageEmbedding { .. } | Interface::Prebuilt { .. } => {
            Vec::new()
        }
        Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens }
        | Interface::VisionLanguage { context, prefill_chunk, vocabulary, stop_tokens, .. } => {
            let numbers = [
                // The most tokens in one call.
                ("get_max_seq_len", vec![*context as i64]),
                ("get_prefill_chunk", vec![*prefill_chunk as i64]),
                ("get_max_context_len", vec![*context as i64]),
                ("get_vocab_size", vec![*vocabulary as i64]),
                ("get_bos_id", model.start_token.into_iter().map(i64::from).collect()),
                ("get_eos_ids", stop_tokens.iter().copied().map(i64::from).collect()),
            ];
            let known = numbers.into_iter().filter(|(_, values)| !values.is_empty());
            let flags = [("use_kv_cache", true), ("enable_dynamic_shape", true), ("use_sdpa_with_kv_cache", false)];
            known
                .map(|(name, values)| constant(name, |method| values.iter().map(|&value| method.int(value)).collect()))
                .chain(flags.map(|(name, flag)| constant(name, |method| vec![method.bool(flag)])))
                .collect()
        }
    }
}

fn constant(name: &str, values: impl FnOnce(&mut Method) -> Vec<Slot>) -> Method {
    let mut method = Method::new(name);
    values(&mut method).into_iter().for_each(|slot| method.output(slot));
    method
}

/// Without this, react-native-executorch takes every dimension to be fixed at its bound.
fn schema(methods: Value) -> Vec<Method> {
    vec![constant("get_model_schema", |method| vec![method.string(methods.to_string())])]
}

fn tensor<const RANK: usize>(dtype: &str, shape: [Value; RANK]) -> Value {
    json!({ "kind": "Tensor", "dtype": dtype, "shape": shape[..] })
}

fn fixed(value: usize) -> Value {
    json!({ "kind": "constant", "value": value })
}

fn range(min: usize, max: usize) -> Value {
    json!({ "kind": "range", "range": { "min": min, "max": max, "step": 1 } })
}
