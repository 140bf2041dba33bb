//! Gradle's lock files and, since few projects have one, what its scripts, its catalogs and POMs ask for.

use std::path::Path;
use std::sync::LazyLock;

use modelcut_manifests::document::Document;
use regex::Regex;
use serde_json::Value;

use crate::paths::is_plain;
use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source};

/// How the lines of a script begin that bring nothing into an app.
const UNSHIPPED: [&str; 8] = ["//", "/*", "*", "classpath", "compileOnly", "annotationProcessor", "kapt", "ksp"];
/// Coordinates that are given as named arguments.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"group\s*[:=]\s*"(.*?)",\s*name\s*[:=]\s*"(.*?)"(?:,\s*version\s*[:=]\s*"(.*?)")?"#)
        .expect("a valid pattern")
});

/// Each line is `group:name:version=configurations`. In the older format, the file's name is the configuration.
pub fn read_lock(text: &str, _: &Path) -> Result<Graph, String> {
    // A flavour may be called anything, but the type of build comes after it.
    let is_for_the_app = |name: &str| {
        let variant = name.find("Runtime").or(name.find("runtime")).map(|end| name[..end].trim_end_matches("Fixtures"));
        variant.is_some_and(|variant| variant != "test" && !variant.ends_with("Test"))
    };
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    let mut packages = Vec::new();
    for (line, text) in lines(text).filter(|(_, text)| !text.starts_with('#') && !text.starts_with("empty=")) {
        let (coordinates, configurations) = text.split_once('=').unwrap_or((text, "runtime"));
        let locked = locked(coordinates, line).filter(|it| !it.version.is_empty());
        let locked = locked.ok_or_else(|| format!("line {line}: not group:name:version"))?;
        packages.extend(configurations.split(',').any(is_for_the_app).then_some(locked));
    }
    Ok(packages.into_iter().collect())
}

/// A script is a program, so only coordinates that are written out in quotes are seen.
pub fn read_script(text: &str, _: &Path) -> Result<Graph, String> {
    let text = text.replace('\'', "\"");
    let text = NAMED.replace_all(&text, r#""$1:$2:$3""#);
    let is_for_tests = |text: &str| {
        ["test", "androidTest"]
            .iter()
            .filter_map(|it| text.strip_prefix(it))
            .any(|it| it.starts_with(char::is_uppercase))
    };
    let lines =
        lines(&text).filter(|(_, text)| !is_for_tests(text) && !UNSHIPPED.iter().any(|it| text.starts_with(it)));
    let quoted =
        lines.flat_map(|(line, text)| text.split('"').skip(1).step_by(2).filter_map(move |it| locked(it, line)));
    // Times, hosts and the paths of tasks have colons too.
    let is_artifact = |Locked { name, version, .. }: &Locked| {
        name.split(':').all(|part| part.starts_with(char::is_alphabetic))
            && (name.split(':').take(1).any(|group| group.contains('.')) || version.starts_with(char::is_numeric))
    };
    Ok(quoted.filter(is_artifact).collect())
}

pub fn read_catalog(text: &str, _: &Path) -> Result<Graph, String> {
    let catalog: Value = Document::new("", text).parse_toml().map_err(|_| "it is not a catalog in TOML")?;
    let library = |(alias, library): (&String, &Value)| {
        let field = |key: &str| library[key].as_str();
        let version = library["version"]["ref"].as_str().map_or(&library["version"], |name| &catalog["versions"][name]);
        let version = [version, &version["strictly"], &version["require"]].into_iter().find_map(Value::as_str);
        let module =
            field("module").map(str::to_owned).or_else(|| Some(format!("{}:{}", field("group")?, field("name")?)));
        let versioned = module.map(|module| format!("{module}:{}", version.unwrap_or_default()));
        let coordinates = library.as_str().map(str::to_owned).or(versioned)?;
        let defines = |text: &str| text.split('=').next().map(str::trim) == Some(alias) && text.contains([':', '{']);
        locked(&coordinates, lines(text).find(|(_, text)| defines(text)).map_or(1, |(line, _)| line))
    };
    Ok(catalog["libraries"].as_object().into_iter().flatten().filter_map(library).collect())
}

/// What an artifact needs when it runs.
pub fn read_pom(text: &str) -> Vec<Locked> {
    fn element<'a>(text: &'a str, name: &str) -> &'a str {
        let rest = text.split_once(&format!("<{name}>")).unwrap_or_default().1;
        rest.split_once(&format!("</{name}>")).unwrap_or_default().0.trim()
    }
    let text = text.replacen(element(text, "dependencyManagement"), "", 1).replacen(element(text, "build"), "", 1);
    let is_needed =
        |it: &&str| element(it, "optional") != "true" && ["", "compile", "runtime"].contains(&element(it, "scope"));
    let coordinates = |it| ["groupId", "artifactId", "version"].map(|name| element(it, name)).join(":");
    text.split("<dependency>").skip(1).filter(is_needed).filter_map(|it| locked(&coordinates(it), 0)).collect()
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, text)| !text.is_empty())
}

fn locked(coordinates: &str, line: usize) -> Option<Locked> {
    let is_name = |part: &str| !part.is_empty() && !part.contains('+') && is_plain(part);
    let (group, rest) = coordinates.split('@').next()?.split_once(':')?;
    let (name, version) = rest.split_once(':').unwrap_or((rest, ""));
    let source = match rest.split(':').all(is_name) && !version.is_empty() && !version.starts_with("latest.") {
        true => Source::Maven,
        false => Source::Nowhere(
            "its version is settled only when Gradle runs; `gradle dependencies --write-locks` records it",
        ),
    };
    let is_artifact = is_name(group) && name.split('$').next().is_some_and(is_name);
    is_artifact.then(|| Locked::new(&format!("{group}:{name}"), version, source, line))
}
