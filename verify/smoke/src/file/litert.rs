//! What a `.litertlm` file shows without being run: that it keeps the runtime's rules, and bears out its record and label.

use std::collections::BTreeSet;
use std::path::Path;

pub use modelcut_formats::litert::read::Summary;
use modelcut_formats::litert::read::{Token, Weight, is_placeholder};
use modelcut_io::{Error, one_line};
use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole::{Layer, Vocabulary};
use modelcut_manifests::export::{Census, ExportRecord};
use modelcut_text::litert::reading::Reading;

use super::gguf::agree;
use super::label::{check_record, misfit};
use crate::checks::finding::Verdict;

pub fn whole_file(path: &Path) -> Result<Summary, Error> {
    let (file, refuse) = (Summary::read(path)?, |cause, hint| Err(Error::new(path.display(), cause, hint)));
    if file.version.is_none() {
        return refuse(
            "is a bare TFLite model",
            "pack it with its tokenizer and metadata, as `litert-lm-builder` does",
        );
    }
    if file.is_for_another_engine() {
        return refuse("has no decoder for a CPU or a GPU", "bring the model's file for those");
    }
    Ok(file)
}

/// The runtime says nothing of most of these, and a wrong file may still get a short case right.
pub fn check_contract(file: &Summary) -> Verdict {
    let mut defects = Vec::from_iter(file.defects().into_iter().map(|defect| one_line(&defect.what)));
    if file.settings.iter().flat_map(|it| &it.template).filter_map(|it| Reading::of(it)).any(|it| it.takes_only_strings)
    {
        defects.push(
            "a chat template that takes a message for a string, where the runtime gives a list of parts".to_owned(),
        );
    }
    match defects.is_empty() {
        true => Ok("the runtime fills every input, has a stop token, and finds each section on a page".to_owned()),
        false => Err(format!("the file has {}", defects.join("; and "))),
    }
}

/// For a file of ours, whose sizes are meant as they stand.
pub fn check_decoder(file: &Summary, context: usize, vocabulary: usize, stop_tokens: &[u32]) -> Verdict {
    let (decoder, settings) = file.decoder().zip(file.settings.as_ref()).ok_or("the file has no decoder")?;
    let lengths = decoder.prefill_lengths();
    if let Some(prime) = decoder.placeholder().or(lengths.iter().copied().find(|&it| is_placeholder(it))) {
        return Err(format!(
            "the file has a length of {prime} tokens, and the runtime replaces a prime with another number"
        ));
    }
    agree("the context", decoder.context(), context)?;
    agree("the number of tokens", decoder.vocabulary(), vocabulary)?;
    let recorded = BTreeSet::from_iter(stop_tokens.iter().map(|&id| Token::Ids(vec![id as i32])));
    if !recorded.iter().eq(BTreeSet::from_iter(&settings.stop_tokens)) {
        let found = Vec::from_iter(settings.stop_tokens.iter().map(Token::to_string)).join(", ");
        return Err(format!("the stop tokens are [{found}] in the file, and {stop_tokens:?} in its record"));
    }
    Ok(format!("{vocabulary} tokens and a context of {context}, read in chunks of {lengths:?}"))
}

/// Goes by the types of the matrices that its operators use.
pub fn check_label(file: &Summary, label: Precision, record: &ExportRecord) -> Verdict {
    if let Some(odd) = file.text_weights().find(|it| it.role().is_some() && it.precision().is_none()) {
        return Err(format!("the file holds a matrix in {}, which no label names", odd.form()));
    }
    let (found, recorded) = (census(file, Weight::precision).by_family(), record.census().by_family());
    // A row that is a single group is stored as a whole row, so a short one does not show its form.
    let shown =
        census(file, |it| it.precision().filter(|&form| form != Precision::Int4Row || it.dims.last() > Some(&256)));
    for &precision in Precision::ALL {
        let [shown, stated] = [&shown, &record.census()].map(|it| it.count(Layer, precision));
        if shown > stated {
            return Err(misfit(precision, shown, stated));
        }
        let [layers, words] = [Layer, Vocabulary].map(|role| [&found, &recorded].map(|it| it.count(role, precision)));
        if layers[0] != layers[1] {
            return Err(misfit(precision, layers[0], layers[1]));
        }
        // A table that also projects the output is stored once, or once in each of two sections.
        if words[0] > 2 * words[1] || words[1] > 2 * words[0] {
            return Err(misfit(precision, words[0], words[1]));
        }
    }
    check_record(record, label, Precision::Int8)
}

/// Other exporters have more forms of four bits than there are labels.
pub fn census_of_any_form(file: &Summary) -> Census {
    census(file, |weight| weight.precision().or((weight.dtype == "int4").then_some(Precision::Int4)))
}

fn census(file: &Summary, precision: fn(&Weight) -> Option<Precision>) -> Census {
    file.text_weights().filter_map(|weight| Some((weight.role()?, precision(weight), weight.count()))).collect()
}
