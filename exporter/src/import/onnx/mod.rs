//! Any graph, from an ONNX file.
//!
//! `operators` turn its nodes into tensor operations, which the builder folds as they come. One of the `tasks` puts
//! around them what its contract needs, and `fuse` then finds the layers, norms and attention in them.

mod arguments;
mod call;
mod census;
mod data;
mod file;
mod fuse;
mod methods;
mod operators;
mod order;
mod proto;
mod scope;
mod tasks;

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_manifests::export::is_onnx;
use modelcut_text::Tokenizer;

pub use self::file::data_files;
use self::methods::Methods;
pub use self::operators::listed as operators;
use super::importer::{Importer, Request};
use crate::error::Result;
use crate::ir::{Model, Port, Source, Tensors, Weights};

pub struct Onnx;

impl Importer for Onnx {
    fn recognizes(&self, path: &Path) -> bool {
        is_onnx(path)
    }

    fn import(&self, path: &Path, Request { files, onnx: options, .. }: Request) -> Result<Model> {
        let mut methods = Methods { files, options, weights: Weights::default(), graphs: Vec::new() };
        let interface = tasks::adapt(&mut methods)?;
        let tensors = Tensors::new(path, BTreeMap::new());
        // Only calibration has a use for it, and can do without.
        let takes_text = methods.graphs.iter().any(|graph| graph.arguments().any(|it| it.0 == Port::Tokens));
        let tokenizer = takes_text.then(|| Tokenizer::open(files.folder()).ok()).flatten();
        let source = Source { folder: path.to_owned(), architecture: "onnx".to_owned(), tensors, tokenizer }.into();
        let Methods { weights, graphs: methods, .. } = methods;
        Ok(Model { source, interface, start_token: None, stop_tokens: Vec::new(), decoder: None, weights, methods })
    }
}
