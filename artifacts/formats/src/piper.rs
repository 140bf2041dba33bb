//! The `.onnx.json` file of a Piper voice.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use serde::Deserialize;

/// What is left out has Piper's own default.
#[derive(Deserialize)]
pub struct Config {
    pub audio: Audio,
    #[serde(default)]
    pub espeak: Espeak,
    #[serde(default)]
    pub inference: Inference,
    #[serde(default)]
    pub phoneme_type: PhonemeType,
    /// It has `^`, `_` and `$`: the start, the pause and the end.
    pub phoneme_id_map: BTreeMap<String, Vec<u32>>,
    /// Runs of phonemes that count as one.
    pub vowel_clusters: Option<Vec<Vec<String>>>,
    #[serde(default)]
    pub num_speakers: u16,
    #[serde(default)]
    pub speaker_id_map: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
pub struct Audio {
    pub sample_rate: usize,
}

#[derive(Default, Deserialize)]
pub struct Espeak {
    pub voice: String,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct Inference {
    pub noise_scale: f32,
    pub length_scale: f32,
    pub noise_w: f32,
}

impl Default for Inference {
    fn default() -> Self {
        Self { noise_scale: 0.667, length_scale: 1.0, noise_w: 0.8 }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PhonemeType {
    #[default]
    #[serde(alias = "PhonemeType.ESPEAK")]
    Espeak,
    /// The letters themselves.
    #[serde(alias = "PhonemeType.TEXT")]
    Text,
    #[serde(other)]
    Other,
}

impl Config {
    pub fn beside(graph: &Path) -> Result<PathBuf, Error> {
        let (path, hint) = (graph.with_added_extension("json"), "keep a Piper voice's .onnx.json beside its .onnx");
        if path.is_file() { Ok(path) } else { Err(Error::new(path.display(), "is missing", hint)) }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let refusal = |cause: String| Error::new(path.display(), cause, "use the file that came with the voice");
        let config: Self = serde_json::from_str(Document::read(path)?.text()).map_err(|it| refusal(it.to_string()))?;
        if let Some(mark) = ["^", "_", "$"].into_iter().find(|mark| !config.phoneme_id_map.contains_key(*mark)) {
            return Err(refusal(format!("`phoneme_id_map` lacks {mark:?}")));
        } else if !(1000..=384_000).contains(&config.audio.sample_rate) {
            return Err(refusal("`sample_rate` is not between 1 and 384 kHz".to_owned()));
        }
        Ok(config)
    }

    pub fn speakers(&self) -> usize {
        self.num_speakers.max(1).into()
    }
}
