//! Will a model load on a runtime? Compares what the one needs with what the other holds.
//!
//! That is necessary, not sufficient: a pass means "nothing missing", never "will work".

#![deny(clippy::arithmetic_side_effects)]

mod carried;
mod executorch;
mod features;
mod immediates;
mod llama;
mod model;
mod names;
mod runtimes;
mod tails;
mod tokenizer;

use std::collections::BTreeSet;

use modelcut_manifests::audit::{ModelCheck, Need, NeedKind, RuntimeCheck, Verdict};

pub use self::llama::{Llama, TensorTypes};
pub use self::model::{Loader, Model};
pub use self::names::Names;
pub(super) use self::runtimes::builds;
pub use self::tokenizer::Tokenizers;
use crate::binary::Abi;
use crate::{Facts, Package};

pub const EXECUTORCH: &str = "executorch";

/// Judges each ABI that has the model's loader and backends, and each of `required_abis` in any case.
pub fn check(package: &Package, model: &Model, required_abis: &[String]) -> ModelCheck {
    let (abis, mut runtimes): (Vec<Abi>, Vec<RuntimeCheck>) =
        by_runtime(package, model, required_abis).into_iter().unzip();
    for name in required_abis.iter().filter(|name| !abis.iter().any(|abi| abi.is_called(name))) {
        runtimes.push(judged(name, None, vec![model.loader.as_need()], Vec::new()));
    }
    // What could not be read may be the very runtime or backend that an ABI lacks.
    let has_gap = package.has_gap_for(model);
    // The tokenizer shows only by the names of its classes, which a build may leave out.
    let may_be_unseen = has_gap || model.loader == Loader::Tokenizer;
    for runtime in runtimes.iter_mut().filter(|runtime| may_be_unseen && runtime.verdict == Verdict::Missing) {
        if runtime.missing.iter().all(|need| matches!(need.kind, NeedKind::Runtime | NeedKind::Backend)) {
            runtime.verdict = Verdict::Unknown;
            runtime.unknown.append(&mut runtime.missing);
        }
    }

    let verdict = match Verdict::worst(runtimes.iter().map(|runtime| runtime.verdict)) {
        Verdict::Present if has_gap => Verdict::Unknown,
        Verdict::NotApplicable if may_be_unseen => Verdict::Unknown,
        Verdict::NotApplicable => Verdict::Missing,
        verdict => verdict,
    };
    ModelCheck { path: model.name.clone(), sha256: model.sha256, verdict, runtimes }
}

impl Package {
    /// Whether one of its binaries is what loads `model`, or a part that could not be read may be.
    pub fn may_load(&self, model: &Model) -> bool {
        self.has_gap_for(model) || !by_runtime(self, model, &[]).is_empty()
    }

    fn has_gap_for(&self, model: &Model) -> bool {
        self.gaps.iter().any(|gap| gap.may_hide(Some(model.loader.component())))
    }
}

fn by_runtime(package: &Package, model: &Model, required_abis: &[String]) -> Vec<(Abi, RuntimeCheck)> {
    let mut checks = match model.loader {
        Loader::Executorch => executorch::check(package, model, required_abis),
        Loader::LlamaCpp => llama::check(package, model),
        Loader::Tokenizer => tokenizer::check(package, model),
    };
    checks.retain(|(_, check)| check.path.as_ref().is_none_or(|path| path.starts_with(&model.scope)));
    checks
}

/// For a loader that is one binary.
fn judged_by(binary: &Facts, model: &Model, has: impl Fn(&Need) -> Verdict) -> (Abi, RuntimeCheck) {
    let with = |verdict| model.needs.iter().filter(|need| has(need) == verdict).cloned().collect();
    (binary.abi, judged(binary.abi, Some(binary), with(Verdict::Missing), with(Verdict::Unknown)))
}

fn judged(abi: impl ToString, core: Option<&Facts>, missing: Vec<Need>, unknown: Vec<Need>) -> RuntimeCheck {
    let verdict = match (missing.is_empty(), unknown.is_empty()) {
        (false, _) => Verdict::Missing,
        (true, false) => Verdict::Unknown,
        (true, true) => Verdict::Present,
    };
    RuntimeCheck { abi: abi.to_string(), path: core.map(|core| core.path.clone()), verdict, missing, unknown }
}

/// The best that any of `binaries` has of `need`.
pub fn best<'a>(binaries: impl IntoIterator<Item = &'a Facts>, need: &Need) -> Verdict {
    let names = binaries.into_iter().filter_map(|binary| binary.names.as_deref());
    names.map(|names| names.has(need)).min().unwrap_or(Verdict::Missing)
}

/// The kernels, Vulkan operators and XNNPACK node types that any of `binaries` can list.
pub fn operators(binaries: &[Facts]) -> BTreeSet<Need> {
    binaries.iter().filter_map(|binary| binary.names.as_deref()).flat_map(Names::operators).collect()
}
