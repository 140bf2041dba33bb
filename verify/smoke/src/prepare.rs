//! Makes the cases that a bundle stores, while the checkpoint is at hand.

use modelcut_manifests::Invalid;
use modelcut_manifests::export::{Contract, OutputKind, SourceFiles};
use modelcut_manifests::smoke::Expected;
use modelcut_media::{Audio, Framing, SAMPLE_RATE};
use modelcut_runtime::onnx_runtime::Library;

use crate::prelude::*;
use crate::tasks;

/// The built-in cases of a model whose variants have these `interfaces`.
pub fn prepare(checkpoint: &Path, interfaces: &[Interface], progress: &dyn Progress) -> Result<Cases, Error> {
    let no_variant = || Error::new(checkpoint.display(), "there is no variant to test", "add one");
    let interface = interfaces.first().ok_or_else(no_variant)?;
    let suite = tasks::of(interface).prepare(checkpoint, interfaces, progress)?;
    Ok(Cases::new(reference::NAME, interface, suite))
}

/// The same for ONNX graphs, whose variants all have one interface.
pub fn prepare_onnx(source: &Onnx, interface: &Interface, progress: &dyn Progress) -> Result<Cases, Error> {
    let suite = tasks::of(interface).prepare_onnx(source, progress)?;
    Ok(Cases::new(Library::from_env()?.name(), interface, suite))
}

/// Reads a case's files, and brings them to the form in which the model in `source` takes them.
pub fn user_case(case: &UserCase<PathBuf>, source: &SourceFiles, interface: &Interface) -> Result<UserCase, Invalid> {
    let (task, contract) = (tasks::of(interface), interface.contract());
    let is_taken = match &case.input {
        Input::Text(_) => contract.reads_text(),
        Input::Image { question, .. } => contract.image.is_some() && question.is_some() == contract.reads_text(),
        Input::Audio { language, .. } => contract.hears() && (language.is_none() || contract.max_samples.is_some()),
    };
    let is_given = match contract.output {
        OutputKind::Embedding { .. } | OutputKind::Score => matches!(case.expected, Expected::Closer { .. }),
        OutputKind::Speech => matches!(case.expected, Expected::Speech(_)),
        OutputKind::Sound => matches!(case.expected, Expected::Seconds(_)),
        _ => matches!(case.expected, Expected::Words(_)),
    };
    if !is_taken || !is_given {
        return Err(task.spec().case_advice.into());
    }
    let checkpoint = source.folder();
    // A graph's labels may be known only to ONNX Runtime.
    if !source.has_graphs() {
        task.admit_case(case, checkpoint)?;
    }
    let load = |input| load(input, checkpoint, &contract);
    let expected = match &case.expected {
        Expected::Words(words) => Expected::Words(words.clone()),
        Expected::Speech(stretches) => Expected::Speech(stretches.clone()),
        Expected::Seconds(range) => Expected::Seconds(*range),
        Expected::Closer { to, than } => {
            Expected::Closer { to: load(to)?, than: than.iter().map(load).collect::<Result<_, _>>()? }
        }
    };
    Ok(UserCase { input: load(&case.input)?, expected })
}

fn load(input: &Input<PathBuf>, checkpoint: &Path, contract: &Contract) -> Result<Input, Error> {
    let name = |path: &Path| format!("{:?}", path.file_name().unwrap_or_default());
    match (input, contract.image, contract.max_samples) {
        (Input::Text(text), ..) => Ok(Input::Text(text.clone())),
        (Input::Image { image: path, question }, Some(size), _) => {
            let image = Image::read(path)?;
            let image = if contract.takes_originals { image } else { Framing::read(checkpoint, size)?.apply(&image) };
            Ok(Input::Image { image: media::store_image(&name(path), &image)?, question: question.clone() })
        }
        (Input::Audio { audio: path, language }, _, limit) if contract.hears() => {
            let audio = Audio::read(path)?;
            if let Some(max_samples) = limit.filter(|&most| audio.samples.len() > most) {
                let most = max_samples as f64 / SAMPLE_RATE as f64;
                let cause = format!("lasts {:.1} s, and the model takes {most:.1} s at a time", audio.seconds());
                return Err(Error::new(path.display(), cause, "cut it down"));
            }
            Ok(Input::Audio { audio: media::store_audio(&name(path), &audio)?, language: language.clone() })
        }
        (Input::Image { image: path, .. } | Input::Audio { audio: path, .. }, ..) => {
            Err(Error::new(path.display(), "the model takes no such input", "remove the case"))
        }
    }
}
