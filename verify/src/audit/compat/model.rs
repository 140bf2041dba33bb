//! The names that a file needs of whatever loads it: a `.pte`, a GGUF or a `tokenizer.json`.

use std::collections::BTreeSet;
use std::path::Path;

use modelcut_artifacts::identify::{self, ModelFile};
use modelcut_artifacts::progress::Silent;
use modelcut_artifacts::pte::read::{Summary, VULKAN, XNNPACK};
use modelcut_artifacts::text::read_json;
use modelcut_artifacts::{Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Need, NeedKind};

use super::tokenizer::Steps;
use super::{EXECUTORCH, llama};
use crate::smoke::whole_header;

#[derive(Clone, Debug)]
pub struct Model {
    /// What reports call it.
    pub name: String,
    pub sha256: Digest,
    pub loader: Loader,
    pub needs: BTreeSet<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    Executorch,
    LlamaCpp,
    /// ExecuTorch's C++ tokenizer.
    Tokenizer,
}

impl Model {
    pub fn read(path: &Path, name: impl Into<String>) -> Result<Self, Error> {
        let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let (loader, needs) = match identify::model_file(path)? {
            Some(ModelFile::Foreign(outline)) if outline.format.eq_ignore_ascii_case("gguf") => {
                (Loader::LlamaCpp, llama::needs(&whole_header(path)?).collect())
            }
            None if is_json => (Loader::Tokenizer, read_json::<Steps>(path)?.needs().collect()),
            _ => (Loader::Executorch, of_program(&Summary::read(path)?)),
        };
        Ok(Self { name: name.into(), sha256: disk::sha256(path, &Silent)?, loader, needs })
    }
}

impl Loader {
    pub(super) fn as_need(self) -> Need {
        let name = match self {
            Self::Executorch => EXECUTORCH,
            Self::LlamaCpp => "llama.cpp",
            Self::Tokenizer => "executorch's tokenizer",
        };
        Need { kind: NeedKind::Runtime, name: name.to_owned() }
    }

    /// The component of the ledger that it ships with.
    pub(super) fn component(self) -> &'static str {
        if self == Self::LlamaCpp { "ggml" } else { EXECUTORCH }
    }
}

fn of_program(summary: &Summary) -> BTreeSet<Need> {
    let need = |kind, name: &str| Need { kind, name: name.to_owned() };
    let mut needs = BTreeSet::from([Loader::Executorch.as_need()]);
    needs.extend(summary.kernels().into_iter().map(|kernel| need(NeedKind::Kernel, kernel)));
    for delegate in summary.delegates() {
        needs.insert(need(NeedKind::Backend, &delegate.backend));
        let kind = match delegate.backend.as_str() {
            VULKAN => NeedKind::VulkanOperator,
            XNNPACK => NeedKind::XnnpackNode,
            _ => continue,
        };
        needs.extend(delegate.operators.iter().flatten().map(|(name, _)| need(kind, name)));
        needs.extend(delegate.shaders.iter().map(|name| need(NeedKind::Shader, name)));
    }
    needs
}
