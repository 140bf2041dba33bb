//! Shows the reference a drawing and a photograph, and keeps what it says of each.

use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::export::ImageSize;
use modelcut_manifests::smoke::{GenerationCases, Reading, Trial, View, VisionLanguageCases};
use modelcut_media::{Framing, Image};
use modelcut_reference::VisionLanguage;
use modelcut_runtime::{LanguageModel, Viewer};
use modelcut_text::{Message, Role, Tokenizer};

use crate::chat;
use crate::media::{CAT, RED_CIRCLE, red_circle, store_image};
use crate::prediction::{divergence, mean, require_finite, summarize};
use crate::words::holds;

/// The tokens within which the reference must name the answer.
const ANSWER_TOKENS: usize = 32;

pub fn prepare(
    checkpoint: &Path,
    model: &mut VisionLanguage,
    mut text: GenerationCases,
    chunks: &[usize],
    size: ImageSize,
    image_tokens: usize,
    progress: &dyn Progress,
) -> Result<VisionLanguageCases, Error> {
    let (tokenizer, framing) = (Tokenizer::open(checkpoint)?, Framing::read(checkpoint, size)?);
    let (circle, cat) = (framing.apply(&red_circle()), framing.apply(&Image::decode(CAT.0, CAT.1)?));
    // A small model that reads the word "shape" is apt to name the shape, whatever else it is asked.
    let of_circle = [
        ("What shape is in this image?", &["circle", "circular", "round", "disc", "disk"][..]),
        ("What color is the circle?", &["red"]),
    ];
    let of_cat = [("Describe this image.", &["cat", "cats", "kitten", "tabby", "feline"][..])];
    let task = progress.start("Showing images to the reference", Some(3), Unit::Steps);
    let (mut views, mut strays) = (Vec::<View>::new(), Vec::new());
    // The circle comes again, so that the replies about each image are also read with the other in view.
    let rounds = [(RED_CIRCLE, &circle, &of_circle[..]), (CAT.0, &cat, &of_cat), (RED_CIRCLE, &circle, &[])];
    for (name, image, questions) in rounds {
        model.look(image, tokenizer.image_token()?)?;
        for View { reading, .. } in views.iter().filter(|view| view.image.name != name) {
            let logits = model.decoder.read(&reading.tokens, 0, |length| reading.predictions.contains_key(&length))?;
            strays
                .extend(reading.predictions.values().zip(logits.values()).map(|(own, logits)| divergence(own, logits)));
        }
        for (question, words) in questions {
            let prompt = ask(&tokenizer, question, image_tokens)?;
            let (reply, reading) = reply(model, &prompt, checkpoint, name)?;
            let reply = tokenizer.decode(&reply)?;
            let answer = match words.iter().any(|word| holds(&reply, word)) {
                true => Trial::Fair(words.iter().map(|&word| word.to_owned()).collect()),
                false => Trial::Unfair { reason: format!("the reference does not say {:?}", words[0]) },
            };
            views.push(View {
                image: store_image(name, image)?,
                question: (*question).to_owned(),
                prompt,
                reading,
                answer,
            });
        }
        task.advance(1);
    }
    // The first image is in view again.
    text.chat = chat::prepare(&tokenizer, &mut model.decoder, chunks, Some(image_tokens))?;
    Ok(VisionLanguageCases { text, framing: framing.to_string(), image_tokens, views, contrast: mean(&strays) })
}

/// What the reference says of the image in view, and what it expects at each token of that.
fn reply(
    model: &mut VisionLanguage,
    prompt: &[u32],
    checkpoint: &Path,
    image: &str,
) -> Result<(Vec<u32>, Reading), Error> {
    if prompt.len() >= model.context() {
        let cause = format!("an image and a question take {} tokens, and leave no room for a reply", prompt.len());
        return Err(Error::new(checkpoint.display(), cause, format!("raise `max_tokens` from {}", model.context())));
    }
    let reply = model.generate(prompt, ANSWER_TOKENS, |_| {})?.tokens;
    let tokens: Vec<u32> = prompt.iter().chain(&reply).copied().take(model.context()).collect();
    let logits = model.decoder.read(&tokens, 0, |length| length >= prompt.len())?;
    logits.values().try_for_each(|logits| require_finite(logits, checkpoint, image))?;
    let predictions = logits.iter().map(|(&length, logits)| (length, summarize(logits))).collect();
    Ok((reply, Reading { tokens, predictions }))
}

pub fn ask(tokenizer: &Tokenizer, question: &str, image_tokens: usize) -> Result<Vec<u32>, Error> {
    tokenizer.encode_chat_about_image(&[Message { role: Role::User, content: question.to_owned() }], image_tokens)
}
