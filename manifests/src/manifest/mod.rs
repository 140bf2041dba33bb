//! The release manifest: which models to cut, in which variants, and the gates that they must pass.
//!
//! `written` is the file's shape, with the place of each value. `validate` turns that into the types here,
//! by way of a file for each of the larger tables.

mod builds;
mod calibration;
mod cases;
mod complaints;
mod defaults;
mod models;
mod policy;
mod prebuilt;
mod review;
mod source;
mod starter;
mod validate;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use self::calibration::{is_calibrated, list_calibration_media, read_calibration_text};
pub use self::cases::SmokeCase;
pub use self::complaints::Complaints;
pub use self::defaults::Defaults;
pub use self::policy::{AuditPolicy, PlannedFile, Ship};
pub use self::prebuilt::{Prebuilt, PrebuiltFile};
pub use self::source::{HubModel, ModelSource, is_commit, is_hub_id};
pub use self::starter::{StarterShip, starter};
use crate::document::Document;
use crate::export::ExportOptions;
use crate::gpu::GpuBudget;
use crate::ledger::{Ledger, Waiver};
use crate::receipt::Receipt;
use crate::recipe::Recipe;
use crate::runtime::RuntimePin;
use crate::smoke::{Floors, Limits};
use crate::{Digest, Location, RuntimeKind};

pub const VERSION: u32 = 1;

/// The manifest that commands look for in the current folder.
pub const FILE_NAME: &str = "modelcut.toml";

const BUILT_IN: &str = include_str!("../../default.toml");

/// A range of bytes of the manifest's text, kept for faults that show only once a checkpoint is at hand.
pub type Span = Range<usize>;

/// A manifest that has been checked. Its paths are relative to the current folder.
pub struct Manifest {
    pub tag: Option<Tag>,
    /// The prebuilt ones come first.
    pub models: Vec<Model>,
    pub runtime: RuntimePin,
    pub builds: Vec<Recipe>,
    /// What the runner loads beside the SDK, in this order.
    pub backend_libraries: Vec<LibraryPin>,
    pub gpu: GpuBudget,
    /// The built-in ledger with the manifest's own folders.
    pub ledger: Ledger,
    /// The fixes that the runtime must hold, and every shipped package where their lack can hurt a variant.
    pub required: Vec<String>,
    pub waivers: Vec<Waiver>,
    pub ships: Vec<Ship>,
    /// Of builds that were made elsewhere, as evidence for the packages that ship.
    pub receipts: Vec<Receipt>,
    pub limits: Limits,
    pub defaults: Defaults,
    /// The files and folders that it names, other than checkpoints and packages, for the lock to pin.
    pub inputs: BTreeSet<PathBuf>,
    document: Document,
    folder: PathBuf,
    lock: PathBuf,
}

pub struct Model {
    pub name: String,
    pub source: Source,
    /// In place of the one that the checkpoint's card declares.
    pub license: Option<String>,
    pub variants: Vec<Variant>,
    pub cases: Vec<SmokeCase>,
}

pub enum Source {
    Checkpoint(ModelSource),
    Prebuilt(Prebuilt),
}

impl Model {
    /// As in `minilm xnnpack int8`.
    pub fn label(&self, variant: &Variant) -> String {
        format!("{} {} {}", self.name, variant.options.backend, variant.options.precision)
    }

    pub fn checkpoint(&self) -> Option<&ModelSource> {
        if let Source::Checkpoint(source) = &self.source { Some(source) } else { None }
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint(source) => source.fmt(f),
            Self::Prebuilt(_) => f.write_str("files exported elsewhere"),
        }
    }
}

pub struct Variant {
    /// Of a prebuilt file, only the backend and the precision count.
    pub options: ExportOptions,
    pub prebuilt: Option<PrebuiltFile>,
    /// Those left unset are the smoke test's own.
    pub floors: Floors,
    /// Why it is to be released without being run.
    pub untested: Option<String>,
    pub span: Span,
    /// One for each of `options.layers`.
    pub layer_spans: Vec<Span>,
}

/// A shared library that registers a backend with the SDK's runtime.
pub struct LibraryPin {
    pub source: Location,
    pub sha256: Digest,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Complaints> {
        let manifest = validate::manifest(Document::read(path)?, path.parent().unwrap_or(Path::new("")))?;
        Ok(Self { lock: path.with_extension("lock"), ..manifest })
    }

    pub fn built_in() -> Result<Self, Complaints> {
        validate::manifest(built_in_document(), Path::new(""))
    }

    pub fn name(&self) -> &str {
        self.document.name()
    }

    /// What the manifest's own paths are relative to.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.document.text().replace("\r\n", "\n"))
    }

    /// Where its lock is, or would be: `NAME.lock` for `NAME.toml`.
    pub fn lock_path(&self) -> &Path {
        &self.lock
    }

    /// A digest of what each top-level table says, whatever its comments and layout. The tag only names the result.
    pub fn table_digests(&self) -> Result<BTreeMap<String, Digest>, Complaints> {
        let mut tables: serde_json::Map<String, serde_json::Value> = self.document.parse_toml()?;
        tables.retain(|key, _| key != "tag" && key != "version");
        tables.values_mut().for_each(serde_json::Value::sort_all_objects);
        Ok(tables.into_iter().map(|(key, table)| (key, Digest::of(table.to_string()))).collect())
    }

    /// ExecuTorch, unless the manifest has nothing for it to do.
    pub fn runtime_name(&self) -> RuntimeKind {
        let mut backends = self.models.iter().flat_map(|model| &model.variants).map(|it| it.options.backend);
        let is_supplied = !self.backend_libraries.is_empty() || self.smoke_build(RuntimeKind::Executorch).is_some();
        let is_used = is_supplied || backends.any(|backend| backend.runtime() == RuntimeKind::Executorch);
        if is_used { RuntimeKind::Executorch } else { RuntimeKind::LlamaCpp }
    }

    /// The pinned SDK, unless ExecuTorch is built from source or is not needed.
    pub fn sdk(&self) -> Option<&RuntimePin> {
        let is_needed =
            self.runtime_name() == RuntimeKind::Executorch && self.smoke_build(RuntimeKind::Executorch).is_none();
        is_needed.then_some(&self.runtime)
    }

    /// The build of this runtime that smoke tests run on.
    pub fn smoke_build(&self, kind: RuntimeKind) -> Option<&Recipe> {
        self.builds.iter().find(|recipe| recipe.smoke == Some(kind))
    }

    /// Shows another error at the line of the manifest that led to it.
    pub fn locate(&self, span: &Span, error: impl Display) -> Complaints {
        Complaints::at(&self.document, span.clone(), error)
    }
}

/// It says which keys there are, and of what type. Only reading a manifest checks their values against each other.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(written::Manifest)
}

fn built_in_document() -> Document {
    Document::new("the built-in default manifest", BUILT_IN)
}

/// The name of a release, and so of its folder.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
pub struct Tag(String);

impl FromStr for Tag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if source::is_segment(text) && !text.to_lowercase().ends_with(".zip") {
            return Ok(Self(text.to_owned()));
        }
        Err(format!("`{text}` cannot name a folder and its zip; use letters, digits and . _ - +, as in v1.2.0"))
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
