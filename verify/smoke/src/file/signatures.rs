//! Whether a file takes, gives and declares what its record says.

use modelcut_formats::pte::read::{Method, Summary, Value};

use super::Contents;
use crate::checks::finding::Verdict;

/// Something that apps ask a file about itself, with its answer and the record's.
pub type Declaration = (&'static str, Option<String>, String);

/// `methods` are the signatures at their upper bounds. No GGUF file has any.
pub fn check(file: &Contents, methods: &[String], declarations: impl FnOnce(&Summary) -> Vec<Declaration>) -> Verdict {
    let file = file.program()?;
    let compared = |recorded: &String| {
        let method = recorded.split_once('(').and_then(|(name, _)| file.method(name));
        ("the signature", method.map(signature), recorded.clone())
    };
    for (what, found, recorded) in methods.iter().map(compared).chain(declarations(file)) {
        let found = found.unwrap_or_default();
        if found != recorded {
            let found = if found.is_empty() { "absent" } else { &found };
            return Err(format!("{what} is {found} in the file, and {recorded} in its record"));
        }
    }
    Ok(methods.join("; "))
}

pub fn signature(method: &Method) -> String {
    format!("{}({}) -> {}", method.name, list(&method.inputs), list(&method.outputs))
}

/// What a constant method returns.
pub fn constant(file: &Summary, method: &'static str, recorded: impl ToString) -> Declaration {
    (method, file.method(method).map(|method| list(&method.outputs)), recorded.to_string())
}

/// The length at which react-native-executorch cuts its input. `dimension` is a path into `get_model_schema`.
pub fn longest_input(file: &Summary, dimension: &str, recorded: usize) -> Vec<Declaration> {
    let bound = in_schema(file, &format!("{dimension}/range/max")).map(|max| max.to_string());
    vec![("get_model_schema's longest input", bound, recorded.to_string())]
}

fn list(values: &[Value]) -> String {
    let describe = |value: &Value| match value {
        Value::Tensor(tensor) => format!("{}{:?}", tensor.dtype, tensor.dims),
        Value::Int(value) => value.to_string(),
        other => format!("{other:?}"),
    };
    values.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn in_schema(file: &Summary, path: &str) -> Option<serde_json::Value> {
    let [Value::String(json)] = &file.method("get_model_schema")?.outputs[..] else { return None };
    let schema: serde_json::Value = serde_json::from_str(json).ok()?;
    schema.pointer(&format!("/{path}")).cloned()
}
