//! Arguments of the commands that run a bundle's artifacts.

use std::path::PathBuf;

use anyhow::{Result, bail};
use modelcut_artifacts::bundle::Bundle;
use modelcut_artifacts::fetch::{Cache, Fetcher};
use modelcut_manifests::document::suggest;
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_manifests::runtime::WheelSource;
use modelcut_manifests::{Backend, Precision};
use modelcut_runtime::Runtime;

use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct BundleChoice {
    /// A release's folder or zip
    bundle: PathBuf,
    /// Only the model of this name
    #[arg(long)]
    model: Option<String>,
    /// Only variants for this backend
    #[arg(long)]
    backend: Option<Backend>,
    /// Only variants of this precision
    #[arg(long)]
    precision: Option<Precision>,
    /// Take the ExecuTorch wheel that the bundle pins from this file, not through pip
    #[arg(long, value_name = "WHEEL")]
    sdk: Option<PathBuf>,
}

impl BundleChoice {
    /// Checks every hash before anything is run.
    pub fn open(&self, terminal: &Terminal) -> Result<Bundle> {
        Ok(Bundle::open(&self.bundle, terminal)?)
    }

    /// The chosen models with their chosen variants: at least one of each.
    pub fn models(&self, bundle: &Bundle) -> Result<Vec<ModelRecord>> {
        let (all, path) = (&bundle.release().models, self.bundle.display());
        let mut models = all.clone();
        if let Some(name) = &self.model {
            models.retain(|model| model.name.eq_ignore_ascii_case(name));
            if models.is_empty() {
                bail!(
                    "{path}: no model is named `{name}`\nhint: {}",
                    suggest(name, all.iter().map(|model| &*model.name))
                );
            }
        }
        let labels = |model: &ModelRecord| -> Vec<String> {
            model
                .variants
                .iter()
                .map(|variant| format!("{} {} {}", model.name, variant.backend, variant.precision))
                .collect()
        };
        let offered: Vec<String> = models.iter().flat_map(labels).collect();
        models.iter_mut().for_each(|model| model.variants.retain(|variant| self.wants(variant)));
        models.retain(|model| !model.variants.is_empty());
        if models.is_empty() {
            bail!("{path}: no variant matches\nhint: the bundle has [{}]", offered.join(", "));
        }
        Ok(models)
    }

    fn wants(&self, variant: &VariantRecord) -> bool {
        self.backend.is_none_or(|backend| backend == variant.backend)
            && self.precision.is_none_or(|precision| precision == variant.precision)
    }

    /// The runtime that the bundle was released on, built for this machine.
    pub fn runtime(&self, bundle: &Bundle, terminal: &Terminal) -> Result<Runtime> {
        let mut pin = bundle.release().runtime.pin.clone();
        for wheel in pin.sdk.values_mut() {
            wheel.source = self.sdk.clone().map_or(WheelSource::Pip, WheelSource::Path);
        }
        Ok(Runtime::build(&pin, &Fetcher::new(&Cache::from_env()?, terminal))?)
    }
}
