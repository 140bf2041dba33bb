//! What a model does, in `release.json`'s words and in those of the results that phones give.

use super::fold;
use crate::export::Interface;

pub const INPUTS: [&str; 3] = ["text", "image", "audio"];

/// The app's tasks for which modelcut exports nothing, by their input.
const OTHERS: [(&str, &[&str]); 2] = [
    ("text", &["text-to-image", "privacy-filter"]),
    ("image", &["inpainting", "instance-segmentation", "keypoint-detection", "style-transfer"]),
];

/// `llm` is left out: the harness files multimodal models under it too, so it says nothing of the input.
const ALIASES: [(&str, &str); 7] = [
    ("text-embeddings", "text-embedding"),
    ("classification", "image-classification"),
    ("image-embeddings", "image-embedding"),
    ("vad", "voice-activity-detection"),
    ("voice-activity", "voice-activity-detection"),
    ("multimodal", "vision-language"),
    ("vlm", "vision-language"),
];

#[derive(Clone, Copy)]
pub struct Task {
    pub name: &'static str,
    /// The only kind of input that it takes, if it takes only one.
    pub input: Option<&'static str>,
}

impl Task {
    pub fn all() -> impl Iterator<Item = Self> {
        let others = OTHERS.into_iter().flat_map(|(input, names)| names.iter().map(move |&name| (name, Some(input))));
        Interface::TASKS.iter().copied().chain(others).map(|(name, input)| Self { name, input })
    }

    /// `None` for a prebuilt file, whose task nobody has stated.
    pub fn of(interface: &Interface) -> Option<Self> {
        Self::named(&interface.task())
    }

    pub fn named(word: &str) -> Option<Self> {
        let word = fold(ALIASES.iter().find(|alias| fold(alias.0) == fold(word)).map_or(word, |alias| alias.1));
        Self::all().find(|task| fold(task.name) == word)
    }
}
