//! The manifest that `init` writes.

use toml::Value;

use super::source::{ModelSource, default_name};
use super::{BUILT_IN, VERSION};
use crate::export::ExportOptions;

/// A manifest for one model, with the built-in one's runtime and required fixes. The `variants` have one `encoder`.
pub fn starter(source: &ModelSource, variants: &[ExportOptions]) -> String {
    let name = default_name(source);
    let location = match source {
        ModelSource::Hub(model) => format!("id = \"{}\"\nrevision = \"{}\"", model.id(), model.revision()),
        ModelSource::Folder(folder) => format!("path = {}", Value::from(folder.to_string_lossy().as_ref())),
    };
    let encoder = variants.first().and_then(|variant| variant.encoder);
    let encoder = encoder.map(|half| format!("encoder = \"{half}\"\n")).unwrap_or_default();
    let line =
        |it: &ExportOptions| format!("    {{ backend = \"{}\", precision = \"{}\" }},\n", it.backend, it.precision);
    let variants = String::from_iter(variants.iter().map(line));
    let gates = BUILT_IN.find("[runtime]").map_or("", |start| &BUILT_IN[start..]);
    format!(
        r#"version = {VERSION}
tag = "v0.1.0"

[[models]]
name = "{name}"
{location}
{encoder}variants = [
{variants}]

{gates}
# Name each native package that will run these models. Every artifact is checked against it, and each of its binaries
# must hold the fixes above, or be excused by a waiver. `modelcut verify PACKAGE` shows what a version lacks.
# [[audit.ships]]
# package = "npm:NAME@VERSION"  # or an APK, a folder or a URL
# abis = ["android-arm64-v8a"]  # these must have the artifacts' backends; the other ABIs are audited too
#
# [[audit.waivers]]
# fix = "executorch-22147"
# reason = "The app loads no Vulkan file."
# expires = 2027-12-31
"#
    )
}
