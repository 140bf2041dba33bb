//! The inference runtimes that an audit recognises, as `components.toml` describes them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Trace;

pub const EXECUTORCH: &str = "executorch";
pub const GGML: &str = "ggml";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Component {
    /// What the binary with the runtime's core holds.
    pub core: Vec<Trace>,
    pub backends: BTreeMap<String, ComponentBackend>,
    /// A source with any of these files is this runtime's.
    #[serde(default)]
    pub sources: Vec<String>,
    /// Its backends are never libraries of their own.
    #[serde(default)]
    pub monolithic: bool,
    /// What ships is patched, so no fix may be inferred from its version.
    #[serde(default)]
    pub forked: bool,
    /// Functions that return its version and commit as constant text.
    pub version_function: Option<String>,
    pub commit_function: Option<String>,
    /// The makers' own packages, whose version is the component's.
    #[serde(default)]
    pub distributions: Vec<String>,
    /// Words in the names of the packages that ship it, on npm and elsewhere.
    pub npm: Vec<String>,
    /// The npm packages that apps run our files with, which `init` looks for.
    #[serde(default)]
    pub app_libraries: Vec<String>,
    /// The npm packages that, if they do not hold it, get it with an install script.
    #[serde(default)]
    pub installers: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ComponentBackend {
    /// What a model file calls it.
    pub id: Option<String>,
    pub marks: Vec<Trace>,
}

impl Component {
    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        self.core.iter().chain(self.backends.values().flat_map(|backend| &backend.marks))
    }
}
