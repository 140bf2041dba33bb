//! The registry of tasks. Each has a folder here, with everything that only that kind of model needs.
//!
//! `classes`, `embeddings` and `images` hold what several tasks share.

pub mod classes;
pub mod embeddings;
pub mod image_classification;
pub mod image_embedding;
mod images;
mod network;
pub mod object_detection;
pub mod ocr;
pub mod prebuilt;
pub mod semantic_segmentation;
pub mod speech_to_text;
pub mod tensors;
pub mod text_classification;
pub mod text_embedding;
pub mod text_generation;
pub mod text_ranking;
pub mod text_to_speech;
pub mod token_classification;
pub mod vision_language;
pub mod voice_activity;

use crate::prelude::*;

pub fn of(interface: &Interface) -> Box<dyn Task> {
    match interface.clone() {
        Interface::TextEmbedding { max_tokens, width, pooling } => {
            Box::new(text_embedding::TextEmbedding { max_tokens, width, pooling })
        }
        Interface::TextClassification { max_tokens, classes } => {
            Box::new(text_classification::TextClassification { max_tokens, classes })
        }
        Interface::TextRanking { max_tokens, token_types } => {
            Box::new(text_ranking::TextRanking { max_tokens, token_types })
        }
        Interface::TokenClassification { max_tokens, classes } => {
            Box::new(token_classification::TokenClassification { max_tokens, classes })
        }
        Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens } => {
            Box::new(text_generation::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens })
        }
        Interface::ImageClassification { image, classes } => {
            Box::new(image_classification::ImageClassification { image, classes })
        }
        Interface::ImageEmbedding { image, width } => Box::new(image_embedding::ImageEmbedding { image, width }),
        Interface::ObjectDetection { image, resize, head, boxes, classes } => {
            Box::new(object_detection::ObjectDetection { image, resize, head, boxes, classes })
        }
        Interface::SemanticSegmentation { image, classes } => {
            Box::new(semantic_segmentation::SemanticSegmentation { image, classes })
        }
        Interface::Ocr { sizes, characters } => Box::new(ocr::Ocr { sizes, characters }),
        Interface::SpeechToText { max_samples, frames, width, context, vocabulary } => {
            Box::new(speech_to_text::SpeechToText { max_samples, frames, width, context, vocabulary })
        }
        Interface::VisionLanguage { image, image_tokens, width, context, prefill_chunk, vocabulary, stop_tokens } => {
            let text = text_generation::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens };
            Box::new(vision_language::VisionLanguage { text, image, image_tokens, width })
        }
        Interface::Tensors { inputs, outputs } => Box::new(tensors::Tensors { inputs, outputs }),
        Interface::VoiceActivityDetection { detector } => Box::new(voice_activity::VoiceActivity(detector)),
        Interface::TextToSpeech { synthesizer } => Box::new(text_to_speech::TextToSpeech(synthesizer)),
        Interface::Prebuilt { methods } => Box::new(prebuilt::Prebuilt { methods }),
    }
}

// Whatever a task's `run` reports, for the schema of that command.
#[derive(JsonSchema)]
#[serde(untagged)]
pub enum Results {
    Embeddings(embeddings::Embeddings),
    Reply(text_generation::run::Reply),
    Classes(image_classification::ClassifiedImages),
    Detections(object_detection::Detections),
    Segmentations(semantic_segmentation::Segmentations),
    Readings(ocr::Readings),
    TextClasses(text_classification::ClassifiedTexts),
    Ranking(text_ranking::RankedPassages),
    Entities(token_classification::TaggedTexts),
    Transcripts(speech_to_text::run::Transcripts),
    VoiceActivity(voice_activity::Recordings),
    Speech(text_to_speech::Speech),
    Tensors(tensors::Outputs),
}
