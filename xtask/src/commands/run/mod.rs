//! `modelcut run`

mod classify;
mod embed;
mod generate;
mod inputs;
mod transcribe;

use std::io::{self, IsTerminal, Read};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use modelcut_formats::settings;
use modelcut_manifests::Backend;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_manifests::smoke::Limits;
use modelcut_runtime::{Decoder, Embedder, Executor, Failure, ImageModel, Transcriber};
use schemars::JsonSchema;
use serde::Serialize;

use self::inputs::Inputs;
use super::options::{BundleChoice, BundleRuntime};
use crate::status::Status;
use crate::terminal::{Format, Terminal};

/// Far more than any context holds.
const MAX_INPUT_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bundle: BundleChoice,
    /// Texts to embed and compare, a decoder's prompt, or the files for a model that reads no text [default: from stdin; on a terminal, a decoder chats]
    #[arg(value_name = "INPUT")]
    text: Vec<String>,
    /// A PNG, JPEG or WebP file to classify, embed or ask about; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A WAV, FLAC, MP3 or Ogg Vorbis file to transcribe; may be repeated
    #[arg(long, value_name = "FILE")]
    audio: Vec<PathBuf>,
    /// The language that is spoken, such as en or de [default: the model decides]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    #[command(flatten)]
    decoding: generate::Options,
    /// Threads for the runtime [default: the cores, up to 4]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// What a person asked of one artifact.
struct Trial<'a> {
    /// The model's, in the bundle.
    folder: &'a Path,
    executor: &'a dyn Executor,
    backend: Backend,
    limits: Limits,
    inputs: Inputs,
    untested: Option<&'a str>,
    args: &'a Args,
    terminal: &'a Terminal,
}

impl Trial<'_> {
    fn report(&self, results: Results, text: impl FnOnce() -> String) -> Result<()> {
        self.terminal.report(self.args.format, &Report { untested: self.untested, results }, text)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    /// Why the variant was released without being run.
    #[serde(skip_serializing_if = "Option::is_none")]
    untested: Option<&'a str>,
    #[serde(flatten)]
    results: Results<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Results<'a> {
    Embeddings { embeddings: &'a [embed::Embedding] },
    Reply(&'a generate::Reply),
    Classes { images: &'a [classify::Classified<'a>] },
    Transcripts { transcripts: &'a [transcribe::Transcribed<'a>] },
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = args.bundle.open(terminal)?;
    let models = args.bundle.models(&bundle)?;
    let [model] = &models[..] else {
        let names: Vec<&str> = models.iter().map(|model| &*model.name).collect();
        bail!("the bundle has several models: {}\nhint: choose one with --model", names.join(", "));
    };
    let host = args.bundle.one_runtime(&bundle, terminal)?;
    let variant = choose(model, &host, args.bundle.backend.is_some())?;
    let executor = host.require(variant)?;
    let choice = match model.variants.len() {
        1 => "",
        _ => ", the smallest that can run here; --backend and --precision choose another",
    };
    terminal.note(format!("Running {} {} {}{choice}", model.name, variant.backend, variant.precision));
    executor.app().iter().for_each(|_| terminal.note(format!("On {}", executor.name(variant.backend))));
    let untested = variant.untested.as_deref();
    untested.iter().for_each(|reason| terminal.note(format!("warning: it was released UNTESTED: {reason:?}")));

    // A person may take any time between calls, so only each call has a deadline.
    let recorded = variant.smoke.as_ref().map(|smoke| smoke.limits).unwrap_or_default();
    let limits = Limits { deadline_seconds: Some(NonZeroU32::MAX), threads: args.threads, ..recorded };
    let folder = &bundle.root().join(&model.name);
    let inputs = Inputs::read(&args, &variant.export.interface, folder)?;
    let trial = Trial { folder, executor, backend: variant.backend, limits, inputs, untested, args: &args, terminal };
    let file = bundle.file(&variant.file)?;
    let attempt = || -> Result<()> {
        let mut session = executor.open(&file, variant.backend, &variant.export.interface, &limits)?;
        session.gpu()?.iter().for_each(|gpu| terminal.note(format!("On {gpu}")));
        match variant.export.interface {
            Interface::TextEmbedding { max_tokens, .. } => embed::texts(Embedder::new(session), max_tokens, &trial),
            Interface::TextGeneration { .. } => generate::run(Decoder::new(session)?, 0, &trial),
            Interface::VisionLanguage { image_tokens, .. } => {
                generate::run(Decoder::new(session)?, image_tokens, &trial)
            }
            // Its inputs were refused above.
            Interface::Prebuilt { .. } => Ok(()),
            Interface::ImageEmbedding { .. } => embed::images(ImageModel::new(session), &trial),
            Interface::ImageClassification { classes, .. } => {
                classify::run(ImageModel::new(session), &settings::labels(folder, classes)?, &trial)
            }
            Interface::SpeechToText { max_samples, context, .. } => {
                transcribe::run(Transcriber::new(session, context), max_samples, &trial)
            }
        }
    };
    attempt().map_err(|error| match error.downcast_ref::<Failure>() {
        Some(failure) => anyhow!("{}: {failure}\nhint: `modelcut smoke` tells whether the file is sound", variant.file),
        None => error,
    })?;
    Ok(Status::Passed)
}

/// The smallest variant that was tested and can run here. An untested one is run only if its backend is asked for.
fn choose<'a>(model: &'a ModelRecord, host: &BundleRuntime, is_backend_named: bool) -> Result<&'a VariantRecord> {
    let rank = |variant: &&VariantRecord| {
        (variant.untested.is_some(), host.executors.first_for(variant.backend).is_none(), variant.bytes)
    };
    let variant = model.variants.iter().min_by_key(rank).context("the model has no variant")?;
    ensure!(
        variant.untested.is_none() || is_backend_named,
        "{}: was released UNTESTED, and so is never a default\nhint: ask for it with --backend {}",
        variant.file,
        variant.backend
    );
    Ok(variant)
}

/// All of stdin, with its byte order mark dropped and its line ends made plain.
fn read_stdin(terminal: &Terminal) -> Result<String> {
    if io::stdin().is_terminal() {
        terminal.note("Type the input, then Ctrl-D.");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).context("stdin")?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        bail!("stdin: larger than the limit of 16 MiB\nhint: pass less text at a time");
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => bail!("stdin: not UTF-8 text\nhint: convert the input to UTF-8"),
        (text, ..) if text.trim().is_empty() => {
            bail!("there is no input\nhint: pass a text after the bundle, or on stdin")
        }
        (text, ..) => Ok(text.replace("\r\n", "\n")),
    }
}
