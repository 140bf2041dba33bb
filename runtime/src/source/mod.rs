//! Builds a runtime from pinned source, by the manifest's recipe. It knows nothing of any one project.
//!
//! A [`Builder`] first proves what the source holds, and then builds one target at a time. `tree` puts the source on
//! disk, `proof` judges it, `cmake` compiles it and `outputs` keeps what was asked for. Both steps are cached.

mod built;
mod cmake;
mod entry;
mod git;
mod log;
mod outputs;
mod pack;
mod pattern;
mod proof;
mod tools;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::disk::Scratch;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::receipt::{self, Receipt};
use modelcut_manifests::recipe::{BuildTarget, HOST, Recipe};

pub use self::built::{Built, replace_folder};
use self::entry::{USED, key, read_json, write_json};
use self::log::Log;
pub use self::pack::pack;
pub use self::proof::Findings;
use self::tools::{Tools, Used};
use self::tree::{Patch, Tree};

const PROOFS: Bucket = Bucket::new("proofs", 1);
const BUILDS: Bucket = Bucket::new("builds", 2);
/// Apart from the builds, so that the log of one that failed or was killed is kept.
const LOGS: Bucket = Bucket::unsealed("build-logs", 1);

const FINDINGS: &str = "findings.json";

pub struct Builder<'a> {
    recipe: &'a Recipe,
    fetcher: &'a Fetcher<'a>,
    patches: Vec<Patch>,
    /// Of all that decides what the patched source is.
    source: Digest,
}

/// Why findings are not cached.
enum NotCached {
    Refused(Box<Findings>),
    Failed(Error),
}

impl From<Error> for NotCached {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl<'a> Builder<'a> {
    /// Reads the patches, and refuses a repository with uncommitted changes.
    pub fn new(recipe: &'a Recipe, fetcher: &'a Fetcher<'a>) -> Result<Self, Error> {
        tree::require_clean(&recipe.source)?;
        let patches = recipe.patches.iter().map(|path| Patch::read(path)).collect::<Result<Vec<_>, _>>()?;
        let records: Vec<_> = patches.iter().map(Patch::record).collect();
        let source = key((env!("CARGO_PKG_VERSION"), tree::identity(&recipe.source), &recipe.folder, records));
        Ok(Self { recipe, fetcher, patches, source })
    }

    /// What the patched source shows of the ledger's fixes. Nothing of it is run.
    ///
    /// Only findings that `will_do` are cached, as a commit that is fetched later may settle the others.
    pub fn prove(
        &self,
        ledger: &Ledger,
        required: &[String],
        will_do: impl Fn(&Findings) -> bool,
    ) -> Result<Findings, Error> {
        let Fetcher { cache, progress, .. } = *self.fetcher;
        let place = self.recipe.source.to_string();
        let key = key((self.source, place, ledger.digest(), required, &self.recipe.required, self.recipe.smoke));
        let read = |entry: &Path| read_json(&entry.join(FINDINGS));
        let entry = cache.checked_entry(PROOFS, key, progress, read, |entry| {
            let work = Scratch::within(entry.parent().unwrap_or(entry))?;
            let tree = Tree::unpack(self.recipe, &self.patches, work.path(), self.fetcher)?;
            let findings = Findings::of(&tree, self.recipe, ledger, required, progress)?;
            if !will_do(&findings) {
                return Err(NotCached::Refused(Box::new(findings)));
            }
            Ok(write_json(&entry.join(FINDINGS), &findings)?)
        });
        match entry {
            Ok(findings) => Ok(findings),
            Err(NotCached::Refused(findings)) => Ok(*findings),
            Err(NotCached::Failed(error)) => Err(error),
        }
    }

    /// Compiles `target`, unless the cache has it from the same inputs and tools.
    pub fn build(&self, target: &BuildTarget, findings: &Findings) -> Result<Built, Error> {
        let (recipe, Fetcher { cache, progress, .. }) = (self.recipe, self.fetcher);
        let tools = Tools::find(recipe, target)?;
        let key = key((self.source, &recipe.name, &target.settings, &target.outputs, &tools, cmake::PRELUDE));
        let read = |entry: &Path| {
            let used: Used = read_json(&entry.join(USED))?;
            used.is_current(&tools).then(|| Built::open(entry).ok())?
        };
        let mut built = cache.checked_entry(BUILDS, key, *progress, read, |entry| {
            let log = cache.entry(LOGS, key, *progress, |_| Ok::<(), Error>(()))?.join(log::FILE_NAME);
            self.compile(target, &tools, findings, &log, entry)
        })?;
        // The binaries do not depend on these, which may have changed since they were built.
        built.receipt.target = target.name.clone();
        built.receipt.smoke = recipe.smoke.filter(|_| target.name == HOST);
        built.receipt.source = findings.source.clone();
        built.receipt.fixes = findings.fixes.clone();
        Ok(built)
    }

    fn compile(
        &self,
        target: &BuildTarget,
        tools: &Tools,
        findings: &Findings,
        log: &Path,
        entry: &Path,
    ) -> Result<(), Error> {
        let (recipe, progress) = (self.recipe, self.fetcher.progress);
        let label = format!("{} for {}", recipe.name, target.name);
        // A fresh source for each target, as some projects write into theirs.
        let scratch = Scratch::within(entry.parent().unwrap_or(entry))?;
        let work: PathBuf = scratch.path().canonicalize().at(scratch.path())?;
        let tree = Tree::unpack(recipe, &self.patches, &work, self.fetcher)?;
        let used = cmake::run(&tree.project, &work, &target.settings, tools, &mut Log::create(log, &label, progress)?)?;
        let outputs = outputs::collect(&label, target, &tree.project, &work, entry)?;
        let receipt = Receipt {
            version: Receipt::VERSION,
            name: recipe.name.clone(),
            target: target.name.clone(),
            smoke: None,
            source: findings.source.clone(),
            folder: recipe.folder.clone(),
            patches: self.patches.iter().map(Patch::record).collect(),
            toolchain: tools.record(&used),
            settings: tools::for_publication(&target.settings),
            fixes: findings.fixes.clone(),
            copied: outputs::copied(&outputs, &work),
            outputs,
        };
        fs::copy(log, entry.join(log::FILE_NAME)).at(log)?;
        write_json(&entry.join(receipt::FILE_NAME), &receipt)?;
        write_json(&entry.join(USED), &used)
    }
}
