//! What the packages inside a target say about themselves.

use std::collections::BTreeMap;

use modelcut_formats::archive::Member;
use modelcut_manifests::Digest;
use modelcut_manifests::ledger::{EXECUTORCH, GGML};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::paths::{file_name, folder_of};

const NPM: &str = "package.json";
const WHEEL: &str = ".dist-info/METADATA";
/// Lists the files of a wheel, which once installed lie among those of every other.
const WHEEL_RECORD: &str = ".dist-info/RECORD";
/// Where llama.rn lists what it downloads at install.
const ARTIFACT_LIST: &str = "install/native-artifacts.json";
/// A file of each runtime's source, under the name that projects which embed it keep.
const SOURCES: [(&str, &str); 2] = [("/ggml.c", GGML), ("/runtime/executor/program.cpp", EXECUTORCH)];

#[derive(Default)]
pub struct Metadata {
    pub packages: Vec<Distribution>,
    /// By the root of the package that holds the list.
    pub artifact_lists: BTreeMap<String, Vec<Artifact>>,
    /// By the path of a file, the [`Distribution::wheel`] that lists it. Python sources are left out.
    pub listed_by: BTreeMap<String, String>,
    /// The text of each Gradle script and podspec, by its path.
    pub scripts: BTreeMap<String, String>,
    /// The path of each copy of a runtime's source, and its component.
    pub sources: Vec<(String, &'static str)>,
}

#[derive(Default)]
pub struct Distribution {
    /// What the paths of its files start with.
    pub root: String,
    /// Of a wheel: the path of its `.dist-info` folder, without that ending.
    pub wheel: Option<String>,
    pub name: String,
    pub version: String,
    /// How react-native-executorch pins the libraries that it downloads.
    pub native_libs_version: Option<String>,
    pub has_install_script: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub asset_name: String,
    pub sha256: Digest,
}

#[derive(Deserialize)]
struct ArtifactList {
    artifacts: Vec<Artifact>,
}

impl Metadata {
    pub fn is_wanted(path: &str) -> bool {
        root_of(path, NPM).or(root_of(path, ARTIFACT_LIST)).is_some()
            || path.ends_with(WHEEL)
            || path.ends_with(WHEEL_RECORD)
            || is_script(path)
            || SOURCES.iter().any(|(file, _)| path.ends_with(file))
    }

    /// Takes a file that only an app's build uses, and tells whether it is one.
    pub fn add_build_file(&mut self, Member { path, bytes, .. }: &Member) -> bool {
        let source = SOURCES.iter().find(|(file, _)| path.ends_with(file));
        self.sources.extend(source.map(|&(_, component)| (path.clone(), component)));
        self.scripts.extend(is_script(path).then(|| (path.clone(), String::from_utf8_lossy(bytes).into())));
        source.is_some() || is_script(path)
    }

    /// Fails if a file that may pin a download cannot be understood.
    pub fn add(&mut self, Member { path, bytes, .. }: &Member) -> Result<(), String> {
        let text = String::from_utf8_lossy(bytes);
        if let Some(root) = root_of(path, ARTIFACT_LIST) {
            self.artifact_lists.insert(root.to_owned(), json::<ArtifactList>(&text)?.artifacts);
        } else if let Some(root) = root_of(path, NPM) {
            match json(&text) {
                Ok(package) => self.packages.extend(npm_package(root, &package)),
                // Packages carry broken ones as test data.
                Err(cause) if text.contains("nativeLibsVersion") => return Err(cause),
                Err(_) => {}
            }
        } else if let Some(wheel) = path.strip_suffix(WHEEL_RECORD) {
            // Each line is a path, a digest and a size.
            let files = text.lines().filter_map(|line| line.rsplitn(3, ',').nth(2)).map(|file| file.trim_matches('"'));
            let files = files.filter(|file| !file.ends_with(".py") && !file.ends_with(".pyc"));
            self.listed_by.extend(files.map(|file| (format!("{}{file}", folder_of(wheel)), wheel.to_owned())));
        } else {
            self.packages.extend(wheel(path, &text));
        }
        Ok(())
    }
}

/// npm tolerates a byte order mark.
pub fn json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| format!("it is damaged ({error})"))
}

fn npm_package(root: &str, package: &Value) -> Option<Distribution> {
    let text = |key| package.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let native_libs_version = text("nativeLibsVersion");
    let hooks = ["preinstall", "install", "postinstall"];
    // Without a name it only sets a folder's module type.
    (package.get("name").is_some() || native_libs_version.is_some()).then(|| Distribution {
        root: root.to_owned(),
        wheel: None,
        name: text("name").unwrap_or_default(),
        version: text("version").unwrap_or_default(),
        native_libs_version,
        has_install_script: hooks.iter().any(|hook| package["scripts"].get(hook).is_some()),
    })
}

fn wheel(path: &str, text: &str) -> Option<Distribution> {
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let wheel = path.strip_suffix(WHEEL)?;
    Some(Distribution {
        root: folder_of(wheel).to_owned(),
        wheel: Some(wheel.to_owned()),
        name: field("Name:")?.to_lowercase().replace('_', "-"),
        version: field("Version:")?.to_owned(),
        ..Distribution::default()
    })
}

fn is_script(path: &str) -> bool {
    path.ends_with(".podspec") || ["build.gradle", "build.gradle.kts"].contains(&file_name(path))
}

fn root_of<'a>(path: &'a str, file: &str) -> Option<&'a str> {
    path.strip_suffix(file).filter(|root| folder_of(root) == *root)
}
