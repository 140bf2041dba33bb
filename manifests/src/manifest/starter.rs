//! The manifest that `init` writes.

use toml::{Table, Value};

use super::source::{ModelSource, default_name};
use super::written::{BUILT_IN, VERSION};
use crate::export::ExportOptions;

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

/// A manifest for one model, with the built-in one's runtime. The `variants` have one `encoder`.
pub fn starter(source: &ModelSource, variants: &[ExportOptions], ships: &[StarterShip]) -> String {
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
    let built_in: Table = BUILT_IN.parse().unwrap_or_default();
    let runtime = built_in.get("runtime").and_then(Value::as_table).cloned().unwrap_or_default();
    let ships = if ships.is_empty() { NO_SHIP.to_owned() } else { ships.iter().map(StarterShip::table).collect() };
    format!(
        r#"version = {VERSION}
tag = "v0.1.0"

[[models]]
name = "{name}"
{location}
{encoder}variants = [
{variants}]

[runtime]
{runtime}{ships}"#
    )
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
