//! Gradle's lock files and, since few projects have one, the runtimes that its scripts and catalogs ask for.

use std::collections::BTreeMap;

use modelcut_manifests::document::Document;
use serde::Deserialize;
use serde_json::Value;

use super::Reading;
use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source, component};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Catalog {
    versions: BTreeMap<String, Value>,
    libraries: BTreeMap<String, Value>,
}

/// Each line is `group:name:version=configurations`. In the older format, the file's name is the configuration.
pub(super) fn read_lock(reading: &Reading) -> Result<Graph, String> {
    let is_for_the_app =
        |name: &str| name.to_lowercase().contains("runtime") && !name.starts_with("test") && !name.contains("Test");
    if reading.text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    let mut packages = Vec::new();
    for (line, text) in lines(reading.text).filter(|(_, text)| !text.starts_with('#') && !text.starts_with("empty=")) {
        let (coordinates, configurations) = text.split_once('=').unwrap_or((text, "runtime"));
        let locked = locked(coordinates, line).ok_or_else(|| format!("line {line}: not group:name:version"))?;
        packages.extend(configurations.split(',').any(is_for_the_app).then_some(locked));
    }
    Ok(packages.into_iter().collect())
}

/// A script is a program, so only coordinates that are written out in quotes are seen.
pub(super) fn read_script(reading: &Reading) -> Result<Graph, String> {
    let is_for_the_app =
        |text: &str| !["//", "/*", "*", "test", "androidTest", "classpath"].iter().any(|it| text.starts_with(it));
    let lines = lines(reading.text).filter(|(_, text)| is_for_the_app(text));
    let quoted = lines
        .flat_map(|(line, text)| text.split(['"', '\'']).skip(1).step_by(2).filter_map(move |it| locked(it, line)));
    Ok(runtimes(quoted, reading))
}

pub(super) fn read_catalog(reading: &Reading) -> Result<Graph, String> {
    let catalog: Catalog = Document::new("", reading.text).parse_toml().map_err(|_| "it is not a catalog in TOML")?;
    let library = |(alias, library): (&String, &Value)| {
        let text = |key: &str| library[key].as_str();
        let version = library["version"]["ref"].as_str().and_then(|name| catalog.versions.get(name));
        let version = version.unwrap_or(&library["version"]);
        let version = [version, &version["strictly"], &version["require"]].into_iter().find_map(Value::as_str);
        let module =
            text("module").map(str::to_owned).or_else(|| Some(format!("{}:{}", text("group")?, text("name")?)));
        let coordinates =
            library.as_str().map(str::to_owned).or_else(|| Some(format!("{}:{}", module?, version.unwrap_or("+"))))?;
        let defines = |text: &str| text.split('=').next().map(str::trim) == Some(alias) && text.contains([':', '{']);
        locked(&coordinates, lines(reading.text).find(|(_, text)| defines(text)).map_or(1, |(line, _)| line))
    };
    Ok(runtimes(catalog.libraries.iter().filter_map(library), reading))
}

fn runtimes(packages: impl Iterator<Item = Locked>, reading: &Reading) -> Graph {
    packages.filter(|locked| component(reading.ledger, &locked.name).is_some()).collect()
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, text)| !text.is_empty())
}

fn locked(coordinates: &str, line: usize) -> Option<Locked> {
    let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let mut parts = coordinates.split('@').next()?.splitn(3, ':');
    let (group, name, version) =
        (parts.next().filter(|it| is_name(it))?, parts.next().filter(|it| is_name(it))?, parts.next()?);
    let source = match version.split(':').all(is_name) && !version.starts_with("latest.") {
        true => Source::Maven,
        false => Source::Nowhere(
            "its version is settled only when Gradle runs; `gradle dependencies --write-locks` records it",
        ),
    };
    Some(Locked::new(&format!("{group}:{name}"), version, source, line))
}
