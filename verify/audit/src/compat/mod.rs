//! Will a model load on a runtime? Compares what the one needs with what the other holds.
//!
//! That is necessary, not sufficient: a pass means "nothing missing", never "will work".

mod builds;
mod executorch;
mod litert;

use std::collections::BTreeSet;

use modelcut_manifests::audit::{ModelCheck, Need, NeedKind, RuntimeCheck, Verdict};
use modelcut_manifests::ledger::GGML;
use semver::Version;

pub(crate) use self::builds::builds;
use self::builds::{Build, nearness};
use self::executorch::Runtime;
pub use self::executorch::{best, operators};
use crate::binary::Abi;
use crate::model::gguf::QWEN35_IMAGES;
use crate::paths::app_of;
use crate::{Facts, Loader, Model, Package};

/// The ABI of each system's phones, and how those of its emulators begin.
const PHONES: [(&str, &str); 2] = [("android-arm64-v8a", "android-"), ("ios-arm64", "ios-")];
/// How many of the models that nothing loads a report names.
const MAX_NAMED: usize = 20;

impl Package {
    /// Judges each ABI that has the model's loader and backends, and each of `abis` in any case.
    pub(crate) fn check(&self, model: &Model, mut abis: Vec<String>) -> ModelCheck {
        // An emulator's libraries say nothing of a phone's.
        let found = self.by_runtime(model, &[]);
        let served = || found.iter().filter(|(_, it)| it.verdict != Verdict::NotApplicable).map(|(_, it)| &it.abi);
        for (phone, family) in PHONES {
            if served().any(|abi| abi.starts_with(family))
                && served().all(|abi| abi != phone)
                && self.within(&model.scope).any(|binary| binary.abi.is_called(phone))
                && abis.iter().all(|name| Abi::named(name) != Abi::named(phone))
            {
                abis.push(phone.to_owned());
            }
        }
        let (found, mut runtimes): (Vec<Abi>, Vec<RuntimeCheck>) = self.by_runtime(model, &abis).into_iter().unzip();
        for name in abis.iter().filter(|name| !found.iter().any(|abi| abi.is_called(name))) {
            runtimes.push(judged(name, None, [model.loader.as_need()].iter(), |_| Verdict::Missing));
        }
        // What could not be read may be the very runtime or backend that an ABI lacks.
        let has_gap = self.has_gap_for(model);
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

    /// Whether one of its binaries is what loads `model`, or a part that could not be read may be.
    pub fn may_load(&self, model: &Model) -> bool {
        self.has_gap_for(model) || !self.by_runtime(model, &[]).is_empty()
    }

    /// Whether one of its tokenizers is known to refuse a step, which goes by the name of its class.
    pub fn lacks_tokenizer_step(&self, class: &str) -> bool {
        let needs = BTreeSet::from([Need { kind: NeedKind::TokenizerStep, name: class.to_owned() }]);
        self.binaries.iter().flat_map(|it| self.on_tokenizers(&needs, it)).any(|it| it.verdict == Verdict::Missing)
    }

    /// Keeps those of the models inside it that it answers for, and names the others as unread.
    pub(crate) fn sort_models(&mut self) {
        let mut others = Vec::new();
        for mut model in std::mem::take(&mut self.models) {
            // One app's runtime says nothing of another's model. But a split APK has its libraries in another split.
            let is_split =
                |app: &str| app.to_lowercase().ends_with(".apk!") && self.within(&format!("{app}lib/")).count() == 0;
            let app = app_of(&model.name);
            model.scope = app.filter(|app| !is_split(app)).unwrap_or_default().to_owned();
            // A library may hold a model for some other runtime, which its user brings. An app brings none,
            // unless what it has reads such files in another way.
            let has_runtime = self.within(&model.scope).any(|binary| binary.holds(model.loader.component(), None));
            let is_stranded = model.loader != Loader::Tokenizer && !has_runtime && !self.binaries.is_empty();
            if self.may_load(&model) || (app.is_some() && is_stranded) {
                self.models.push(model);
            } else {
                others.push(format!("{} is a model, and nothing here loads it", model.name));
            }
        }
        let more = others.len().saturating_sub(MAX_NAMED);
        self.target.skipped.extend(others.into_iter().take(MAX_NAMED));
        self.target.skipped.extend((more > 0).then(|| format!("{more} more models")));
    }

    fn has_gap_for(&self, model: &Model) -> bool {
        self.gaps.iter().any(|gap| gap.may_hide(Some(model.loader.component())))
    }

    fn within(&self, scope: &str) -> impl Iterator<Item = &Facts> {
        self.binaries.iter().filter(move |binary| binary.path.starts_with(scope))
    }

    fn by_runtime(&self, model: &Model, abis: &[String]) -> Vec<(Abi, RuntimeCheck)> {
        let binaries = self.within(&model.scope);
        match model.loader {
            Loader::Executorch => {
                builds(binaries.filter(|it| it.names.is_some())).map(|it| self.on_executorch(model, it, abis)).collect()
            }
            Loader::LlamaCpp => binaries.filter_map(|it| Some((it.abi, self.on_llama(model, it)?))).collect(),
            Loader::LitertLm => {
                let check = |binary| {
                    let library = litert::Library::of(self, binary)?;
                    let has = |need: &Need| model.signs.get(need).map_or(Verdict::Missing, |sign| library.has(sign));
                    Some((binary.abi, judged(binary.abi, Some(binary), model.needs.iter(), has)))
                };
                binaries.filter_map(check).collect()
            }
            Loader::Tokenizer => {
                binaries.flat_map(|it| self.on_tokenizers(&model.needs, it).map(|check| (it.abi, check))).collect()
            }
        }
    }

    /// A build that lacks the model's backend is let off, unless its ABI is among `abis`.
    fn on_executorch(&self, model: &Model, build: Build, abis: &[String]) -> (Abi, RuntimeCheck) {
        let (abi, core, runtime) = (build.abi, build.core, Runtime { package: self, build });
        // Without its backend, listing each of that backend's operators would only be noise.
        let backends = model.needs.iter().filter(|need| need.kind == NeedKind::Backend);
        let mut check = judged(abi, core, backends, |need| runtime.has(need));
        if check.verdict != Verdict::Missing {
            check = judged(abi, core, model.needs.iter(), |need| runtime.has(need));
        } else if !abis.iter().any(|name| abi.is_called(name)) {
            check.verdict = Verdict::NotApplicable;
        }
        (abi, check)
    }

    /// It reads tensors with its own ggml, or else with the nearest in its package.
    fn on_llama(&self, model: &Model, binary: &Facts) -> Option<RuntimeCheck> {
        let is_projector = model.needs.iter().any(|need| need.kind == NeedKind::Projector);
        let llama =
            binary.llama.as_ref().filter(|it| if is_projector { it.loads_projectors } else { it.loads_models })?;
        let ggmls = || {
            self.beside(binary)
                .filter_map(|it| Some(((it.path == binary.path, nearness(it, binary)), it.ggml.as_ref()?)))
        };
        let best = ggmls().map(|(rank, _)| rank).max();
        let ggmls = Vec::from_iter(ggmls().filter(|(rank, _)| Some(*rank) == best));
        Some(judged(binary.abi, Some(binary), model.needs.iter(), |need| match need.kind {
            NeedKind::TensorType => ggmls.iter().map(|(_, it)| it.has(&need.name)).max().unwrap_or(Verdict::Unknown),
            NeedKind::Feature if need.name == QWEN35_IMAGES => {
                let mut versions =
                    self.beside(binary).filter_map(|it| it.parts.get(GGML)).flat_map(|it| &it.versions).peekable();
                let is_recent = |text: &str| Version::parse(text).is_ok_and(|version| version.major >= 1);
                let is_known =
                    versions.peek().is_some() && versions.all(|it| it.value.as_deref().is_some_and(is_recent));
                if is_known { Verdict::Present } else { Verdict::Unknown }
            }
            _ => llama.has(need),
        }))
    }

    fn on_tokenizers(&self, needs: &BTreeSet<Need>, binary: &Facts) -> impl Iterator<Item = RuntimeCheck> {
        let (own, beside) =
            (binary.tokenizers.as_deref(), || self.beside(binary).filter_map(|it| it.tokenizers.as_deref()));
        let judged = |has: &dyn Fn(&Need) -> Verdict| judged(binary.abi, Some(binary), needs.iter(), has);
        let rust = own.and_then(|own| own.rust.as_ref()).map(|rust| judged(&|need| rust.has(need)));
        let cpp = own.filter(|own| own.cpp.is_reader() && !beside().flat_map(|it| &it.rust).any(|rust| rust.is_chosen));
        rust.into_iter().chain(cpp.map(|own| {
            // PCRE2 may be in a library of its own.
            let has_pcre2 = own.cpp.has_pcre2() || beside().any(|it| !it.cpp.is_reader() && it.cpp.has_pcre2());
            judged(&|need| own.cpp.has(need, has_pcre2))
        }))
    }
}

fn judged<'a>(
    abi: impl ToString,
    core: Option<&Facts>,
    needs: impl Iterator<Item = &'a Need> + Clone,
    has: impl Fn(&Need) -> Verdict,
) -> RuntimeCheck {
    let [missing, unknown] = [Verdict::Missing, Verdict::Unknown]
        .map(|verdict| Vec::from_iter(needs.clone().filter(|it| has(it) == verdict).cloned()));
    let verdict = needs.map(has).fold(Verdict::Present, Verdict::max);
    RuntimeCheck { abi: abi.to_string(), path: core.map(|core| core.path.clone()), verdict, missing, unknown }
}
