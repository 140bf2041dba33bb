//! What a GGUF file shows without being run: that it is whole, and bears out its record and its label.

use std::path::Path;

use modelcut_formats::gguf::{Header, Tensor, keys, projector_path};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{Census, ExportRecord, WeightRole};

use super::label::{check_record, misfit};
use crate::checks::finding::Verdict;

type HasRole = fn(&Tensor) -> bool;

const ROLES: [(WeightRole, HasRole); 2] =
    [(WeightRole::Layer, Tensor::is_layer), (WeightRole::Vocabulary, Tensor::is_vocabulary)];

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
    let mut types = ROLES.iter().flat_map(|&(_, has_role)| header.elements_by_type(has_role)).map(|(dtype, _)| dtype);
    if let Some(dtype) = types.find(|dtype| dtype.precision().is_none()) {
        return Err(format!("the file holds a matrix in {dtype}, which no label names"));
    }
    let (found, recorded) = (census(header), record.census());
    for (role, _) in ROLES {
        if let Some(&odd) = Precision::ALL.iter().find(|&&it| found.count(role, it) != recorded.count(role, it)) {
            return Err(misfit(odd, found.count(role, odd), recorded.count(role, odd)));
        }
    }
    let mut share = check_record(record, label, Precision::Q8_0)?;
    if label.is_mix() {
        share = header.judge_mix(label, !record.layers.is_empty())?;
    }
    if !header.claims(label) {
        return Err(format!("{share}, but `{}` says otherwise", keys::FILE_TYPE));
    }
    Ok(share)
}

pub fn census(header: &Header) -> Census {
    let of_role =
        |(role, has_role)| header.elements_by_type(has_role).into_iter().map(move |it| (role, it.0.precision(), it.1));
    ROLES.into_iter().flat_map(of_role).collect()
}
