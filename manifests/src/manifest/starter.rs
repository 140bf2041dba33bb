//! The manifest that `init` writes.

use toml::Value;

use super::source::{ModelSource, default_name};
use super::{BUILT_IN, VERSION};

/// A manifest for one model, with the built-in one's runtime and required fixes.
pub fn starter(source: &ModelSource) -> String {
    let name = default_name(source);
    let location = match source {
        ModelSource::Hub(model) => format!("id = \"{}\"\nrevision = \"{}\"", model.id(), model.revision()),
        ModelSource::Folder(folder) => format!("path = {}", Value::from(folder.to_string_lossy().as_ref())),
    };
    let gates = BUILT_IN.find("[runtime]").map_or("", |start| &BUILT_IN[start..]);
    format!(
        r#"version = {VERSION}
tag = "v0.1.0"

[[models]]
name = "{name}"
{location}
variants = [
    {{ backend = "xnnpack", precision = "fp16" }},
    {{ backend = "xnnpack", precision = "int8" }},
    {{ backend = "xnnpack", precision = "8da4w" }},
]

{gates}
# Name each native package that will run these models. It is audited, and every artifact is checked against it.
# [[audit.ships]]
# package = "npm:react-native-executorch@0.9.2"
# abis = ["android-arm64-v8a"]
"#
    )
}
