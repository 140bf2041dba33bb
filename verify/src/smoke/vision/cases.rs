//! Shows the reference a drawing and a photograph, and keeps what it says of each.

use std::path::Path;

use modelcut_artifacts::Error;
use modelcut_artifacts::media::{Framing, Image};
use modelcut_artifacts::progress::{Progress, Unit};
use modelcut_manifests::export::ImageSize;
use modelcut_manifests::smoke::{GenerationCases, Reading, Trial, View, VisionLanguageCases};
use modelcut_runtime::text::{Message, Role, Tokenizer};
use modelcut_runtime::{LanguageModel, Viewer};

use crate::reference::VisionLanguage;
use crate::smoke::media::{CAT, RED_CIRCLE, red_circle, store_image};
use crate::smoke::prediction::{require_finite, summarize};
use crate::smoke::words::holds;

/// The tokens within which the reference must name the answer.
const ANSWER_TOKENS: usize = 32;

pub fn prepare(
    checkpoint: &Path,
    model: &mut VisionLanguage,
    text: GenerationCases,
    size: ImageSize,
    image_tokens: usize,
    progress: &dyn Progress,
) -> Result<VisionLanguageCases, Error> {
    let (tokenizer, framing) = (Tokenizer::open(checkpoint)?, Framing::read(checkpoint, size)?);
    let (circle, cat) = (framing.apply(&red_circle()), framing.apply(&Image::decode(CAT.0, CAT.1)?));
    // A small model that reads the word "shape" is apt to name the shape, whatever else it is asked.
    let questions = [
        (RED_CIRCLE, &circle, "What shape is in this image?", "circle"),
        (RED_CIRCLE, &circle, "What color is the circle?", "red"),
        (CAT.0, &cat, "Describe this image.", "cat"),
    ];
    let task = progress.start("Showing images to the reference", Some(questions.len() as u64), Unit::Steps);
    let mut views: Vec<View> = Vec::new();
    for (name, image, question, word) in questions {
        let prompt = ask(&tokenizer, question, image_tokens)?;
        if prompt.len() >= model.context() {
            let cause = format!("an image and a question take {} tokens, and leave no room for a reply", prompt.len());
            return Err(Error::new(
                checkpoint.display(),
                cause,
                format!("raise `max_tokens` from {}", model.context()),
            ));
        }
        if views.last().is_none_or(|last| last.image.name != name) {
            model.look(image, tokenizer.image_token()?)?;
        }
        let reply = model.generate(&prompt, ANSWER_TOKENS, |_| {})?.tokens;
        let tokens: Vec<u32> = prompt.iter().chain(&reply).copied().take(model.context()).collect();
        let logits = model.decoder.read(&tokens, 0, |length| length >= prompt.len())?;
        logits.values().try_for_each(|logits| require_finite(logits, checkpoint, name))?;

        let answer = match holds(&tokenizer.decode(&reply)?, word) {
            true => Trial::Fair(word.to_owned()),
            false => Trial::Unfair { reason: format!("the reference does not say {word:?}") },
        };
        let predictions = logits.iter().map(|(&length, logits)| (length, summarize(logits))).collect();
        let (image, reading) = (store_image(name, image)?, Reading { tokens, predictions });
        views.push(View { image, question: question.to_owned(), prompt, reading, answer });
        task.advance(1);
    }
    Ok(VisionLanguageCases { text, framing: framing.to_string(), image_tokens, views })
}

pub fn ask(tokenizer: &Tokenizer, question: &str, image_tokens: usize) -> Result<Vec<u32>, Error> {
    tokenizer.encode_chat_about_image(&[Message { role: Role::User, content: question.to_owned() }], image_tokens)
}
