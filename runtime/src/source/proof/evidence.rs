//! The ledger's traces of a fix, in a source's files.

use std::fs;
use std::path::Path;

use modelcut_io::{AtPath, Error};
use modelcut_manifests::ledger::{SourceEvidence, SourceTrace};
use modelcut_manifests::receipt::Basis;

use crate::source::pattern;

/// What one kind of evidence comes to, and why.
pub(super) enum Answer {
    Yes(Basis, String),
    No(String),
    Unsure(String),
}

pub(super) fn answer(
    SourceEvidence { present, absent, control }: &SourceEvidence,
    project: &Path,
) -> Result<Answer, Error> {
    let first = |traces: &[SourceTrace], wanted: bool| -> Result<Option<String>, Error> {
        for trace in traces {
            if is_found(trace, project)? == wanted {
                return Ok(Some(trace.to_string()));
            }
        }
        Ok(None)
    };
    Ok(if let Some(trace) = first(absent, true)? {
        Answer::No(format!("the source still has {trace}, which the fix removes"))
    } else if let Some(trace) = first(control, false)? {
        Answer::Unsure(format!("the source lacks {trace}, so the code that the fix changes was not found"))
    } else if let Some(trace) = first(present, false)? {
        Answer::No(format!("the source lacks {trace}, which the fix adds"))
    } else {
        let traces = present.iter().map(|trace| format!("has {trace}"));
        let traces = Vec::from_iter(traces.chain(absent.iter().map(|trace| format!("has no {trace}"))));
        Answer::Yes(Basis::SourceEvidence, format!("the source {}", traces.join(", and ")))
    })
}

fn is_found(SourceTrace { file, strings }: &SourceTrace, project: &Path) -> Result<bool, Error> {
    // Any run of white space matches any other, so that a fork may format its code in its own way.
    let spaced = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    for path in pattern::files(project, file).values() {
        let text = spaced(&String::from_utf8_lossy(&fs::read(path).at(path)?));
        if strings.is_empty() || strings.iter().any(|wording| text.contains(&spaced(wording))) {
            return Ok(true);
        }
    }
    Ok(false)
}
