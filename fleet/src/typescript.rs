//! A table as a module for a React Native app. Names and reasons go in as JSON strings, and nowhere else.

use std::collections::BTreeSet;

use modelcut_io::Error;
use modelcut_manifests::fleet::table::File;
use modelcut_manifests::fleet::{Table, fact};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const SELECTOR: &str = include_str!("selector.ts");

/// What may not stand in a URL's path as it is.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// `url` is a template with `{tag}`, `{model}`, `{path}` and `{file}`, or else the URL of the bundle's root.
pub fn typescript(table: &Table, tag: &str, url: &str) -> Result<String, Error> {
    let template = if url.contains("{path}") || url.contains("{file}") {
        url.to_owned()
    } else {
        let (folder, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        format!("{}/{{path}}{query}", folder.trim_end_matches('/'))
    };
    let locate = |model: &str, file: &File| {
        let within = file.path.split_once('/').map_or(&*file.path, |(_, within)| within);
        let parts = [("{tag}", tag), ("{model}", model), ("{path}", &file.path), ("{file}", within)];
        parts.iter().fold(template.clone(), |url, (mark, value)| {
            url.replace(mark, &utf8_percent_encode(value, RESERVED).to_string())
        })
    };
    let mut urls = BTreeSet::new();
    for model in &table.models {
        let artifacts = model.variants.iter().flat_map(|variant| variant.files());
        urls.extend(model.files.iter().chain(artifacts).map(|file| (&file.path, locate(&model.name, file))));
    }
    if let Some((_, url)) = urls.iter().find(|(_, url)| url.contains(['{', '}']) || !url.contains("://")) {
        let hint = "give the URL of the bundle's folder, or a template with {tag}, {model}, {path} and {file}";
        return Err(Error::of(format!("`{url}` is not a URL"), hint));
    }
    if BTreeSet::from_iter(urls.iter().map(|(_, url)| url)).len() < urls.len() {
        return Err(Error::of(format!("`{url}` gives two files one URL"), "use {path}, or {model} with {file}"));
    }

    let variants = table.models.iter().flat_map(|model| &model.variants);
    let declarations = [
        union("ModelName", table.models.iter().map(|model| &model.name)),
        union("VariantId", variants.map(|variant| &variant.id)),
        union("GpuFamily", table.gpu_families()),
        union("Fix", table.fixes().into_iter().map(fact::fix)),
        format!("export const TAG = {};", literal(&json!(tag))),
        format!("export const URLS: ReadonlyMap<string, string> = new Map({});", literal(&json!(urls))),
        format!("export const TABLE: Table = {};", literal(&json!(table))),
    ];
    Ok(format!("{SELECTOR}\n{}\n", declarations.join("\n\n")))
}

fn union(name: &str, members: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let members = BTreeSet::from_iter(members.into_iter().map(|member| literal(&json!(member.as_ref()))));
    let members = members.into_iter().reduce(|a, b| format!("{a} | {b}"));
    format!("export type {name} = {};", members.as_deref().unwrap_or("never"))
}

/// JSON in plain ASCII, which no editor, bundler or `<script>` element can take for anything else.
fn literal(value: &Value) -> String {
    let is_plain = |unit: &u8| unit.is_ascii_graphic() && *unit != b'<' || b" \n".contains(unit);
    let spell = |unit: u16| match u8::try_from(unit).ok().filter(is_plain) {
        Some(plain) => char::from(plain).to_string(),
        None => format!("\\u{unit:04x}"),
    };
    format!("{value:#}").encode_utf16().map(spell).collect()
}
