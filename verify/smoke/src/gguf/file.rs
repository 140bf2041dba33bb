//! What a GGUF file shows without being run: that it is whole, and bears out its record and its label.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_formats::gguf::{Header, Tensor, TensorType, keys, projector_path};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportRecord, Interface, WeightRole, judge_label};
use modelcut_manifests::smoke::Check;

use crate::Subject;
use crate::steps::Finding;

pub fn checks(header: &Header, subject: &Subject) -> [Check; 2] {
    let [interface, label] =
        [interface(header, &subject.export.interface), label(header, subject.precision, subject.export)]
            .map(|verdict| verdict.map_or_else(Finding::fail, Finding::pass));
    [interface.named("interface"), label.named("label")]
}

/// An error means that the file must not be run.
pub fn header(subject: &Subject) -> Result<Header, Error> {
    let header = whole_header(subject.file)?;
    if subject.export.interface.image().is_some() {
        let projector = projector_path(subject.file);
        if whole_header(&projector)?.size("vision.projection_dim") != header.size("embedding_length") {
            return Err(Error::new(projector.display(), "is for a model of another width", "export the model again"));
        }
    }
    Ok(header)
}

pub fn whole_header(file: &Path) -> Result<Header, Error> {
    Header::read(file)?.whole(file, file.metadata().at(file)?.len())
}

fn interface(header: &Header, interface: &Interface) -> Result<String, String> {
    let agree = |what: &str, found: Option<u64>, recorded: usize, is_enough: bool| match found {
        Some(found) if found == recorded as u64 || (is_enough && found > recorded as u64) => Ok(()),
        Some(found) => Err(format!("{what} is {found} in the file, and {recorded} in its record")),
        None => Err(format!("{what} is absent from the file")),
    };
    let (architecture, context) =
        (header.architecture().unwrap_or("an unnamed architecture"), header.size("context_length"));
    match *interface {
        Interface::TextEmbedding { max_tokens, width, .. } if header.is_embedder() => {
            agree("the longest input", context, max_tokens, true)?;
            agree("the width", header.size("embedding_length"), width, false)?;
            Ok(format!("{architecture}, from up to {max_tokens} tokens to {width} values"))
        }
        Interface::TextGeneration { context: recorded, vocabulary, ref stop_tokens, .. }
        | Interface::VisionLanguage { context: recorded, vocabulary, ref stop_tokens, .. }
            if !header.is_embedder() =>
        {
            agree("the context", context, recorded, true)?;
            agree("the number of tokens", header.integer(keys::TOKENS), vocabulary, false)?;
            match header.integer(keys::END_TOKEN) {
                Some(end) if stop_tokens.iter().any(|&token| u64::from(token) == end) => {
                    Ok(format!("{architecture}, with {vocabulary} tokens and a context of at least {recorded}"))
                }
                _ => Err(format!("the file's end token is none of its record's {stop_tokens:?}")),
            }
        }
        _ => Err(format!(
            "the file {} its tokens, unlike its record",
            if header.is_embedder() { "pools" } else { "does not pool" }
        )),
    }
}

/// Goes by the tensors' own types. Apps show `general.file_type`, so that must agree with them.
fn label(header: &Header, label: Precision, record: &ExportRecord) -> Result<String, String> {
    let layers = counted(header, Tensor::is_layer, WeightRole::Layer, record)?;
    let tables = counted(header, Tensor::is_vocabulary, WeightRole::Vocabulary, record)?;
    let sum = |counts: &BTreeMap<Precision, u64>| counts.values().map(|&count| u128::from(count)).sum::<u128>();
    let (labelled, total) = (u128::from(layers.get(&label).copied().unwrap_or(0)), sum(&layers));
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
) -> Result<BTreeMap<Precision, u64>, String> {
    let mut found = BTreeMap::new();
    for (dtype, count) in header.elements_by_type(has_role) {
        found.insert(
            dtype.precision().ok_or(format!("the file holds a matrix in {dtype}, which no label names"))?,
            count,
        );
    }
    let shares = record.weights.iter().filter(|share| share.role == role);
    let recorded: BTreeMap<Precision, u64> = shares.map(|share| (share.precision, share.count)).collect();
    let count = |counts: &BTreeMap<Precision, u64>, precision| counts.get(precision).copied().unwrap_or(0);
    match Precision::ALL.iter().find(|precision| count(&found, precision) != count(&recorded, precision)) {
        Some(precision) => Err(format!(
            "the file holds {} weights in {precision}, which does not fit the {} in its record",
            count(&found, precision),
            count(&recorded, precision)
        )),
        None => Ok(found),
    }
}
