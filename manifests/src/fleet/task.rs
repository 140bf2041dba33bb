//! What a model does, in `release.json`'s words and in those of the results that phones give.

use super::fold;
use crate::export::Interface;

pub const INPUTS: [&str; 3] = ["text", "image", "audio"];

pub struct Task {
    pub name: &'static str,
    /// The only kind of input that it takes, if it takes only one.
    pub input: Option<&'static str>,
    aliases: &'static [&'static str],
}

/// `llm` is left out: the harness files multimodal models under it too, so it says nothing of the input.
pub const TASKS: &[Task] = &[
    task("text-embedding", "text", &["text-embeddings"]),
    task("text-generation", "text", &[]),
    task("text-to-speech", "text", &[]),
    task("text-to-image", "text", &[]),
    task("privacy-filter", "text", &[]),
    task("image-classification", "image", &["classification"]),
    task("image-embedding", "image", &["image-embeddings"]),
    task("inpainting", "image", &[]),
    task("instance-segmentation", "image", &[]),
    task("keypoint-detection", "image", &[]),
    task("object-detection", "image", &[]),
    task("ocr", "image", &[]),
    task("semantic-segmentation", "image", &[]),
    task("style-transfer", "image", &[]),
    task("speech-to-text", "audio", &[]),
    task("voice-activity-detection", "audio", &["vad"]),
    Task { name: "vision-language", input: None, aliases: &["multimodal", "vlm"] },
];

const fn task(name: &'static str, input: &'static str, aliases: &'static [&'static str]) -> Task {
    Task { name, input: Some(input), aliases }
}

impl Task {
    /// `None` for a prebuilt file, whose task nobody has stated.
    pub fn of(interface: &Interface) -> Option<&'static Self> {
        Self::named(&interface.task())
    }

    pub fn named(word: &str) -> Option<&'static Self> {
        let word = fold(word);
        TASKS.iter().find(|task| task.aliases.iter().chain([&task.name]).any(|name| fold(name) == word))
    }
}
