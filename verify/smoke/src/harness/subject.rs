//! The file under test, and the cases that its bundle stores.

use std::path::{Path, PathBuf};

use modelcut_io::Error;
use modelcut_manifests::export::ExportRecord;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_manifests::smoke::{CASES_VERSION, Cases, Floors, Limits};
use modelcut_manifests::{Precision, Target};
use modelcut_text::read_json;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::checks::finding::Halt;

/// An artifact, what is claimed about it, and what is asked of it.
pub struct Subject<'a> {
    pub file: PathBuf,
    /// Holds the tokenizer files and settings that ship beside it.
    pub folder: PathBuf,
    pub backend: Target,
    pub precision: Precision,
    pub export: &'a ExportRecord,
    pub cases: &'a Cases,
    /// Those that are unset take their built-in values.
    pub floors: Floors,
    pub limits: Limits,
    pub gpu: GpuBudget,
}

impl<'a> Subject<'a> {
    /// A variant of the bundle under `root`, held to what its release held it to.
    pub fn released(root: &Path, model: &ModelRecord, variant: &'a VariantRecord, cases: &'a Cases) -> Self {
        let (&VariantRecord { backend, precision, ref export, .. }, smoke) = (variant, variant.smoke.as_ref());
        let (floors, limits) = smoke.map(|smoke| (smoke.floors, smoke.limits)).unwrap_or_default();
        let gpu = smoke.and_then(|smoke| smoke.gpu.as_ref()).map(|gpu| gpu.budget).unwrap_or_default();
        let (file, folder) = (root.join(&variant.file), root.join(&model.name));
        Self { file, folder, backend, precision, export, cases, floors, limits, gpu }
    }

    /// The built-in cases, in the form that the task stored them in.
    pub(crate) fn suite<T: DeserializeOwned>(&self) -> Result<T, Halt> {
        self.cases.suite(&self.export.interface).map_err(|error| Halt(format!("{}: {error}", Halt::no_cases().0)))
    }
}

pub fn read_cases(file: &Path) -> Result<Cases, Error> {
    if !file.exists() {
        let hint = "a brought model's cases are not published; use the bundle that `release` wrote";
        return Err(Error::new(file.display(), "the bundle has no such cases", hint));
    }
    let cases: Value = read_json(file)?;
    if cases["version"] != CASES_VERSION {
        let cause =
            format!("the cases are of version {}, and this modelcut reads version {CASES_VERSION}", cases["version"]);
        return Err(Error::new(
            file.display(),
            cause,
            "use the modelcut that made the bundle, which release.json names",
        ));
    }
    serde_json::from_value(cases).map_err(|error| Error::new(file.display(), error, "copy the bundle again"))
}
