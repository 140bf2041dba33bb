//! What a person asks of one file with `modelcut run`, and the console on which a task answers.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::export::OutputKind;
use modelcut_manifests::release::{TOKENIZER, VariantRecord};
use modelcut_manifests::smoke::Limits;
use modelcut_media::{Audio, Framing, Image};
use modelcut_runtime::{AppTokenizer, Executor, Failure, Session};
use schemars::JsonSchema;
use serde::Serialize;

/// A [`Failure`] of the runner, or anything else that is complete by itself.
pub type RunError = Box<dyn std::error::Error + Send + Sync>;

/// The command's side. Libraries print nothing.
pub trait Console {
    fn note(&self, text: &str);

    /// A piece of a result, to be seen at once unless JSON was asked for.
    fn stream(&self, piece: &str) -> Result<(), RunError>;

    fn report(&self, json: String, shown: Shown) -> Result<(), RunError>;

    /// All of stdin, which is never empty.
    fn read_input(&self) -> Result<String, RunError>;

    /// Gives `reply` each message that a person types. False if there is nobody to type any.
    fn converse(&self, reply: &mut dyn FnMut(String) -> Result<(), RunError>) -> Result<bool, RunError>;
}

/// A result for people to read.
pub enum Shown {
    Text(String),
    /// The first row has the headings. The columns in `right`, counted from 0, are aligned to the right.
    Table {
        rows: Vec<Vec<String>>,
        right: &'static [usize],
    },
}

impl Shown {
    pub fn table<const N: usize>(
        headings: [&str; N],
        right: &'static [usize],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        Self::Table { rows: [headings.map(String::from)].into_iter().chain(rows).map(Vec::from).collect(), right }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a, R> {
    /// Why the variant was released without being run.
    #[serde(skip_serializing_if = "Option::is_none")]
    untested: Option<&'a str>,
    #[serde(flatten)]
    results: R,
}

/// As on the command line.
pub struct Options {
    pub text: Vec<String>,
    pub image: Vec<PathBuf>,
    pub audio: Vec<PathBuf>,
    pub language: Option<String>,
    pub voice: Option<String>,
    pub system: Option<String>,
    pub raw: bool,
    pub max_new_tokens: Option<NonZeroUsize>,
    pub output: Option<PathBuf>,
}

pub struct Request<'a> {
    pub file: PathBuf,
    /// The model's, in the bundle.
    pub folder: PathBuf,
    pub variant: &'a VariantRecord,
    /// Its task's summary of it.
    pub summary: String,
    pub executor: &'a dyn Executor,
    pub limits: Limits,
    pub options: Options,
    pub console: &'a dyn Console,
    pub progress: &'a dyn Progress,
}

/// Each with its path as it was typed. Images have the model's size, unless it takes originals.
#[derive(Default)]
pub struct Files {
    pub images: Vec<(String, Image)>,
    pub recordings: Vec<(String, Audio)>,
}

