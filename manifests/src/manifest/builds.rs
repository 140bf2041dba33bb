//! `[[builds]]` as it is written, and its checking.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::checker::Checker;
use super::hub_model::is_commit;
use crate::document::{Span, suggest};
use crate::ledger::Ledger;
use crate::reading::spanned::{Spanned, Word};
use crate::reading::texts::Texts;
use crate::recipe::{
    ArchiveLocation, BUILD_FOLDER, BuildTarget, Git, HOST, Layout, Recipe, SOURCE_FOLDER, Settings, Source, is_within,
};
use crate::runtime::RuntimePin;
use crate::{Location, RuntimeKind};

/// The builder's own hook, by which it keeps paths out of binaries.
const RESERVED_OPTION: &str = "CMAKE_PROJECT_INCLUDE_BEFORE";

type Options = BTreeMap<String, Spanned<Value>>;
type Outputs = BTreeMap<String, Spanned<Texts>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[builds]] table")]
pub struct Build {
    name: Word,
    source: Spanned<WrittenSource>,
    #[serde(default)]
    patches: Vec<Spanned<PathBuf>>,
    #[serde(default)]
    require: Vec<Word>,
    #[serde(default)]
    environment: Vec<Word>,
    smoke: Option<Spanned<RuntimeKind>>,
    pack: Option<Spanned<Layout>>,
    // What its targets have in common.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    options: Options,
    #[serde(default)]
    build: Vec<Word>,
    #[serde(default)]
    outputs: Outputs,
    #[serde(default)]
    targets: BTreeMap<Word, WrittenTarget>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ git = \"...\", commit = \"...\" }, or an archive with its sha256")]
struct WrittenSource {
    git: Option<Word>,
    commit: Option<Word>,
    submodules: Option<Vec<Word>>,
    #[serde(default)]
    mirrors: BTreeMap<Word, Word>,
    path: Option<Spanned<PathBuf>>,
    url: Option<Word>,
    package: Option<Word>,
    sha256: Option<Word>,
    folder: Option<Word>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [builds.targets.NAME] table")]
struct WrittenTarget {
    preset: Option<String>,
    toolchain: Option<Spanned<PathBuf>>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    options: Options,
    build: Option<Vec<Word>>,
    #[serde(default)]
    outputs: Outputs,
}

impl Checker<'_> {
    pub fn builds(&mut self, builds: &[Build], sdk: &RuntimePin, ledger: &Ledger) -> Vec<Recipe> {
        let (mut names, mut kinds) = (BTreeSet::new(), BTreeSet::new());
        for Build { name, smoke, .. } in builds {
            self.own_folder(name.get_ref(), name.span(), &mut names);
            let Some(kind) = smoke else { continue };
            if !kinds.insert(kind.get_ref().component()) {
                self.complain(kind.span(), "another build is this runtime already", "remove `smoke` from one of them");
            } else if *kind.get_ref() == RuntimeKind::Executorch && *sdk != RuntimePin::default() {
                self.complain(kind.span(), "this build takes the place of the SDK", "remove the [runtime] table");
            } else if *kind.get_ref() == RuntimeKind::LitertLm {
                let hint = "remove `smoke`, and pin a wheel of your build under [litert_lm]";
                self.complain(kind.span(), "LiteRT-LM is run only from a wheel", hint);
            }
        }
        builds.iter().filter_map(|build| self.recipe(build, ledger)).collect()
    }

