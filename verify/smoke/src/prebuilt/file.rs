//! What a prebuilt file shows without being run: its methods, its weights, and whether its cases fit and cover it.

use std::path::Path;

use modelcut_formats::gguf::Header;
use modelcut_formats::pte::read::{Method, Summary, Usage};
use modelcut_io::Error;
use modelcut_manifests::Backend;
use modelcut_manifests::export::{ExportRecord, Interface};
use modelcut_manifests::smoke::{Check, Exchange, PrebuiltCases};

use super::label::Census;
use super::tensors::Store;
use crate::Subject;
use crate::gguf::whole_header;
use crate::interface::signature;
use crate::steps::Finding;

/// The architecture of a file that names none.
const UNKNOWN: &str = "unknown";

pub enum Contents {
    Program(Summary),
    Gguf(Header),
}

impl Contents {
    /// Refuses a file that is cut short, or is of another format than `backend` runs.
    pub fn read(file: &Path, backend: Backend) -> Result<Self, Error> {
        Ok(if backend == Backend::Gguf { Self::Gguf(whole_header(file)?) } else { Self::Program(Summary::read(file)?) })
    }

    pub fn method(&self, name: &str) -> Option<&Method> {
        if let Self::Program(summary) = self { summary.method(name) } else { None }
    }

    fn signatures(&self) -> Vec<String> {
        match self {
            Self::Program(summary) => summary.methods.iter().filter(|it| !it.constant).map(signature).collect(),
            Self::Gguf(header) if header.is_embedder() => vec!["text -> embedding".to_owned()],
            Self::Gguf(_) => vec!["prompt -> reply".to_owned()],
        }
    }

    fn census(&self) -> Census {
        match self {
            Self::Program(summary) => Census::of_program(&summary.weights),
            Self::Gguf(header) => Census::of_gguf(header),
        }
    }
}

/// Stands in for the record of an export. All of it is read from the file, but for the reason that it is `mixed`.
pub fn describe(file: &Path, backend: Backend, mixed: Option<String>) -> Result<ExportRecord, Error> {
    let contents = Contents::read(file, backend)?;
    let architecture = if let Contents::Gguf(header) = &contents { header.architecture() } else { None };
    Ok(ExportRecord {
        architecture: architecture.unwrap_or(UNKNOWN).to_owned(),
        interface: Interface::Prebuilt { methods: contents.signatures() },
        weights: contents.census().shares(),
        layers: Vec::new(),
        mixed,
        calibration: None,
        on_cpu: Vec::new(),
    })
}

/// The `interface` and `label` checks.
pub fn examine(contents: &Contents, subject: &Subject, cases: &PrebuiltCases) -> [Check; 2] {
    let label = match contents {
        Contents::Program(summary) if hides_weights(summary) => {
            Err("its linear layers keep their weights where they cannot be counted; export it again".to_owned())
        }
        _ => contents.census().judge(subject.precision, subject.export.mixed.is_some()),
    };
    [("interface", interface(contents, subject, cases)), ("label", label)]
        .map(|(name, verdict)| verdict.map_or_else(Finding::fail, Finding::pass).named(name))
}

/// The first exporters kept them inside XNNPACK's graph.
fn hides_weights(summary: &Summary) -> bool {
    let mut operators = summary.delegates().flat_map(|delegate| delegate.operators.iter().flatten());
    operators.any(|(name, _)| name == "XNNFullyConnected")
        && !summary.weights.iter().any(|weight| matches!(weight.usage, Usage::Filter | Usage::Xnnpack))
}

fn interface(contents: &Contents, subject: &Subject, cases: &PrebuiltCases) -> Result<String, String> {
    let methods = contents.signatures();
    let shown = methods.join("; ");
    if subject.export.interface != (Interface::Prebuilt { methods }) {
        return Err(format!("the file has {shown}, which is not what its record says"));
    }
    let store = Store::open(subject.tokenizer).map_err(|error| error.to_string())?;
    for case in &cases.cases {
        fits(&case.exchange, contents, &store).map_err(|cause| format!("{} {cause}", case.name))?;
    }
    // A model that was only ever tried on text is how a phone came to freeze on an image.
    let Contents::Program(summary) = contents else { return Ok(shown) };
    let is_tried = |method: &Method| cases.cases.iter().any(|case| calls(&case.exchange, &method.name));
    match summary.methods.iter().find(|method| !method.inputs.is_empty() && !is_tried(method)) {
        Some(method) => Err(format!("no case calls `{}`, and every input of a model must be tried", method.name)),
        None => Ok(shown),
    }
}

fn fits(exchange: &Exchange, contents: &Contents, store: &Store) -> Result<(), String> {
    match (exchange, contents) {
        (Exchange::Call { method, inputs, outputs }, _) => {
            let method = contents.method(method).ok_or_else(|| format!("calls {method:?}, which the file lacks"))?;
            if outputs.len() != method.outputs.len() {
                return Err(format!("expects {} outputs of {}", outputs.len(), signature(method)));
            }
            store.arguments(method, inputs)?;
            outputs.iter().try_for_each(|output| store.array(output).map(drop))
        }
        (Exchange::Embedding { .. }, Contents::Gguf(header)) if !header.is_embedder() => {
            Err("expects an embedding, and the file does not pool its tokens".to_owned())
        }
        (Exchange::Reply { .. }, Contents::Gguf(header)) if header.is_embedder() => {
            Err("expects a reply, and the file is an embedder".to_owned())
        }
        _ => Ok(()),
    }
}

fn calls(exchange: &Exchange, name: &str) -> bool {
    match exchange {
        Exchange::Call { method, .. } => method == name,
        Exchange::Embedding { .. } => name == "forward",
        Exchange::Reply { .. } => ["forward", "token_embedding", "text_decoder"].contains(&name),
    }
}
