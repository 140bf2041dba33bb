//! Decides what a release will do, without the network and without writing anything.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use modelcut_bundle::sign::SigningKey;
use modelcut_fleet::check_names;
use modelcut_fleet::results::Results;
use modelcut_fleet::rules::Rules;
use modelcut_manifests::fleet::{Facts, fact};
use modelcut_manifests::lock::Lock;
use modelcut_manifests::manifest::{Manifest, Model, Tag, Variant};
use modelcut_manifests::share::Share;
use modelcut_manifests::{RuntimeKind, Target};
use schemars::JsonSchema;
use serde::Serialize;

use super::Budget;
use super::preflight::{self, Shipped};

const SUPPLY_LLAMA_CPP: &str = r#"GGUF files are tested on llama.cpp, and the manifest does not build it
  hint: add a [[builds]] table with smoke = "llama.cpp", as in manifests/examples/llama-cpp.toml,
    or release the variant without running it, by giving it a reason: untested = "tested in the app's own CI""#;

const SUPPLY_A_RUNTIME: &str = r#"the ExecuTorch SDK has no Vulkan backend, and the manifest names none that this machine can run
  hint: name the package that your app ships, and the files are run on its Android library:
      [[audit.ships]]
      package = "npm:react-native-executorch@0.9.3"
    or build the backend as a shared library for this machine, and list it under [[backend_libraries]],
    or release the variant without running it, by giving it a reason: untested = "CI has no GPU""#;

pub struct Plan {
    pub manifest: Manifest,
    /// The one beside the manifest, if there is one.
    pub lock: Option<Lock>,
    pub results: Results,
    /// The built-in ones, and the manifest's.
    pub rules: Rules,
    pub destination: Destination,
    /// What each of the manifest's `ships` comes to.
    pub ships: Vec<Shipped>,
    /// `None` for the whole release.
    pub share: Option<Share>,
    pub options: Options,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Destination {
    pub tag: Tag,
    #[serde(skip)]
    pub out: PathBuf,
    pub folder: PathBuf,
    pub zip: PathBuf,
}

impl Destination {
    pub fn is_taken(&self) -> bool {
        self.folder.exists() || self.zip.exists()
    }
}

/// How a release is run. None of it changes an artifact.
#[derive(Default)]
pub struct Options {
    /// Refuse inputs that are not the lock's.
    pub locked: bool,
    /// Run the smoke tests that have passed before.
    pub retest: bool,
    /// Leave out the smoke test's cases.
    pub payload_only: bool,
    pub budget: Budget,
    /// What the tag is signed with.
    pub key: Option<SigningKey>,
}

impl Plan {
    pub fn new(manifest: Manifest, tag: Option<Tag>, out: PathBuf, options: Options) -> Result<Self> {
        let Some(tag) = tag.or(manifest.tag.clone()) else {
            bail!("{}: names no tag\nhint: add `tag = \"v0.1.0\"` below its version, or pass --tag", manifest.name());
        };
        ensure!(
            !manifest.models.is_empty(),
            "{}: names no model\nhint: add a [[models]] table, or build its runtimes with `modelcut runtime build`",
            manifest.name()
        );
        let ships = preflight::ships(&manifest)?;
        let results = Results::read(&manifest.defaults.results)?;
        let rules = Rules::load(&manifest.defaults.rules, &manifest.audit.ledger)?;
        // A slip in a name should not cost an export.
        let facts = |model: &Model| Facts::from([(fact::MODEL.to_owned(), model.name.clone())]);
        check_names(&results, &rules, &Vec::from_iter(manifest.models.iter().map(facts)))?;
        let lock = Lock::read(&manifest.lock_path)?;
        ensure!(
            lock.is_some() || !options.locked,
            "{}: there is no such lock, and --locked needs one\nhint: write it with `modelcut update`, and commit it",
            manifest.lock_path.display()
        );
        let (folder, zip) = (out.join(tag.to_string()), out.join(format!("{tag}.zip")));
        let destination = Destination { tag, out, folder, zip };
        Ok(Self { manifest, lock, results, rules, ships, destination, share: None, options })
    }

    /// The same plan for one share, or for the whole.
    pub fn only(self, share: Option<Share>) -> Result<Self> {
        let (name, most) = (self.manifest.name(), self.manifest.variants().count());
        let count = share.map_or(1, |share| usize::from(share.count()));
        ensure!(count <= most, "{name}: has too few variants for {count} shares\nhint: ask for {most} at most");
        Ok(Self { share, ..self })
    }

    /// The variants of a share, or all, each with the index of its model.
    pub fn variants(&self, share: Option<Share>) -> impl Iterator<Item = (usize, &Model, &Variant)> {
        let total = self.manifest.variants().count();
        let all = self.manifest.models.iter().enumerate();
        let all = all.flat_map(|(index, model)| model.variants.iter().map(move |variant| (index, model, variant)));
        let taken = all.enumerate().filter(move |(position, _)| share.is_none_or(|it| it.takes(*position, total)));
        taken.map(|(_, variant)| variant)
    }

    /// The models of which this run makes any variant, each with its index and those variants.
    pub fn models(&self) -> impl Iterator<Item = (usize, &Model, Vec<&Variant>)> {
        self.manifest.models.iter().enumerate().filter_map(|(index, model)| {
            let own = self.variants(self.share).filter(|(owner, ..)| *owner == index);
            let variants: Vec<&Variant> = own.map(|(.., variant)| variant).collect();
            (!variants.is_empty()).then_some((index, model, variants))
        })
    }

    /// Whether this run makes any variant of the model at `index`.
    pub fn builds_model(&self, index: usize) -> bool {
        self.variants(self.share).any(|(model, ..)| model == index)
    }

    /// Objects to each variant of a share, or of all, that is to be tested and cannot run, and says what to do.
    pub fn unrunnable(&self, share: Option<Share>, can_run: impl Fn(Target) -> bool) -> Vec<String> {
        let has_llama = self.manifest.smoke_build(RuntimeKind::LlamaCpp).is_some();
        let (mut objections, mut remedies) = (Vec::new(), BTreeSet::new());
        for (_, model, variant) in self.variants(share).filter(|(.., variant)| variant.untested.is_none()) {
            let (is_runnable, remedy) = match variant.options.backend.runtime() {
                RuntimeKind::LlamaCpp => (has_llama, SUPPLY_LLAMA_CPP),
                RuntimeKind::Executorch | RuntimeKind::LitertLm => (can_run(variant.options.backend), SUPPLY_A_RUNTIME),
            };
            if !is_runnable {
                objections.push(format!("{} cannot be tested", model.label(variant)));
                remedies.insert(remedy);
            }
        }
        objections.extend(remedies.into_iter().map(str::to_owned));
        objections
    }
}
