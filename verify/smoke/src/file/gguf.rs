//! What a GGUF file shows without being run: that it is whole, and bears out its record and its label.

use std::path::Path;

use modelcut_formats::gguf::{Header, Tensor, TensorType, keys, projector_path};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportRecord, WeightRole, judge_label};

use super::label::{Tally, misfit, recorded};
use crate::checks::finding::Verdict;

pub fn whole_header(file: &Path) -> Result<Header, Error> {
    Header::read(file)?.whole(file, file.metadata().at(file)?.len())
}

/// A model that sees has a second file beside it.
pub fn require_projector(file: &Path, header: &Header) -> Result<(), Error> {
    let projector = projector_path(file);
    if whole_header(&projector)?.size("vision.projection_dim") != header.size("embedding_length") {
        return Err(Error::new(projector.display(), "is for a model of another width", "export the model again"));
    }
    Ok(())
}

/// The file's architecture, if it is an embedder just where its record is, and has room for `tokens`.
pub fn require_kind<'a>(header: &'a Header, is_embedder: bool, what: &str, tokens: usize) -> Result<&'a str, String> {
    if header.is_embedder() != is_embedder {
        return Err(other_kind(header));
    }
    agree(what, header.size("context_length").map(|room| room.min(tokens as u64)), tokens)?;
    Ok(header.architecture().unwrap_or("an unnamed architecture"))
}

pub fn other_kind(header: &Header) -> String {
    format!("the file {} its tokens, unlike its record", if header.is_embedder() { "pools" } else { "does not pool" })
}

pub fn agree(what: &str, found: Option<u64>, recorded: usize) -> Result<(), String> {
    match found {
        Some(found) if found == recorded as u64 => Ok(()),
        Some(found) => Err(format!("{what} is {found} in the file, and {recorded} in its record")),
        None => Err(format!("{what} is absent from the file")),
    }
}

/// Goes by the tensors' own types. Apps show `general.file_type`, so that must agree with them.
pub fn check_label(header: &Header, label: Precision, record: &ExportRecord) -> Verdict {
    let layers = counted(header, Tensor::is_layer, WeightRole::Layer, record)?;
    let tables = counted(header, Tensor::is_vocabulary, WeightRole::Vocabulary, record)?;
    let (labelled, total) = (layers.get(&label).copied().unwrap_or(0), layers.values().sum());
    let is_overridden = !record.layers.is_empty();
    let share = judge_label(label, labelled, total, is_overridden)?;
    let widest = label.min(Precision::Q8_0);
    if !is_overridden && tables.keys().any(|&precision| precision < widest) {
        return Err(format!("the vocabulary is stored wider than {widest}"));
    }
    let file_type = TensorType::of(label).and_then(TensorType::file_type).map(u64::from);
    if header.integer(keys::FILE_TYPE) != file_type {
        return Err(format!("{share}, but `{}` says otherwise", keys::FILE_TYPE));
    }
    Ok(share)
}

/// The weights of one role at each precision, which must be just those that the record states.
fn counted(
    header: &Header,
    has_role: fn(&Tensor) -> bool,
    role: WeightRole,
    record: &ExportRecord,
) -> Result<Tally, String> {
    let (mut found, recorded) = (Tally::new(), recorded(record, role));
    for (dtype, count) in header.elements_by_type(has_role) {
        let precision = dtype.precision().ok_or(format!("the file holds a matrix in {dtype}, which no label names"))?;
        found.insert(precision, count.into());
    }
    let counts = |&precision| (precision, [&found, &recorded].map(|it| it.get(&precision).copied().unwrap_or(0)));
    match Precision::ALL.iter().map(counts).find(|(_, [found, recorded])| found != recorded) {
        Some((precision, [found, recorded])) => Err(misfit(precision, found, recorded)),
        None => Ok(found),
    }
}
