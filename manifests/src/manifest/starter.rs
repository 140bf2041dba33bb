//! The manifest that `init` writes.

use std::collections::BTreeMap;

use serde_json::{Map, json};
use toml::{Table, Value};

use super::source::{ModelSource, default_name};
use super::written::{BUILT_IN, VERSION};
use crate::export::{DimRange, ExportOptions, ONLY_ROLE, OnnxOptions, OnnxTask};

const NO_SHIP: &str = r#"
# Name each native package that will run these models. Every artifact is checked against it, and it must hold each fix
# whose lack could hurt them.
# [[audit.ships]]
# package = "npm:NAME@VERSION"  # or an APK, a folder or a URL
# abis = ["android-arm64-v8a", "ios-arm64"]
"#;

/// A package that a new manifest is for.
pub struct StarterShip {
    pub package: String,
    pub project: Option<String>,
    pub abis: Vec<&'static str>,
    /// What `package` stands for today.
    pub remark: String,
}

/// A manifest for one model, with the built-in one's runtime. The `variants` have one `encoder` and one `onnx`, whose
/// `settings` were typed as these.
pub fn starter(
    (source, base): (&ModelSource, Option<&ModelSource>),
    variants: &[ExportOptions],
    settings: &Map<String, serde_json::Value>,
    ships: &[StarterShip],
) -> String {
    let name = default_name(source);
    let location = location(source) + &lines([("base", json!(base.map(ModelSource::to_string)))]);
    let onnx = variants.first().map(|variant| onnx_keys(&variant.onnx, settings)).unwrap_or_default();
    let encoder = variants.first().and_then(|variant| variant.encoder);
    let encoder = encoder.map(|half| format!("encoder = \"{half}\"\n")).unwrap_or_default();
    let line =
        |it: &ExportOptions| format!("    {{ backend = \"{}\", precision = \"{}\" }},\n", it.backend, it.precision);
    let variants = String::from_iter(variants.iter().map(line));
    let built_in: Table = BUILT_IN.parse().unwrap_or_default();
    let runtime = built_in.get("runtime").and_then(Value::as_table).cloned().unwrap_or_default();
    let ships = if ships.is_empty() { NO_SHIP.to_owned() } else { ships.iter().map(StarterShip::table).collect() };
    format!(
        r#"version = {VERSION}
tag = "v0.1.0"

[[models]]
name = "{name}"
{location}{onnx}{encoder}variants = [
{variants}]

[runtime]
{runtime}{ships}"#
    )
}

fn location(source: &ModelSource) -> String {
    let (file, graphs) = match source {
        ModelSource::Hub(_) => (None, None),
        ModelSource::Folder(folder) => (Some(folder), None),
        ModelSource::Onnx { graphs, .. } => {
            graphs.get(ONLY_ROLE).map_or((None, Some(graphs)), |only| (Some(only), None))
        }
    };
    let file = file.map(|path| path.to_string_lossy());
    let graphs = json!(
        graphs.into_iter().flatten().map(|(role, path)| (role, path.to_string_lossy())).collect::<BTreeMap<_, _>>()
    );
    match source.hub() {
        Some(model) => {
            let id = file.map_or(model.id().to_owned(), |file| format!("{}/{file}", model.id()));
            lines([("id", json!(id)), ("revision", json!(model.revision())), ("graphs", graphs)])
        }
        None => lines([("path", json!(file)), ("graphs", graphs)]),
    }
}

fn onnx_keys(options: &OnnxOptions, settings: &Map<String, serde_json::Value>) -> String {
    let size = |range: &DimRange| if range.min == range.max { json!(range.min) } else { json!(range.to_string()) };
    let number = |value: f64| if value == value as i64 as f64 { json!(value as i64) } else { json!(value) };
    let shape = |shape: &[DimRange]| Vec::from_iter(shape.iter().map(DimRange::to_string)).join("x");
    lines([
        ("task", json!(Some(options.task).filter(|task| *task != OnnxTask::Tensors))),
        ("dims", options.dims.iter().map(|(name, range)| (name, size(range))).collect()),
        ("shapes", options.shapes.iter().map(|(name, ranges)| (name, shape(ranges))).collect()),
        ("values", options.values.iter().map(|(name, value)| (name, number(*value))).collect()),
        ("settings", json!(settings)),
    ])
}

/// A line for each key that has something to say.
fn lines<const N: usize>(keys: [(&str, serde_json::Value); N]) -> String {
    let stated = keys.into_iter().filter(|(_, value)| *value != json!({}));
    stated.filter_map(|(key, value)| Some(format!("{key} = {}\n", Value::try_from(value).ok()?))).collect()
}

impl StarterShip {
    fn table(&self) -> String {
        let mut lines = vec!["\n[[audit.ships]]".to_owned()];
        if super::policy::followed(&self.package).is_some() {
            let remark = self.remark.replace(char::is_control, " ");
            lines.push(format!("# With no version, it follows the app. When this was written, that gave {remark}."));
        }
        lines.push(format!("package = {}", Value::from(&*self.package)));
        lines.extend(self.project.as_deref().map(|folder| format!("project = {}", Value::from(folder))));
        lines.extend((!self.abis.is_empty()).then(|| format!("abis = {}", Value::from(self.abis.clone()))));
        if self.abis.iter().any(|abi| abi.starts_with("android")) {
            lines.push(r#"require = ["android-16k-pages"]"#.to_owned());
        }
        lines.join("\n") + "\n"
    }
}
