//! A whole model, as an importer gives it.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use modelcut_manifests::export::{Interface, WeightRole};
use modelcut_text::Tokenizer;

use super::{DecoderConfig, Graph, Port, TensorType, Tensors, Weight, Weights};
use crate::error::{Error, OUR_FAULT, Result, refusal};

pub struct Model {
    pub source: Arc<Source>,
    /// For the record. All else goes by the methods, so that a new task changes nothing here.
    pub interface: Interface,
    /// The token that starts a text, if the source names one, and those that end a reply.
    pub start_token: Option<u32>,
    pub stop_tokens: Vec<u32>,
    /// Only a language model has one, or an embedder that was made from one.
    pub decoder: Option<DecoderConfig>,
    pub weights: Weights,
    /// In the order in which an input passes through them: a tower, a lookup of tokens, a decoder.
    pub methods: Vec<Graph>,
}

/// What a model was read from.
pub struct Source {
    pub folder: PathBuf,
    /// A checkpoint's `model_type`.
    pub architecture: String,
    pub tensors: Tensors,
    /// Most exports can do without.
    pub tokenizer: Option<Tokenizer>,
}

impl Source {
    pub fn error(&self, cause: impl Display, hint: impl Display) -> Error {
        refusal(&self.folder, cause, hint)
    }

    /// The same, of one of its files.
    pub fn error_in(&self, file: &str, cause: impl Display, hint: impl Display) -> Error {
        // A graph is a single file.
        if self.folder.is_file() { self.error(cause, hint) } else { refusal(&self.folder.join(file), cause, hint) }
    }
}

impl Model {
    /// Without one, the model is only its matrices, for a runtime that has the graph itself.
    pub fn has_graph(&self) -> bool {
        !self.methods.is_empty()
    }

    /// The one that gives the model's answer, of a model that has a graph.
    pub fn last_method(&self) -> &Graph {
        &self.methods[self.methods.len() - 1]
    }

    /// The decoder of a model that writes replies.
    pub fn generator(&self) -> Option<&DecoderConfig> {
        self.decoder.as_ref().filter(|_| self.interface.stop_tokens().is_some())
    }

    /// The method that takes an image or sound, and that argument.
    pub fn tower(&self) -> Option<(&Graph, Port, &TensorType)> {
        let mut arguments =
            self.methods.iter().flat_map(|graph| graph.arguments().map(move |(port, ty)| (graph, port, ty)));
        arguments.find(|(_, port, _)| matches!(port, Port::Image { .. } | Port::Samples))
    }

    /// Whether it came as a graph, of which nothing is known but its arguments.
    pub fn is_general(&self) -> bool {
        self.methods.iter().any(|graph| graph.has_tensor_ops() || graph.arguments().any(|it| it.0 == Port::Tensor))
    }

    pub fn takes_sound(&self) -> bool {
        matches!(self.tower(), Some((_, Port::Samples, _)))
    }

    pub fn word_table(&self) -> Option<&Weight> {
        self.weights.iter().map(|(_, weight)| weight).find(|weight| weight.role == WeightRole::Vocabulary)
    }

    pub fn verify(&self, pass: &str) -> Result<()> {
        let verified = self.methods.iter().try_for_each(|graph| graph.verify(&self.weights, pass));
        verified.map_err(|fault| self.source.error(fault, OUR_FAULT))
    }
}
