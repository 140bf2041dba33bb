//! Reads a person's images and recordings, and refuses what the model has no use for, before anything is loaded.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use modelcut_manifests::export::Interface;
use modelcut_media::{Audio, Framing, Image};

use super::Args;
use crate::summary;

/// Each with its path as it was typed. Images have the model's size.
#[derive(Default)]
pub struct Inputs {
    pub images: Vec<(String, Image)>,
    pub recordings: Vec<(String, Audio)>,
}

impl Inputs {
    /// `folder` is the model's, in the bundle.
    pub fn read(args: &Args, interface: &Interface, folder: &Path) -> Result<Self> {
        ensure!(
            !matches!(interface, Interface::Prebuilt { .. }),
            "this model was exported elsewhere, so its task is unknown\nhint: `modelcut smoke` runs the cases that came with it"
        );
        let (chats, hears) = (interface.prefill_chunk().is_some(), matches!(interface, Interface::SpeechToText { .. }));
        let options = [
            ("--system, --raw and --max-new-tokens are for decoders", args.decoding != Default::default(), chats),
            ("--image is for models that see", !args.image.is_empty(), interface.image().is_some()),
            ("--audio and --language are for speech models", !args.audio.is_empty() || args.language.is_some(), hears),
        ];
        for (purpose, is_given, applies) in options {
            let model = summary::interface(interface);
            ensure!(!is_given || applies, "{purpose}, and this model is {model}\nhint: leave that out");
        }

        let is_picture = |text: &&String| {
            let extension = Path::new(text).extension().unwrap_or_default().to_ascii_lowercase();
            ["png", "jpg", "jpeg", "webp"].iter().any(|known| extension == *known) && Path::new(text).is_file()
        };
        if let Some(file) = args.text.iter().find(is_picture).filter(|_| chats && interface.image().is_some()) {
            bail!("{file}: would be read as a part of the prompt\nhint: pass it with --image");
        }

        // A model that reads no text takes its arguments for files.
        let reads_text = !hears && interface.max_tokens().is_some();
        let arguments = args.text.iter().filter(|_| !reads_text).map(PathBuf::from);
        let files: Vec<PathBuf> = args.image.iter().chain(&args.audio).cloned().chain(arguments).collect();
        let (kind, example) = if hears { ("a recording", "speech.wav") } else { ("an image", "photo.jpg") };
        ensure!(
            reads_text || !files.is_empty(),
            "there is no input\nhint: pass {kind} after the bundle, such as {example}"
        );
        ensure!(!chats || files.len() <= 1, "this model sees one image at a time\nhint: pass --image once");

        let framing = interface.image().map(|size| Framing::read(folder, size)).transpose()?;
        let mut inputs = Self::default();
        for file in files {
            let name = file.display().to_string();
            match framing {
                Some(framing) => inputs.images.push((name, framing.apply(&Image::read(&file)?))),
                None => inputs.recordings.push((name, Audio::read(&file)?)),
            }
        }
        Ok(inputs)
    }
}
