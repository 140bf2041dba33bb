//! `modelcut run`

use std::io::{self, IsTerminal, Read};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_manifests::smoke::Limits;
use modelcut_runtime::Failure;
use modelcut_smoke::{Console, Options, Request, RunError, Shown, tasks};

use super::options::{BundleChoice, BundleRuntime, output_path};
use crate::status::Status;
use crate::terminal::{Format, Terminal, aligned};

/// Far more than any context holds.
const MAX_INPUT_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bundle: BundleChoice,
    /// Texts to embed and compare, a decoder's prompt, a text to say, or the files for a model that reads no text [default: from stdin; on a terminal, a decoder chats]
    #[arg(value_name = "INPUT")]
    text: Vec<String>,
    /// A PNG, JPEG or WebP file to classify, embed or ask about; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A WAV, FLAC, MP3 or Ogg Vorbis file to transcribe or find speech in; may be repeated
    #[arg(long, value_name = "FILE")]
    audio: Vec<PathBuf>,
    /// The language that is spoken, such as en or de [default: the model decides]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// The voice or speaker that says the text [default: the first]
    #[arg(long, value_name = "NAME")]
    voice: Option<String>,
    /// A system message to open the conversation
    #[arg(long, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the text as it is, without the chat template
    #[arg(long, conflicts_with = "image")]
    raw: bool,
    /// The longest reply [default: 256]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<NonZeroUsize>,
    /// Write the result to this file, where it is tensors, a picture or sound
    #[arg(short, long, value_name = "FILE", value_parser = output_path)]
    output: Option<PathBuf>,
    /// Threads for the runtime [default: the cores, up to 4]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub type Report = modelcut_smoke::Report<'static, tasks::Results>;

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
    variant.untested.iter().for_each(|reason| terminal.note(format!("warning: it was released UNTESTED: {reason:?}")));

    // A person may take any time between calls, so only each call has a deadline.
    let recorded = variant.smoke.as_ref().map(|smoke| smoke.limits).unwrap_or_default();
    let limits = Limits { deadline_seconds: Some(NonZeroU32::MAX), threads: args.threads, ..recorded };
    let Args { text, image, audio, language, voice, system, raw, max_new_tokens, output, format, .. } = args;
    let (options, console) = (
        Options { text, image, audio, language, voice, system, raw, max_new_tokens, output },
        &Screen(terminal, format),
    );
    let (file, folder, task) =
        (bundle.file(&variant.file)?, bundle.root().join(&model.name), tasks::of(&variant.export.interface));
    let (summary, progress) = (task.spec().summary, terminal);
    let request = Request { file, folder, variant, summary, executor, limits, options, console, progress };
    task.run(&request).map_err(|error| match error.downcast_ref::<Failure>() {
        Some(failure) => anyhow!("{}: {failure}\nhint: `modelcut smoke` tells whether the file is sound", variant.file),
        None => anyhow::Error::from_boxed(error),
    })?;
    Ok(Status::Pass)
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

struct Screen<'a>(&'a Terminal, Format);

impl Console for Screen<'_> {
    fn note(&self, text: &str) {
        self.0.note(text);
    }

    fn stream(&self, piece: &str) -> Result<(), RunError> {
        if self.1 == Format::Text { Ok(self.0.stream(piece)?) } else { Ok(()) }
    }

    fn report(&self, json: String, shown: Shown) -> Result<(), RunError> {
        Ok(self.0.print(match shown {
            _ if self.1 == Format::Json => json,
            Shown::Text(text) => text,
            Shown::Table { rows, right } => aligned(&rows, right),
        })?)
    }

    fn read_input(&self) -> Result<String, RunError> {
        Ok(read_stdin(self.0)?)
    }

    fn converse(&self, reply: &mut dyn FnMut(String) -> Result<(), RunError>) -> Result<bool, RunError> {
        if self.1 == Format::Json || !io::stdin().is_terminal() {
            return Ok(false);
        }
        self.note("Type a message, or Ctrl-D to end.");
        io::stdin().lines().try_for_each(|line| reply(line.context("stdin")?)).map(|()| true)
    }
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