    fn recipe(&mut self, build: &Build, ledger: &Ledger) -> Option<Recipe> {
        self.check_targets(build);
        let shared = (self.options(&build.options), self.outputs(&build.outputs));
        let target = |(name, target): (&Word, &WrittenTarget)| {
            let (mut options, mut outputs) = shared.clone();
            options.extend(self.options(&target.options));
            outputs.extend(self.outputs(&target.outputs));
            if build.outputs.is_empty() && target.outputs.is_empty() {
                self.complain(name.span(), "this target keeps nothing", r#"add `outputs = { "lib/" = "build/*.so" }`"#);
            }
            let goals = target.build.as_ref().unwrap_or(&build.build).iter().filter_map(|goal| self.word(goal));
            let settings = Settings { preset: target.preset.clone(), options, build: goals.collect() };
            let toolchain = target.toolchain.as_ref().and_then(|path| self.toolchain(path));
            BuildTarget { name: name.get_ref().clone(), toolchain, settings, outputs }
        };
        Some(Recipe {
            name: build.name.get_ref().clone(),
            targets: build.targets.iter().map(target).collect(),
            folder: build.source.get_ref().folder.as_ref().and_then(|folder| self.inner_path(folder)),
            patches: build.patches.iter().filter_map(|patch| self.file(patch)).collect(),
            required: self.fixes(&build.require, ledger),
            environment: build.environment.iter().filter_map(|name| self.word(name)).collect(),
            smoke: build.smoke.clone().map(Spanned::into_inner),
            pack: build.pack.clone().map(Spanned::into_inner),
            source: self.build_source(build.source.get_ref(), build.source.span())?,
        })
    }

    fn check_targets(&mut self, Build { name, smoke, pack, targets, .. }: &Build) {
        let mut taken = BTreeSet::from_iter(pack.iter().map(|layout| layout.get_ref().to_string()));
        targets.keys().for_each(|target| self.own_folder(target.get_ref(), target.span(), &mut taken));
        let has = |wanted: &str| targets.keys().any(|target| target.get_ref() == wanted);
        if targets.is_empty() {
            self.complain(name.span(), "this build has no target", "add [builds.targets.host]");
        } else if let Some(kind) = smoke.as_ref().filter(|_| !has(HOST)) {
            self.complain(kind.span(), "a smoke runtime runs on this machine", "add [builds.targets.host]");
        }
        let Some(layout) = pack else { return };
        let known = layout.get_ref().targets();
        for target in targets.keys().filter(|target| ![known, &[HOST]].concat().contains(&target.get_ref().as_str())) {
            let advice = suggest(target.get_ref(), known.iter().copied());
            self.complain(target.span(), format!("{} downloads no such target", layout.get_ref()), advice);
        }
        if targets.len() == 1 && has(HOST) {
            self.complain(layout.span(), "there is nothing to pack", format!("add a target from {}", known.join(", ")));
        }
    }

    fn build_source(&mut self, source: &WrittenSource, span: Span) -> Option<Source> {
        let location = match (&source.git, &source.path, &source.url, &source.package) {
            (Some(git), None, None, None) if source.sha256.is_none() => return self.git(git, source).map(Source::Git),
            (None, Some(path), None, None) if self.folder.join(path.get_ref()).is_dir() => {
                self.refuse(path.span(), "`path` names an archive", "give a repository as `git`, with its `commit`")
            }
            (None, Some(path), None, None) => {
                self.unpinned(path, "file", Path::is_file).map(Location::Path).map(ArchiveLocation::File)
            }
            (None, None, Some(url), None) => self.url(url).map(ArchiveLocation::File),
            (None, None, None, Some(package)) => self.parse(package).map(ArchiveLocation::Package),
            _ => {
                let forms = "give `git` with `commit`, or one of `path`, `url` and `package` with `sha256`";
                self.refuse(span.clone(), "a source comes from one place, and has one pin", forms)
            }
        }?;
        if source.commit.is_some() || source.submodules.is_some() || !source.mirrors.is_empty() {
            self.complain(span.clone(), "an archive has no commit and no submodules", "give a repository as `git`");
        }
        let unpinned = ("this archive is not pinned", "add its `sha256`, as `sha256sum` prints it");
        let sha256 = self.accept(span, source.sha256.as_ref().ok_or(unpinned))?;
        Some(Source::Archive { location, sha256: self.parse(sha256)? })
    }

    fn git(&mut self, repository: &Word, source: &WrittenSource) -> Option<Git> {
        let advice = "give all 40 digits of the `commit`, as `git rev-parse` prints them";
        let commit = match source.commit.as_ref().map(|word| (word.span(), word.get_ref().trim())) {
            Some((_, commit)) if is_commit(commit) => Some(commit.to_lowercase()),
            Some((span, name)) => {
                self.refuse(span, format!("`{name}` is no full commit, and a branch or a tag can move"), advice)
            }
            None => self.refuse(repository.span(), "this repository is not pinned", advice),
        };
        let paths = |paths: &Vec<Word>| paths.iter().filter_map(|path| self.inner_path(path)).collect();
        let submodules = source.submodules.as_ref().map(paths);
        let mirror = |(path, place): (&Word, &Word)| Some((self.inner_path(path)?, self.location(place)?));
        let mirrors = source.mirrors.iter().filter_map(mirror).collect();
        Some(Git { repository: self.location(repository)?, commit: commit?, submodules, mirrors })
    }

    fn location(&mut self, word: &Word) -> Option<Location> {
        let text = word.get_ref().trim();
        match Location::of_repository(text, self.folder) {
            Location::Path(_) => {
                self.unpinned(&Spanned::new(word.span(), text.into()), "folder", Path::is_dir).map(Location::Path)
            }
            url => Some(url),
        }
    }

    fn toolchain(&mut self, path: &Spanned<PathBuf>) -> Option<PathBuf> {
        if path.get_ref().to_string_lossy().starts_with('$') { Some(path.get_ref().clone()) } else { self.file(path) }
    }

    fn options(&mut self, options: &Options) -> BTreeMap<String, String> {
        let option = |(name, value): (&String, &Spanned<Value>)| {
            let text = match value.get_ref() {
                _ if name.split(':').next() == Some(RESERVED_OPTION) => {
                    Err(("modelcut sets this option itself", "use CMAKE_PROJECT_INCLUDE"))
                }
                _ if name.is_empty() || name.starts_with('-') || name.contains(['=', ' ']) => {
                    Err(("this is not the name of a CMake variable", "write NAME = value, without -D"))
                }
                Value::Boolean(is_on) => Ok(if *is_on { "ON" } else { "OFF" }.to_owned()),
                Value::Integer(number) => Ok(number.to_string()),
                Value::String(text) => Ok(text.clone()),
                _ => Err(("an option is text, a whole number, true or false", "put it in quotes")),
            };
            Some((name.clone(), self.accept(value.span(), text)?))
        };
        options.iter().filter_map(option).collect()
    }

    fn outputs(&mut self, outputs: &Outputs) -> BTreeMap<String, Vec<String>> {
        let is_rooted = |pattern: &String| [BUILD_FOLDER, SOURCE_FOLDER].iter().any(|root| pattern.starts_with(root));
        let output = |(place, written): (&String, &Spanned<Texts>)| {
            let patterns = written.get_ref().to_vec();
            if place != "./" && !is_within(place.strip_suffix('/').unwrap_or(place)) {
                let advice = "write a folder such as lib/, or a file's path";
                self.refuse(written.span(), format!("`{place}` is no place among the outputs"), advice)
            } else if patterns.is_empty() || !patterns.iter().all(|pattern| is_rooted(pattern) && is_within(pattern)) {
                let advice = "begin each with build/ or source/";
                self.refuse(written.span(), "an output is in the build tree or in the source", advice)
            } else {
                Some((place.clone(), patterns))
            }
        };
        outputs.iter().filter_map(output).collect()
    }

    fn inner_path(&mut self, path: &Word) -> Option<String> {
        let text = path.get_ref().trim().trim_start_matches("./").trim_end_matches('/');
        let outside =
            ("this is not a path within the source", "write it from the source's top, with / between folders");
        self.accept(path.span(), is_within(text).then(|| text.to_owned()).ok_or(outside))
    }

    /// A name that no program could take for an option.
    fn word(&mut self, word: &Word) -> Option<String> {
        let text = word.get_ref().trim();
        let is_name = !text.is_empty() && !text.starts_with('-') && !text.contains(['=', ' ']);
        let advice = ("this is not a name", "list each name by itself");
        self.accept(word.span(), is_name.then(|| text.to_owned()).ok_or(advice))
    }
}
