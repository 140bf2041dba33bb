//! What a task must be told about an ONNX graph, which does not say how it is fed or what its outputs mean.

use std::path::{Path, PathBuf};

use modelcut_io::progress::Silent;
use modelcut_io::{Error, disk};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::vision::{DetectionHead, Resize};
use crate::Digest;
use crate::reading::vocabulary::vocabulary;

/// Each task takes some of these, and refuses the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// The names of the classes, or a recognizer's characters.
    pub labels: Option<SettingFile>,
    /// The graph takes `(pixel * scale - mean) / std`, for pixels from 0 to 255.
    pub scale: Option<f32>,
    pub mean: Option<[f32; 3]>,
    pub std: Option<[f32; 3]>,
    pub channels: Option<ChannelOrder>,
    /// What a detector's outputs are, where their shapes do not tell.
    pub head: Option<DetectionHead>,
    pub resize: Option<Resize>,
    /// Whether a segmenter's single mask stays one plane, of which react-native-executorch 0.10 makes a soft edge.
    pub matte: bool,
    pub voices: Vec<SettingFile>,
    /// The user's own inputs to test on, one call's in each file.
    pub samples: Vec<SettingFile>,
}

impl TaskSettings {
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut SettingFile> {
        self.labels.iter_mut().chain(&mut self.voices).chain(&mut self.samples)
    }
}

vocabulary! {
    /// The order in which a graph takes an image's colours.
    ChannelOrder, "order of channels" {
        Rgb = "rgb",
        Bgr = "bgr",
    }
}

/// A file that a setting names. In a cache key it stands by its name and contents, wherever it lies.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "PathBuf")]
#[schemars(inline, with = "PathBuf")]
pub struct SettingFile {
    pub path: PathBuf,
    /// Known once it has been read.
    sha256: Option<Digest>,
}

impl SettingFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self { path: path.to_owned(), sha256: Some(disk::sha256(path, &Silent)?) })
    }
}

impl From<PathBuf> for SettingFile {
    fn from(path: PathBuf) -> Self {
        Self { path, sha256: None }
    }
}

impl Serialize for SettingFile {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        (self.path.file_name().unwrap_or_default().to_string_lossy(), self.sha256).serialize(output)
    }
}
