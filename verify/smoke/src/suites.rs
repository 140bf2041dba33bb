//! Which cases each task gets, and which test runs them.

use std::num::NonZeroU32;
use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use modelcut_manifests::Backend;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::{Cases, Limits, Suite};
use modelcut_reference as reference;
use modelcut_runtime::{App, AppTokenizer, Decoder, Embedder, Executor, ImageModel, Protocol, Session, Transcriber};
use modelcut_text::Tokenizer;

use super::own::{self, Respondent};
use super::steps::{Finding, Halt, Recorder, SmokeTest};
use super::{Subject, embedding, generation, images, prebuilt, prediction, speech, texts, vision};

/// Chooses the inputs for a model, and has the reference compute what each should give.
///
/// `interfaces` are those of its variants, which differ at most in a decoder's prefill chunk.
pub fn prepare(checkpoint: &Path, interfaces: &[Interface], progress: &dyn Progress) -> Result<Cases, Error> {
    let no_variant = || Error::new(checkpoint.display(), "there is no variant to test", "add one");
    let interface = interfaces.first().ok_or_else(no_variant)?;
    let chunks: Vec<usize> = interfaces.iter().filter_map(Interface::prefill_chunk).collect();
    let suite = match *interface {
        Interface::TextEmbedding { max_tokens, pooling, .. } => {
            Suite::TextEmbedding(embedding::prepare(checkpoint, max_tokens, pooling, progress)?)
        }
        Interface::TextGeneration { context, .. } => {
            let mut model = reference::Decoder::load(checkpoint, context)?;
            Suite::TextGeneration(Box::new(generation::prepare(checkpoint, &mut model, &chunks, progress)?))
        }
        Interface::ImageClassification { image, classes } => {
            Suite::ImageClassification(images::prepare(checkpoint, image, classes, progress)?)
        }
        Interface::ImageEmbedding { image, .. } => {
            Suite::ImageEmbedding(images::prepare(checkpoint, image, 0, progress)?)
        }
        Interface::SpeechToText { max_samples, context, .. } => {
            Suite::SpeechToText(speech::prepare(checkpoint, max_samples, context, progress)?)
        }
        Interface::VisionLanguage { image, image_tokens, context, .. } => {
            let mut model = reference::VisionLanguage::load(checkpoint, context)?;
            let text = generation::prepare(checkpoint, &mut model.decoder, &chunks, progress)?;
            let cases = vision::prepare(checkpoint, &mut model, text, &chunks, image, image_tokens, progress)?;
            Suite::VisionLanguage(Box::new(cases))
        }
        Interface::Prebuilt { .. } => {
            return Err(Error::new(checkpoint.display(), "a brought model has no reference", "bring its cases"));
        }
    };
    Ok(Cases::new(reference::NAME, suite))
}

/// Lowers a ceiling on the KL divergence for a model so undecided that any weights at all would stay under it.
/// An artifact must then be twice as close to the reference as blind guessing is.
pub fn fitting_ceiling(suite: &Suite, ceiling: f64) -> f64 {
    let (vocabulary, predictions): (usize, Vec<_>) = match suite {
        Suite::TextGeneration(cases) => (cases.vocabulary, cases.scored_predictions().collect()),
        Suite::VisionLanguage(cases) => (cases.text.vocabulary, cases.text.scored_predictions().collect()),
        Suite::SpeechToText(cases) => {
            (cases.vocabulary, cases.clips.iter().flat_map(|clip| clip.reading.predictions.values()).collect())
        }
        _ => return ceiling,
    };
    let blind = vec![0.0; vocabulary];
    let divergences: Vec<f64> = predictions.into_iter().map(|it| prediction::divergence(it, &blind)).collect();
    ceiling.min(prediction::mean(&divergences) / 2.0)
}

