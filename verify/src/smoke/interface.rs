//! Whether a file takes, gives and declares what its record says.

use modelcut_artifacts::pte::read::{Summary, Value};
use modelcut_manifests::export::Interface;

use super::steps::Finding;

pub fn check(file: &Summary, interface: &Interface) -> Finding {
    let (signature, declarations) = match interface {
        Interface::TextEmbedding { max_tokens, width } => (
            format!("forward(int64[1, {max_tokens}], int64[1, {max_tokens}]) -> fp32[1, {width}]"),
            vec![("get_model_schema's longest input", schema_bound(file), max_tokens.to_string())],
        ),
        Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens } => {
            let stop_tokens: Vec<String> = stop_tokens.iter().map(u32::to_string).collect();
            let declared =
                |method, recorded| (method, file.method(method).map(|method| list(&method.outputs)), recorded);
            (
                format!("forward(int64[1, {prefill_chunk}], int64[1]) -> fp32[1, {vocabulary}]"),
                vec![
                    declared("get_max_seq_len", prefill_chunk.to_string()),
                    declared("get_max_context_len", context.to_string()),
                    declared("get_eos_ids", stop_tokens.join(", ")),
                ],
            )
        }
    };
    let forward =
        file.method("forward").map(|method| format!("forward({}) -> {}", list(&method.inputs), list(&method.outputs)));
    for (what, found, recorded) in [("the signature", forward, signature.clone())].into_iter().chain(declarations) {
        let found = found.unwrap_or_default();
        if found != recorded {
            let found = if found.is_empty() { "absent" } else { &found };
            return Finding::fail(format!("{what} is {found} in the file, and {recorded} in its record"));
        }
    }
    Finding::pass(signature)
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
fn schema_bound(file: &Summary) -> Option<String> {
    let [Value::String(json)] = &file.method("get_model_schema")?.outputs[..] else { return None };
    let schema: serde_json::Value = serde_json::from_str(json).ok()?;
    Some(schema.pointer("/forward/inputs/0/shape/1/range/max")?.to_string())
}
