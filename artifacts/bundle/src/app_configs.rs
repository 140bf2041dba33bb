//! The `config.json` files of react-native-executorch's repositories: one at the root, and one for each backend.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use modelcut_formats::pte::read::{self, Summary};
use modelcut_manifests::Precision;
use modelcut_manifests::fleet::{Table, fact};
use modelcut_manifests::release::{CONFIG, ModelRecord, Release, Standing, TOKENIZER, TOKENIZER_CONFIG, VariantRecord};
use serde_json::{Map, Value, json};

const SCHEMA: &str =
    "https://huggingface.co/software-mansion/react-native-executorch-spec/resolve/main/config.schema.json";

/// The text of each, by its path in the bundle at `root`.
pub(super) fn configs(release: &Release, table: &Table, root: &Path) -> BTreeMap<String, String> {
    let names: Vec<&str> = release.models.iter().map(|model| model.name.as_str()).collect();
    let mut configs = BTreeMap::from([(CONFIG.to_owned(), json!({ "modelName": names.join(", ") }))]);
    for model in &release.models {
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for variant in model.variants.iter().filter(|variant| variant.file.ends_with(".pte")) {
            folders.entry(variant.backend).or_default().push(variant);
        }
        for (backend, variants) in folders {
            configs.insert(model.file(&format!("{backend}/{CONFIG}")), config(release, table, model, &variants, root));
        }
    }
    configs.into_iter().map(|(name, config)| (name, format!("{config:#}\n"))).collect()
}

fn config(release: &Release, table: &Table, model: &ModelRecord, variants: &[&VariantRecord], root: &Path) -> Value {
    let first = variants.first();
    let mut config = json!({
        "$schema": SCHEMA,
        "model": model.name,
        "family": first.map(|variant| &variant.export.architecture),
        "capabilities": first.map(|variant| capabilities(variant)),
        "backend": first.map(|variant| variant.backend),
        "license": model.license.as_deref().unwrap_or("unknown"),
    });
    for (key, file) in [("tokenizer", TOKENIZER), ("tokenizer_config", TOKENIZER_CONFIG)] {
        if release.files.contains_key(&model.file(file)) {
            config[key] = format!("../{file}").into();
        }
    }
    // As in the library, the first of a kind is the default; but never one that was not run, that failed on a
    // device, or that a rule denies whatever is known of the device.
    let mut has_default = BTreeSet::new();
    let entry = |variant: &&VariantRecord| {
        let quantized = !matches!(variant.precision, Precision::Fp32 | Precision::Fp16);
        let id = variant.id();
        let mut denials = table.model(&model.name).into_iter().flat_map(|rows| rows.denials(&id));
        let is_barred = denials.any(|limit| limit.when.0.keys().all(|name| name == fact::DEVICE));
        let mut entry = json!({
            "file": variant.file.rsplit('/').next(),
            "precision": variant.precision,
            "quantized": quantized,
            "default": variant.standing() == Standing::Passed && !is_barred && has_default.insert(quantized),
            "size_bytes": variant.bytes,
        });
        if let Some(&role) = variant.export.interface.contract().roles.first() {
            let parts = variant.parts().chain([(role, variant.file.clone())]);
            entry["components"] = parts.map(|(name, path)| (name, json!(path.rsplit('/').next()))).collect();
            let bytes = variant.parts().filter_map(|(_, path)| Some(release.files.get(&path)?.bytes));
            entry["size_bytes"] = bytes.fold(variant.bytes, u64::saturating_add).into();
            entry.as_object_mut().map(|entry| entry.remove("file"));
        } else if let Some(methods) = methods(&root.join(&variant.file)) {
            entry["methods"] = methods.into();
        }
        entry
    };
    config["variants"] = variants.iter().map(entry).collect();
    config
}

fn capabilities(variant: &VariantRecord) -> Value {
    match &*variant.export.interface.task() {
        "image-classification" => json!(["classification"]),
        "vision-language" => json!(["vision", "text-generation"]),
        "brought" | "tensors" => json!([]),
        same_word => json!([same_word]),
    }
}

/// The key is optional, and is left out if the file does not settle every shape.
fn methods(artifact: &Path) -> Option<Map<String, Value>> {
    let summary = Summary::read(artifact).ok()?;
    let schema: Value = match summary.method("get_model_schema").and_then(|method| method.outputs.first()) {
        Some(read::Value::String(text)) => serde_json::from_str(text).ok()?,
        _ => Value::Null,
    };
    let describe = |method: &read::Method| {
        let side = |side: &str, values: &[read::Value]| -> Option<Value> {
            let declared = &schema[&method.name][side];
            values.iter().enumerate().map(|(index, value)| tensor(value, &declared[index]["shape"])).collect()
        };
        let sides = json!({ "inputs": side("inputs", &method.inputs)?, "outputs": side("outputs", &method.outputs)? });
        Some((method.name.clone(), sides))
    };
    summary.methods.iter().filter(|method| !method.constant).map(describe).collect()
}

/// A dimension that varies is written as -1.
fn tensor(value: &read::Value, declared_shape: &Value) -> Option<Value> {
    let read::Value::Tensor(tensor) = value else { return None };
    let shape: Value = match (declared_shape.as_array(), tensor.dims.as_slice()) {
        (Some(dims), _) => dims.iter().map(|dim| dim["value"].as_i64().unwrap_or(-1)).collect(),
        (None, dims) if !tensor.dynamic => dims.into(),
        (None, [1, _tokens]) if tensor.dtype == "int64" => json!([1, -1]),
        (None, _) => return None,
    };
    Some(json!({ "shape": shape, "dtype": tensor.dtype.replace("fp", "float") }))
}