/// Runs the model's suite and then the manifest's own cases. An error names the check at which it could not begin.
pub fn perform(
    subject: &Subject,
    executor: &dyn Executor,
    session: Session,
    repeats: usize,
    mut recorder: Recorder,
) -> Result<(), (&'static str, Halt)> {
    let (folder, floors) = (subject.tokenizer, recorder.floors());
    let unreadable = |error: Error| ("tokenizer", error.into());
    let tokenizer = || Tokenizer::open(folder).and_then(texts::require_words).map_err(unreadable);
    // It waits while the program runs, so only each call has a deadline.
    let limits = Limits { deadline_seconds: Some(NonZeroU32::MAX), ..subject.limits };
    // Only `.pte` files are for the app.
    let app_tokenizer = || {
        let load = || executor.tokenizer(&folder.join(TOKENIZER), &limits);
        let refusal = |failure| ("tokenizer", Halt(format!("the app cannot load {TOKENIZER}: {failure}")));
        (subject.backend != Backend::Gguf).then(load).transpose().map_err(refusal)
    };
    let decoder = |session| Decoder::new(session).map_err(|failure| ("load", failure.into()));
    match &subject.cases.suite {
        Suite::TextEmbedding(cases) => {
            let mut tokenizer = tokenizer()?;
            tokenizer.truncate_to(Some(cases.max_tokens)).map_err(unreadable)?;
            let mut test = embedding::Test::new(Embedder::new(session), &tokenizer, cases, floors, repeats);
            recorder.run(&mut test);
            as_the_app(&mut recorder, app_tokenizer()?, |app, tokenizer| test.as_the_app(app, tokenizer));
            recorder.measure(&test);
            own_cases(&mut test, subject, recorder);
        }
        Suite::TextGeneration(cases) => {
            let tokenizer = tokenizer()?;
            let mut test = generation::Test::new(decoder(session)?, &tokenizer, cases, floors, repeats);
            recorder.run(&mut test);
            as_the_app(&mut recorder, app_tokenizer()?, |app, tokenizer| test.as_the_app(app, tokenizer, None));
            own_cases(&mut test, subject, recorder);
        }
        Suite::ImageClassification(cases) => {
            let mut test = images::Test::new(ImageModel::new(session), folder, cases, floors, repeats);
            recorder.run(&mut test);
            recorder.check("labels", || test.labels());
            recorder.check("top-1", || test.top1());
            own_cases(&mut test, subject, recorder);
        }
        Suite::Prebuilt(cases) => {
            recorder.run(&mut prebuilt::Test::new(session, subject, cases, floors, repeats).map_err(unreadable)?);
        }
        Suite::ImageEmbedding(cases) => {
            finish(images::Test::new(ImageModel::new(session), folder, cases, floors, repeats), subject, recorder);
        }
        Suite::SpeechToText(cases) => {
            let (tokenizer, protocol) = (tokenizer()?, Protocol::read(folder).map_err(unreadable)?);
            let transcriber = Transcriber::new(session, cases.context);
            let mut test = speech::Test::new(transcriber, &tokenizer, &protocol, cases, floors, repeats);
            recorder.run(&mut test);
            as_the_app(&mut recorder, app_tokenizer()?, |app, tokenizer| test.as_the_app(app, tokenizer));
            own_cases(&mut test, subject, recorder);
        }
        Suite::VisionLanguage(cases) => {
            let tokenizer = tokenizer()?;
            let mut text = generation::Test::new(decoder(session)?, &tokenizer, &cases.text, floors, repeats);
            recorder.run(&mut text);
            let mut test = vision::Test::new(text, folder, cases);
            recorder.run(&mut test);
            as_the_app(&mut recorder, app_tokenizer()?, |app, tokenizer| test.as_the_app(app, tokenizer));
            own_cases(&mut test, subject, recorder);
        }
    }
    Ok(())
}

fn finish(mut test: impl SmokeTest + Respondent, subject: &Subject, mut recorder: Recorder) {
    recorder.run(&mut test);
    own_cases(&mut test, subject, recorder);
}

/// Checks a file in each version of the app, if it is one for the app.
fn as_the_app(
    recorder: &mut Recorder,
    tokenizer: Option<AppTokenizer>,
    mut check: impl FnMut(App, &AppTokenizer) -> Result<Finding, Halt>,
) {
    let Some(tokenizer) = tokenizer else { return };
    for app in App::ALL {
        recorder.check(&format!("app-{app}"), || check(app, &tokenizer));
    }
}

fn own_cases(test: &mut impl Respondent, subject: &Subject, mut recorder: Recorder) {
    for (case, number) in subject.cases.own.iter().zip(1..) {
        recorder.check(&format!("case-{number}"), || own::check(case, test));
    }
}
