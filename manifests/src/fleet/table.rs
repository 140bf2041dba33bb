//! `defaults.json`: which variant an app should load, as ordered rows that it can evaluate by itself.
//!
//! The comments on these types are also the descriptions in the file's schema.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use modelcut_io::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Band, Facts, When, fact, fold};
use crate::Digest;
use crate::document::Document;
use crate::export::{ImageSize, Interface};
use crate::release::EmbeddingSpace;

/// Raised by any change that would make an older app choose wrongly, such as a new kind of test.
pub const VERSION: u32 = 1;

pub const FILE_NAME: &str = "defaults.json";
pub const SCHEMA_FILE_NAME: &str = "defaults.schema.json";

// Limits that come from the evidence. No rule may take their names.
pub const UNTESTED: &str = "untested";
pub const FAILED_RUN: &str = "failed-run";
pub const NOT_SHIPPED: &str = "not-shipped";

/// Which variant of each model to load on a device. Complete the device's facts by `inferences`, collect the
/// model's `limits` that may apply, and take the first of its `choices` that holds and that no limit denies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "modelcut defaults")]
pub struct Table {
    /// A reader must refuse a version that it does not know.
    #[schemars(range(min = 1, max = 1))]
    pub version: u32,
    /// Times within this ratio were taken as ties.
    pub band: Band,
    pub inferences: Vec<Inference>,
    pub models: Vec<Model>,
}

/// In order: where `when` is known to hold, each fact of `then` that has no value yet gets this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    pub when: When,
    pub then: Facts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Model {
    pub name: String,
    /// Only for an embedder. Store it beside an index, and rebuild the index when it changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedding_space: Option<EmbeddingSpace>,
    #[serde(flatten)]
    pub sizes: Sizes,
    /// What every variant needs beside its own file, such as the tokenizer.
    pub files: Vec<File>,
    pub variants: Vec<Variant>,
    pub choices: Vec<Choice>,
    pub limits: Vec<Limit>,
}

/// What a model takes and gives. Each is absent for a model that has none, and where no bundle was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sizes {
    /// An embedder's longest input, with its special tokens, or a decoder's context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
    /// The length of an embedding, or the number of classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dimension: Option<usize>,
    /// The longest recording in one call, at 16 kHz.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_samples: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSize>,
}

impl Sizes {
    pub fn of(interface: &Interface) -> Self {
        let it = interface.contract();
        Self { max_tokens: it.max_tokens, dimension: it.dimension(), max_samples: it.max_samples, image: it.image }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct File {
    /// From the root of the bundle.
    pub path: String,
    #[schemars(with = "String", regex(pattern = "^[0-9a-f]{64}$"))]
    pub sha256: Digest,
    pub bytes: u64,
}

/// One way to run a model. A GGUF or LiteRT-LM file is two: on the CPU, and on the GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variant {
    pub id: String,
    pub backend: String,
    pub precision: String,
    /// `cpu` or `gpu`.
    pub processor: String,
    /// Absent from a table that was made without a bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<File>,
    /// The image projector of a GGUF file that sees, which an app must load with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub projector: Option<File>,
    /// The other files of a model that an app loads from several, by their roles.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, File>,
}

impl Variant {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.file.iter().chain(&self.projector).chain(self.parts.values())
    }
}

/// It holds only where `when` is known to hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    pub when: When,
    pub variant: String,
    pub why: String,
}

/// It applies unless `when` is known to fail: an unknown fact counts as affected.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    /// The id of its rule; or `untested`, `failed-run` or `not-shipped`.
    pub rule: String,
    pub variants: Vec<String>,
    pub when: When,
    #[serde(flatten)]
    pub effect: Effect,
    pub why: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Effect {
    /// The variants must not be loaded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deny: bool,
    /// Parts of the model that must run on the CPU.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_cpu: Vec<String>,
    /// The most that each setting may be; 0 switches it off. Of several caps, the lowest counts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub caps: BTreeMap<String, u32>,
}

impl Table {
    pub fn parse(document: &Document) -> Result<Self, Error> {
        document.parse_versioned_json(VERSION, "restore the file from its bundle")
    }

    pub fn model(&self, name: &str) -> Option<&Model> {
        let exact = self.models.iter().find(|model| model.name == name);
        exact.or_else(|| self.models.iter().find(|model| fold(&model.name) == fold(name)))
    }

    pub fn gpu_families(&self) -> BTreeSet<&str> {
        self.inferences
            .iter()
            .filter_map(|inference| inference.then.get(fact::GPU_FAMILY))
            .map(String::as_str)
            .collect()
    }

    /// The ids of the fixes that lift a limit.
    pub fn fixes(&self) -> BTreeSet<&str> {
        let tested = self.models.iter().flat_map(|model| &model.limits).flat_map(|limit| limit.when.0.keys());
        tested.filter_map(|name| name.strip_prefix(&fact::fix(""))).collect()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    pub fn schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Self).as_value())
    }
}

impl Model {
    pub fn variant(&self, id: &str) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.id == id)
    }

    /// The variant that a device gets if it was not measured, and no limit singles it out.
    pub fn general_choice(&self) -> Option<&str> {
        let mut general = self.choices.iter().filter(|choice| choice.when.0.is_empty()).map(|choice| &*choice.variant);
        general.find(|id| self.denials(id).all(|limit| !limit.when.0.is_empty()))
    }

    pub fn denials(&self, id: &str) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(move |limit| limit.effect.deny && limit.variants.iter().any(|it| it == id))
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cap = |(setting, cap): (&String, &u32)| match cap {
            0 => format!("{setting} off"),
            _ => format!("{setting} at most {cap}"),
        };
        let moves = self.on_cpu.iter().map(|part| format!("{part} on the CPU"));
        let parts = self.deny.then(|| "denied".to_owned()).into_iter().chain(moves).chain(self.caps.iter().map(cap));
        f.pad(&Vec::from_iter(parts).join(", "))
    }
}
