//! The names and sizes that the app has built in for Supertonic, and where a source keeps its voices.

use std::collections::BTreeMap;
use std::path::PathBuf;

use modelcut_io::Error;

use super::onnx::OnnxOptions;
use super::source_files::{SourceFiles, VOICE_STYLES};

pub const DURATION: &str = "duration_predictor";
pub const ENCODER: &str = "text_encoder";
pub const ESTIMATOR: &str = "vector_estimator";
pub const VOCODER: &str = "vocoder";
/// The largest is first, and so is the variant's own file.
pub const ROLES: [&str; 4] = [ESTIMATOR, DURATION, ENCODER, VOCODER];

pub const INDEXER: &str = "unicode_indexer.json";

pub const RATE: usize = 44_100;
/// The samples that the vocoder makes of one latent frame.
pub const LATENT_SAMPLES: usize = 3072;
pub const LATENT_WIDTH: usize = 144;
pub const TEXT_WIDTH: usize = 256;
pub const DURATION_STYLE: [usize; 3] = [1, 8, 16];
pub const TEXT_STYLE: [usize; 3] = [1, 50, 256];

/// In a model's folder.
pub fn voice_file(name: &str) -> String {
    format!("voice-{name}.json")
}

/// By name: those of the setting `voices`, or else the publisher's.
pub fn voices(files: &SourceFiles, options: &OnnxOptions) -> Result<BTreeMap<String, PathBuf>, Error> {
    let paths = match &options.settings.voices[..] {
        [] => Vec::from_iter(VOICE_STYLES.iter().filter_map(|name| files.beside(name))),
        given => given.iter().map(|file| file.path.clone()).collect(),
    };
    let mut voices = BTreeMap::new();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let is_taken = voices.keys().any(|other: &String| other.eq_ignore_ascii_case(&name));
        if is_taken || !name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
            let cause = "a voice takes its file's name, which must be its own and hold only a-z, 0-9, `-`, `_` and `.`";
            return Err(Error::new(path.display(), cause, "rename the file"));
        }
        voices.insert(name, path);
    }
    if voices.is_empty() {
        let hint =
            "keep the publisher's voice_styles folder with the graphs, or list the files in the setting `voices`";
        return Err(Error::new(files.path.display(), "the model has no voice", hint));
    }
    Ok(voices)
}
