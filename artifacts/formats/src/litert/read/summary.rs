//! What a `.litertlm` file holds, as plain values. A bare TFLite model is a file of one section.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{Graph, Weight};
use super::names;
use super::settings::{Executor, Settings};
use crate::litert::container::{data_type, item, model_type};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// Of the container. `None` for a bare TFLite model.
    pub version: Option<[u32; 3]>,
    pub header_bytes: u64,
    pub file_bytes: u64,
    /// Where the file's own tables say that it ends, as far as they are there.
    pub expected_bytes: u64,
    /// What its maker says of it.
    pub properties: BTreeMap<String, String>,
    pub sections: Vec<Section>,
    pub settings: Option<Settings>,
    pub executor: Option<Executor>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section {
    pub data_type: u8,
    /// The runtime reads keys in any case, and these are in lower case.
    pub items: BTreeMap<String, String>,
    pub offset: u64,
    pub bytes: u64,
    /// Of a model that could be read.
    pub graph: Option<Graph>,
    /// Why its bytes, which are all there, could not be read.
    pub damage: Option<String>,
}

impl Summary {
    pub fn format(&self) -> &'static str {
        if self.version.is_some() { "litertlm" } else { "tflite" }
    }

    pub fn version_text(&self) -> Option<String> {
        self.version.map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"))
    }

    /// The family that its metadata names, if any.
    pub fn architecture(&self) -> Option<&str> {
        self.settings.as_ref()?.model_type.as_deref().filter(|name| *name != "generic_model")
    }

    /// Its metadata in words, but for the template.
    pub fn metadata(&self) -> Vec<(String, String)> {
        let Some(settings) = &self.settings else { return Vec::new() };
        let stop_tokens = Vec::from_iter(BTreeSet::from_iter(&settings.stop_tokens).iter().map(ToString::to_string));
        let stop_tokens = stop_tokens.join(", ");
        let executor = self.executor.as_ref();
        let plain = [
            ("model type", settings.model_type.clone()),
            ("start token", settings.start_token.as_ref().map(ToString::to_string)),
            ("stop tokens", Some(stop_tokens).filter(|it| !it.is_empty())),
            ("most tokens", settings.max_tokens.map(|it| it.to_string())),
            ("sampler", settings.sampler.as_ref().map(ToString::to_string)),
            ("least runtime version", settings.min_runtime_version.clone()),
            ("states", executor.map(|it| it.states.len().to_string())),
            ("window", executor.and_then(|it| it.window).map(|it| it.to_string())),
        ];
        let affixes = settings
            .affixes
            .iter()
            .map(|(role, it)| (format!("{role} turn"), format!("{:?} TEXT {:?}", it.prefix, it.suffix)));
        plain.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).chain(affixes).collect()
    }

    /// Of two that are alike, the runtime takes the later.
    pub fn section(&self, data_type: u8) -> Option<&Section> {
        self.sections.iter().rfind(|section| section.data_type == data_type)
    }

    pub fn model(&self, model_type: &str) -> Option<&Section> {
        self.sections.iter().rfind(|it| it.data_type == data_type::MODEL && it.model_type() == model_type)
    }

    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.sections.iter().filter_map(|section| section.graph.as_ref())
    }

    pub fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.graphs().flat_map(|graph| &graph.weights)
    }

    /// The weights of the models that read text. An encoder of images or sound has a precision of its own.
    pub fn text_weights(&self) -> impl Iterator<Item = &Weight> {
        let sections =
            [model_type::DECODER, model_type::EMBEDDER, model_type::PER_LAYER_EMBEDDER].map(|it| self.model(it));
        sections.into_iter().filter_map(|section| section?.graph.as_ref()).flat_map(|graph| &graph.weights)
    }

    /// The bytes that constants of each form take in the file.
    pub fn bytes_by_form(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::<_, u64>::new();
        for (weight, extent) in self.weights().filter_map(|weight| Some((weight, weight.extent.as_ref()?))) {
            let total = totals.entry(weight.form()).or_default();
            *total = total.saturating_add(extent.end.saturating_sub(extent.start));
        }
        totals
    }

    /// Whether its sections let the runtime use that processor, `cpu` or `gpu`, for text.
    pub fn allows(&self, processor: &str) -> bool {
        let constraint = self.model(model_type::DECODER).and_then(|section| section.items.get(item::BACKENDS));
        constraint
            .is_none_or(|all| all.is_empty() || all.split(',').any(|it| it.trim().eq_ignore_ascii_case(processor)))
    }
}

impl Section {
    pub fn kind(&self) -> &'static str {
        names::section(self.data_type)
    }

    /// In lower case. A model that names none is the decoder.
    pub fn model_type(&self) -> String {
        self.items.get(item::MODEL_TYPE).map_or(model_type::DECODER, String::as_str).to_lowercase()
    }

    /// What tells it from the other sections of its file.
    pub fn name(&self) -> String {
        match self.items.get(item::MODEL_TYPE) {
            Some(name) => format!("{} {}", self.kind(), name.to_lowercase()),
            None => self.kind().to_owned(),
        }
    }
}
