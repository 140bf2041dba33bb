//! What a prebuilt file shows without being run: its methods, its weights, and whether its cases fit and cover it.

use modelcut_formats::pte::read::{Method, Summary, Usage};
use modelcut_manifests::Target;
use modelcut_manifests::export::ExportRecord;
use modelcut_manifests::smoke::{Exchange, PrebuiltCases};

use super::label::{census, judge};
use crate::file::signatures::signature;
use crate::harness::arrays::Store;
use crate::prelude::*;

/// The architecture of a file that names none.
const UNKNOWN: &str = "unknown";

pub fn method_of<'a>(contents: &'a Contents, name: &str) -> Option<&'a Method> {
    if let Contents::Program(summary) = contents { summary.method(name) } else { None }
}

fn signatures(contents: &Contents) -> Vec<String> {
    match contents {
        Contents::Program(summary) => summary.methods.iter().filter(|it| !it.constant).map(signature).collect(),
        Contents::Gguf(header) if header.is_embedder() => vec!["text -> embedding".to_owned()],
        Contents::Gguf(_) | Contents::Litert(_) => vec!["prompt -> reply".to_owned()],
    }
}

/// Stands in for the record of an export. All of it is read from the file, but for the reason that it is `mixed`.
pub fn describe(file: &Path, backend: Target, mixed: Option<String>) -> Result<ExportRecord, Error> {
    let contents = Contents::read(file, backend)?;
    let architecture = match &contents {
        Contents::Program(_) => None,
        Contents::Gguf(header) => header.architecture(),
        Contents::Litert(file) => file.architecture(),
    };
    Ok(ExportRecord {
        tuning: None,
        architecture: architecture.unwrap_or(UNKNOWN).to_owned(),
        interface: Interface::Prebuilt { methods: signatures(&contents) },
        weights: census(&contents).shares(),
        layers: Vec::new(),
        in_float: Vec::new(),
        mixed,
        calibration: None,
        on_cpu: Vec::new(),
        layers_on_cpu: Vec::new(),
    })
}

pub fn check_label(contents: &Contents, subject: &Subject) -> Verdict {
    let (label, is_mixed) = (subject.precision, subject.export.mixed.is_some());
    match contents {
        Contents::Program(summary) if hides_weights(summary) => {
            Err("its linear layers keep their weights where they cannot be counted; export it again".to_owned())
        }
        Contents::Gguf(header) if label.is_mix() => header.judge_mix(label, is_mixed),
        _ => judge(&census(contents), label, is_mixed),
    }
}

/// The first exporters kept them inside XNNPACK's graph.
fn hides_weights(summary: &Summary) -> bool {
    let mut operators = summary.delegates().flat_map(|delegate| delegate.operators.iter().flatten());
    operators.any(|(name, _)| name == "XNNFullyConnected")
        && !summary.weights.iter().any(|weight| matches!(weight.usage, Usage::Filter | Usage::Xnnpack))
}

pub fn check_interface(contents: &Contents, subject: &Subject, recorded: &[String]) -> Verdict {
    let (methods, cases) = (signatures(contents), subject.suite::<PrebuiltCases>().map_err(|Halt(cause)| cause)?);
    let shown = methods.join("; ");
    if methods != recorded {
        return Err(format!("the file has {shown}, which is not what its record says"));
    }
    let store = Store::open(&subject.folder).map_err(|error| error.to_string())?;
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
            let method =
                method_of(contents, method).ok_or_else(|| format!("calls {method:?}, which the file lacks"))?;
            if outputs.len() != method.outputs.len() {
                return Err(format!("expects {} outputs of {}", outputs.len(), signature(method)));
            }
            store.arguments(method, inputs)?;
            outputs.iter().try_for_each(|output| store.array(output).map(drop))
        }
        (Exchange::Embedding { .. }, Contents::Gguf(header)) if !header.is_embedder() => {
            Err("expects an embedding, and the file does not pool its tokens".to_owned())
        }
        (Exchange::Embedding { .. }, Contents::Litert(_)) => {
            Err("expects an embedding, and the file writes text".to_owned())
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