impl Request<'_> {
    /// Reads the person's files, refuses what the model has no use for, and only then loads it.
    pub fn open(&self) -> Result<(Session, Files), RunError> {
        self.refuse_unused()?;
        let files = self.files()?;
        Ok((self.load()?, files))
    }

    /// As `open`, for a task that reads its own inputs.
    pub fn load(&self) -> Result<Session, RunError> {
        self.refuse_unused()?;
        let VariantRecord { backend, export, .. } = self.variant;
        let mut session = self.executor.load_variant(&self.file, *backend, &export.interface, &self.limits)?;
        session.gpu()?.iter().for_each(|gpu| self.console.note(&format!("On {gpu}")));
        Ok(session)
    }

    /// Writes the result where `-o` says, if it does. A slip there must not cost an input or a file of another kind.
    pub fn save(&self, bytes: &[u8]) -> Result<(), RunError> {
        let Options { text, image, audio, output: Some(output), .. } = &self.options else { return Ok(()) };
        let target = output.canonicalize().ok();
        // An argument may be `NAME=FILE`.
        let named = text.iter().flat_map(|text| [Some(&**text), text.split_once('=').map(|it| it.1)]).flatten();
        let mut inputs = named.map(Path::new).chain(image.iter().chain(audio).map(PathBuf::as_path));
        if target.is_some() && inputs.any(|input| input.canonicalize().ok() == target) {
            return Err(Error::new(output.display(), "is an input", "write to another path").into());
        }
        // A safetensors file opens with a length, and then with JSON.
        let opens_json = |bytes: &[u8]| bytes.get(8..10) == Some(b"{\"");
        let is_alike = |head: &[u8]| head.get(..4) == bytes.get(..4) || opens_json(head) && opens_json(bytes);
        disk::require_replaceable(output, "a result of this kind", is_alike)?;
        let path = std::path::absolute(output).at(output)?;
        disk::replace(&path, bytes, disk::create_parent(&path)?)?;
        self.console.note(&format!("Wrote {}", output.display()));
        Ok(())
    }

    pub fn app_tokenizer(&self) -> Result<AppTokenizer, Failure> {
        self.executor.tokenizer(&self.folder.join(TOKENIZER), &self.limits)
    }

    pub fn report(&self, results: &impl Serialize, shown: Shown) -> Result<(), RunError> {
        let report = Report { untested: self.variant.untested.as_deref(), results };
        self.console.report(serde_json::to_string_pretty(&report)?, shown)
    }

    fn refuse_unused(&self) -> Result<(), RunError> {
        let (options, interface) = (&self.options, &self.variant.export.interface);
        let (contract, chats) = (interface.contract(), interface.prefill_chunk().is_some());
        let (sees, hears) = (contract.image.is_some(), contract.hears());
        let has_languages = matches!(contract.output, OutputKind::Transcript { .. } | OutputKind::Sound);
        let decodes = options.system.is_some() || options.raw || options.max_new_tokens.is_some();
        let purposes = [
            ("--system, --raw and --max-new-tokens are for decoders", decodes && !chats),
            ("--output is for results that are files", options.output.is_some() && !contract.saves),
            ("--image is for models that see", !options.image.is_empty() && !sees),
            (
                "--audio and --language are for speech models",
                (!options.audio.is_empty() && !hears) || (options.language.is_some() && !has_languages),
            ),
            ("--voice is for models that speak", options.voice.is_some() && contract.output != OutputKind::Sound),
        ];
        if let Some((purpose, _)) = purposes.iter().find(|(_, is_misplaced)| *is_misplaced) {
            return Err(Error::of(format!("{purpose}, and this model is {}", self.summary), "leave that out").into());
        }
        Ok(())
    }

    fn files(&self) -> Result<Files, RunError> {
        let (options, interface) = (&self.options, &self.variant.export.interface);
        let (contract, chats) = (interface.contract(), interface.prefill_chunk().is_some());
        let (sees, hears) = (contract.image.is_some(), contract.hears());
        let is_picture = |text: &&String| {
            let extension = Path::new(text).extension().unwrap_or_default().to_ascii_lowercase();
            ["png", "jpg", "jpeg", "webp"].iter().any(|known| extension == *known) && Path::new(text).is_file()
        };
        if let Some(file) = options.text.iter().find(is_picture).filter(|_| chats && sees) {
            return Err(Error::new(file, "would be read as a part of the prompt", "pass it with --image").into());
        }

        // A model that reads no text takes its arguments for files.
        let arguments = options.text.iter().filter(|_| !contract.reads_text()).map(PathBuf::from);
        let paths: Vec<PathBuf> = options.image.iter().chain(&options.audio).cloned().chain(arguments).collect();
        if paths.is_empty() && !contract.reads_text() {
            let (kind, example) = if hears { ("a recording", "speech.wav") } else { ("an image", "photo.jpg") };
            return Err(
                Error::of("there is no input", format!("pass {kind} after the bundle, such as {example}")).into()
            );
        } else if chats && paths.len() > 1 {
            return Err(Error::of("this model sees one image at a time", "pass --image once").into());
        }
        let (framing, mut files) =
            (contract.framed_to().map(|size| Framing::read(&self.folder, size)).transpose()?, Files::default());
        for path in paths {
            let name = path.display().to_string();
            match framing {
                Some(framing) => files.images.push((name, framing.apply(&Image::read(&path)?))),
                None if sees => files.images.push((name, Image::read(&path)?)),
                None => files.recordings.push((name, Audio::read(&path)?)),
            }
        }
        Ok(files)
    }
}
