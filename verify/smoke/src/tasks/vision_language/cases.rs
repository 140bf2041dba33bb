//! Shows the reference a drawing and a photograph, and keeps what it says of each.

use modelcut_media::Framing;
use modelcut_text::Role;

use crate::media::{CAT, RED_CIRCLE, red_circle, store_image};
use crate::prelude::*;
use crate::tasks::text_generation;
use crate::tasks::text_generation::cases::GenerationCases;
use crate::texts::PASSAGE;

/// The tokens within which the reference must name the answer.
const ANSWER_TOKENS: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct VisionLanguageCases {
    pub text: GenerationCases,
    /// As for an image embedder.
    pub framing: String,
    pub image_tokens: usize,
    pub views: Vec<View>,
    /// The mean KL divergence of the reference from its own predictions, when it looks at the wrong image.
    pub contrast: f64,
}

/// An image, and a question about it.
#[derive(Serialize, Deserialize)]
pub struct View {
    pub image: Media,
    pub question: String,
    pub prompt: Vec<u32>,
    /// The prompt, and then the reference's reply, which some text follows if it is short.
    #[serde(rename = "reading")]
    pub forced: ForcedTokens,
    /// Words of which a reply must hold one, if the reference's does.
    pub answer: Trial<Vec<String>>,
}

pub fn prepare(
    checkpoint: &Path,
    model: &mut reference::VisionLanguage,
    chunks: &[usize],
    (size, image_tokens): (ImageSize, usize),
    progress: &dyn Progress,
) -> Result<VisionLanguageCases, Error> {
    let mut text = text_generation::cases::prepare(checkpoint, &mut model.decoder, chunks, progress)?;
    let (tokenizer, framing) = (Tokenizer::open(checkpoint)?, Framing::read(checkpoint, size)?);
    let (circle, cat) = (framing.apply(&red_circle()), framing.apply(&Image::decode(CAT.0, CAT.1)?));
    // A small model that reads the word "shape" is apt to name the shape, whatever else it is asked.
    let of_circle = [
        ("What shape is in this image?", &["circle", "circular", "round", "disc", "disk"][..]),
        ("What color is the circle?", &["red"]),
    ];
    let passage = tokenizer.encode_plain(PASSAGE)?;
    let of_cat = [("Describe this image.", &["cat", "cats", "kitten", "tabby", "feline"][..])];
    let bar = progress.start("Showing images to the reference", Some(3), Unit::Steps);
    let (mut views, mut strays) = (Vec::<View>::new(), Vec::new());
    // The circle comes again, so that the replies about each image are also read with the other in view.
    let rounds = [(RED_CIRCLE, &circle, &of_circle[..]), (CAT.0, &cat, &of_cat), (RED_CIRCLE, &circle, &[])];
    for (name, image, questions) in rounds {
        model.look(image, tokenizer.image_token()?)?;
        for View { forced, .. } in views.iter().filter(|view| view.image.name != name) {
            let logits = model.decoder.read(&forced.tokens, 0, |length| forced.predictions.contains_key(&length))?;
            strays
                .extend(forced.predictions.values().zip(logits.values()).map(|(own, logits)| divergence(own, logits)));
        }
        for (question, words) in questions {
            let prompt = ask(&tokenizer, question, image_tokens)?;
            let (reply, forced) = reply(&mut model.decoder, &prompt, &passage, name)?;
            let reply = tokenizer.decode(&reply)?;
            let answer = match words.iter().any(|word| holds(&reply, word)) {
                true => Trial::Fair(words.iter().map(|&word| word.to_owned()).collect()),
                false => Trial::unfair(format!("the reference does not say {:?}", words[0])),
            };
            let (image, question) = (store_image(name, image)?, (*question).to_owned());
            views.push(View { image, question, prompt, forced, answer });
        }
        bar.advance(1);
    }
    // The first image is in view again.
    text.chat = text_generation::app::cases::prepare(&tokenizer, &mut model.decoder, chunks, Some(image_tokens))?;
    Ok(VisionLanguageCases { text, framing: framing.to_string(), image_tokens, views, contrast: mean(&strays) })
}

/// What the reference says of the image in view, and what it expects at each token of that. After a short reply it
/// reads on in the `passage`, for as many predictions as the ceiling is meant for.
fn reply(
    model: &mut reference::Decoder,
    prompt: &[u32],
    passage: &[u32],
    image: &str,
) -> Result<(Vec<u32>, ForcedTokens), Error> {
    if prompt.len() >= model.context() {
        let cause = format!("an image and a question take {} tokens, and leave no room for a reply", prompt.len());
        return Err(Error::new(model.folder.display(), cause, format!("raise `max_tokens` from {}", model.context())));
    }
    let reply = model.generate(prompt, ANSWER_TOKENS, |_| {})?.tokens;
    let after = reply.iter().chain(passage).take(reply.len().max(WINDOW - 1));
    let tokens: Vec<u32> = prompt.iter().chain(after).copied().take(model.context()).collect();
    Ok((reply, ForcedTokens::record(model, tokens, prompt.len(), image)?))
}

pub fn ask(tokenizer: &Tokenizer, question: &str, image_tokens: usize) -> Result<Vec<u32>, Error> {
    tokenizer.encode_chat_about_image(&[Role::User.says(question)], image_tokens)
}

/// What `bench` times. A length counts the text that follows the image and its question.
pub fn workloads(cases: &VisionLanguageCases, lengths: &[usize]) -> Option<Vec<Workload>> {
    let View { image, prompt, forced, .. } = cases.views.first()?;
    let placeholder = *prompt.chunk_by(|a, b| a == b).max_by_key(|run| run.len())?.first()?;
    let seen = (media::image(image).ok()?, placeholder);
    let job = |tokens, stops| text_generation::bench::job(Some(seen.clone()), tokens, stops);
    let workload = |(length, reply): (usize, usize)| {
        let text = cases.text.tokens.iter().filter(|token| **token != placeholder).cycle().take(length + reply);
        let read = prompt.len() + length;
        let timed = job(prompt.iter().chain(text).copied().collect(), (read..=read + reply).collect());
        let work = format!("take one image, read {read} tokens with it, and decode {reply}");
        Workload::new(Some(length), work, timed, prediction_proof(image.name.clone(), forced, job))
    };
    Some(
        text_generation::bench::prompts(lengths, cases.text.tokens.len().saturating_sub(prompt.len()))
            .map(workload)
            .collect(),
    )
}
