//! A whole manifest: how it is read, and what is then known of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::checker::Checker;
use super::libraries::LibraryPin;
use super::model::{Model, Variant};
use super::policy::{AuditPolicy, PlannedFile};
use super::written::{self, VERSION, built_in_document};
use super::{Complaints, Defaults, Tag, builds, defaults, prebuilt};
use crate::document::{CORRECT_IT, Document, Span};
use crate::gpu::GpuBudget;
use crate::native::wheels::resolve_paths;
use crate::reading::spanned::{Spanned, Word};
use crate::recipe::Recipe;
use crate::runtime::{LitertPin, RuntimePin};
use crate::smoke::Limits;
use crate::{Digest, Invalid, RuntimeKind};

/// The manifest that commands look for in the current folder.
pub const FILE_NAME: &str = "modelcut.toml";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Manifest")]
struct Written {
    #[serde(rename = "version")]
    #[schemars(extend("const" = VERSION))]
    _version: u32,
    tag: Option<Word>,
    #[serde(default)]
    models: Vec<Spanned<written::Model>>,
    #[serde(default, rename = "brought")]
    prebuilt: Vec<Spanned<prebuilt::Written>>,
    #[serde(default)]
    runtime: RuntimePin,
    #[serde(default)]
    litert_lm: LitertPin,
    #[serde(default)]
    builds: Vec<builds::Build>,
    #[serde(default)]
    backend_libraries: Vec<Spanned<written::Library>>,
    #[serde(default)]
    gpu: GpuBudget,
    #[serde(default)]
    audit: written::Audit,
    #[serde(default)]
    smoke: Limits,
    #[serde(default)]
    defaults: defaults::Written,
}

/// A manifest that has been checked. Its paths are relative to the current folder.
pub struct Manifest {
    pub tag: Option<Tag>,
    /// The prebuilt ones come first.
    pub models: Vec<Model>,
    pub runtime: RuntimePin,
    pub litert_lm: LitertPin,
    pub builds: Vec<Recipe>,
    /// What the runner loads beside the SDK, in this order.
    pub backend_libraries: Vec<LibraryPin>,
    pub gpu: GpuBudget,
    pub audit: AuditPolicy,
    pub limits: Limits,
    pub defaults: Defaults,
    /// The files and folders that it names, other than checkpoints and packages, for the lock to pin.
    pub inputs: BTreeSet<PathBuf>,
    /// What the manifest's own paths are relative to.
    pub folder: PathBuf,
    /// Where its lock is, or would be: `NAME.lock` for `NAME.toml`.
    pub lock_path: PathBuf,
    document: Document,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Complaints> {
        validate(Document::read(path)?, path)
    }

    pub fn built_in() -> Result<Self, Complaints> {
        validate(built_in_document(), Path::new(FILE_NAME))
    }

    pub fn name(&self) -> &str {
        self.document.name()
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.document.text().replace("\r\n", "\n"))
    }

    /// A digest of what each top-level table says, whatever its comments and layout. The tag only names the result.
    pub fn table_digests(&self) -> Result<BTreeMap<String, Digest>, Complaints> {
        let mut tables: serde_json::Map<String, serde_json::Value> = self.document.parse_toml()?;
        tables.retain(|key, _| key != "tag" && key != "version");
        tables.values_mut().for_each(serde_json::Value::sort_all_objects);
        Ok(tables.into_iter().map(|(key, table)| (key, Digest::of(table.to_string()))).collect())
    }

    pub fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.models.iter().flat_map(|model| &model.variants)
    }

    /// ExecuTorch, unless the manifest has nothing for it to do.
    pub fn runtime_name(&self) -> RuntimeKind {
        let is_supplied = !self.backend_libraries.is_empty() || self.smoke_build(RuntimeKind::Executorch).is_some();
        let can_be_had = |&kind: &RuntimeKind| kind != RuntimeKind::LlamaCpp || self.smoke_build(kind).is_some();
        let first_used = self.variants().map(|it| it.options.backend.runtime()).filter(can_be_had).min();
        if is_supplied { RuntimeKind::Executorch } else { first_used.unwrap_or(RuntimeKind::LlamaCpp) }
    }

    /// The pinned SDK, unless ExecuTorch is built from source or is not needed.
    pub fn sdk(&self) -> Option<&RuntimePin> {
        let is_needed =
            self.runtime_name() == RuntimeKind::Executorch && self.smoke_build(RuntimeKind::Executorch).is_none();
        is_needed.then_some(&self.runtime)
    }

    /// The pinned LiteRT-LM, if any variant is for it.
    pub fn litert(&self) -> Option<&LitertPin> {
        self.variants().any(|it| it.options.backend.is_on(RuntimeKind::LitertLm)).then_some(&self.litert_lm)
    }

    /// The build of this runtime that smoke tests run on.
    pub fn smoke_build(&self, kind: RuntimeKind) -> Option<&Recipe> {
        self.builds.iter().find(|recipe| recipe.smoke == Some(kind))
    }

    /// Shows another error at the line of the manifest that led to it.
    pub fn locate(&self, span: &Span, error: impl Into<Invalid>) -> Complaints {
        self.document.invalid(span.clone(), error).into()
    }

    pub fn planned_files(&self) -> impl Iterator<Item = PlannedFile> {
        self.models.iter().flat_map(|model| {
            model.variants.iter().map(|variant| PlannedFile {
                model: model.name.clone(),
                name: model.artifact_path(variant),
                backend: variant.options.backend,
                has_cpu_methods: !variant.options.on_cpu.is_empty(),
                is_prebuilt: variant.prebuilt.is_some(),
            })
        })
    }
}

impl AuditPolicy {
    /// Reads only a manifest's policy and which files it would make, so its checkpoints need not be at hand.
    pub fn read(path: &Path) -> Result<(Self, Vec<PlannedFile>), Complaints> {
        let document = Document::read(path)?;
        let Written { audit, models, prebuilt, gpu, .. } = document.parse_versioned_toml(VERSION, CORRECT_IT)?;
        let mut checker = Checker::new(&document, path.parent().unwrap_or(Path::new("")), gpu);
        let policy = checker.policy(audit)?;
        let exported = models.iter().flat_map(|model| &model.get_ref().variants).map(Spanned::get_ref);
        let exported = exported.map(|variant| (&variant.backend, !variant.on_cpu.is_empty(), false));
        let prebuilt =
            prebuilt.iter().flat_map(|model| model.get_ref().backends()).map(|backend| (backend, false, true));
        let files = Vec::from_iter(exported.chain(prebuilt).filter_map(|(backend, has_cpu_methods, is_prebuilt)| {
            let (model, name) = Default::default();
            Some(PlannedFile { model, name, backend: checker.parse(backend)?, has_cpu_methods, is_prebuilt })
        }));
        checker.finish()?;
        Ok((policy, files))
    }
}

/// It says which keys there are, and of what type. Only reading a manifest checks their values against each other.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Written)
}

fn validate(document: Document, path: &Path) -> Result<Manifest, Complaints> {
    let mut written: Written = document.parse_versioned_toml(VERSION, CORRECT_IT)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    resolve_paths(&mut written.runtime.sdk, folder);
    resolve_paths(&mut written.litert_lm.sdk, folder);

    let mut checker = Checker::new(&document, folder, written.gpu);
    // `runtime build` needs no model.
    if written.prebuilt.is_empty() && written.models.is_empty() && written.builds.is_empty() {
        checker.complain(0..0, "the manifest names no model", "add a [[models]] table, as `modelcut init` writes it");
    }
    let audit = checker.policy(written.audit)?;
    Ok(Manifest {
        tag: written.tag.and_then(|tag| checker.parse(&tag)),
        models: checker.models(&written.prebuilt, &written.models),
        backend_libraries: written.backend_libraries.iter().filter_map(|library| checker.library(library)).collect(),
        builds: checker.builds(&written.builds, &written.runtime, &audit.ledger),
        defaults: checker.defaults(&written.defaults)?,
        inputs: checker.finish()?,
        runtime: written.runtime,
        litert_lm: written.litert_lm,
        gpu: written.gpu,
        limits: written.smoke,
        folder: folder.to_owned(),
        lock_path: path.with_extension("lock"),
        audit,
        document,
    })
}
