//! Chooses a decoder's inputs, and keeps only the questions that the reference can answer.

use std::collections::BTreeSet;

use super::app;
use super::app::cases::ChatCases;
use super::reply::{self, STORY_TOKENS};
use crate::prelude::*;
use crate::texts::{FACTS, PASSAGE, STORY_OPENING, STORY_REQUEST};

/// The positions on which quality is scored.
const SCORED: usize = 256;
/// GPU kernels change their tiling at this many tokens.
const TILE: usize = 32;
/// How many of the last window's tokens come from the far end of the word table.
const HIGH_TOKENS: usize = 3;
const QUESTIONS: usize = 3;
/// The tokens within which the reference must answer and stop, or, without a chat template, name the answer.
const ANSWER_TOKENS: usize = 32;
const COMPLETION_TOKENS: usize = 6;

#[derive(Serialize, Deserialize)]
pub struct GenerationCases {
    pub vocabulary: usize,
    pub passage: Prompt,
    /// The passage's tokens, repeated until they fill the context, which ends in the highest token ids.
    pub tokens: Vec<u32>,
    /// Quality is scored on the predictions after 1, 2, ... this many tokens.
    pub scored: usize,
    /// The lengths to prefill, each with the number of tokens at which decoding after it ends.
    pub prefills: BTreeMap<usize, usize>,
    /// What the reference expects after so many tokens.
    pub predictions: BTreeMap<usize, Prediction>,
    /// Every token that the checkpoint's files name as ending a text.
    pub stop_tokens: Vec<u32>,
    /// Questions that the reference answers correctly.
    pub questions: Trial<Vec<Question>>,
    /// An opening that the reference continues without repeating itself.
    pub story: Trial<Prompt>,
    /// Absent for a model that holds no chat, and in older bundles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatCases>,
}

#[derive(Serialize, Deserialize)]
pub struct Prompt {
    pub text: String,
    /// Whether `text` is a user's turn in the chat template, or plain text to continue.
    pub chat: bool,
    pub tokens: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub prompt: Prompt,
    /// A word that the reply must hold, in any letter case.
    pub answer: String,
}

impl GenerationCases {
    pub fn kl_of_guessing(&self) -> f64 {
        kl_of_guessing(self.predictions.range(..=self.scored).map(|(_, prediction)| prediction), self.vocabulary)
    }
}

pub fn prepare(
    checkpoint: &Path,
    model: &mut reference::Decoder,
    chunks: &[usize],
    progress: &dyn Progress,
) -> Result<GenerationCases, Error> {
    let refuse = |cause| Error::new(checkpoint.display(), cause, "check the checkpoint's weights and tokenizer");
    let _bar = progress.start("Computing the reference", None, Unit::Steps);
    let tokenizer = Tokenizer::open(checkpoint)?;
    let context = model.context();
    model.stop_tokens.extend(tokenizer.named_token("eos_token"));
    model.stop_tokens.sort_unstable();
    model.stop_tokens.dedup();

    // The passage repeats, so the last predictions hang on reading cache entries from far back.
    let passage = Prompt { text: PASSAGE.to_owned(), chat: false, tokens: tokenizer.encode(PASSAGE)? };
    let again = tokenizer.encode_plain(PASSAGE)?;
    let mut tokens: Vec<u32> = passage.tokens.iter().chain(again.iter().cycle()).copied().take(context).collect();
    // A word table that is cut short or wrapped round is right for all the common words.
    tokens.iter_mut().rev().take(HIGH_TOKENS).zip(tokenizer.highest_tokens()).for_each(|(token, high)| *token = high);
    let (scored, prefills) = (SCORED.min(context), prefills(context, chunks));
    let wanted: BTreeSet<usize> = (1..=scored).chain(prefills.iter().flat_map(|(&start, &end)| start..=end)).collect();
    let logits = model.read(&tokens, 0, |length| wanted.contains(&length))?;
    let vocabulary =
        logits.values().next().ok_or_else(|| refuse("the tokenizer makes no tokens of English text"))?.len();
    logits.values().try_for_each(|logits| require_finite(logits, checkpoint, "the passage"))?;

    let questions = questions(model, &tokenizer)?;
    let next_tokens = logits.range(..scored).filter_map(|(&length, logits)| likelihood(logits, *tokens.get(length)?));
    let reads_english = -mean(&next_tokens.collect::<Vec<_>>()) < 0.75 * (vocabulary as f64).ln();
    let story = match reads_english || matches!(questions, Trial::Fair(_)) {
        true => story(model, &tokenizer)?,
        false => Trial::unfair("the reference predicts English little better than chance"),
    };
    let predictions = logits.iter().map(|(&length, logits)| (length, summarize(logits))).collect();
    let (stop_tokens, chat) = (model.stop_tokens.clone(), app::cases::prepare(&tokenizer, model, chunks, None)?);
    Ok(GenerationCases {
        vocabulary,
        passage,
        tokens,
        scored,
        prefills,
        predictions,
        stop_tokens,
        questions,
        story,
        chat,
    })
}

/// Lengths on both sides of a tile and of each chunk, and one whose window ends at the context's last position.
fn prefills(context: usize, chunks: &[usize]) -> BTreeMap<usize, usize> {
    let edges = chunks.iter().chain(&[TILE]).flat_map(|&edge| edge.saturating_sub(1)..=edge + 1);
    let lengths =
        edges.chain([context.saturating_sub(WINDOW - 1).max(1)]).filter(|length| (1..=context).contains(length));
    lengths.map(|length| (length, context.min(length + WINDOW - 1))).collect()
}

fn questions(model: &mut reference::Decoder, tokenizer: &Tokenizer) -> Result<Trial<Vec<Question>>, Error> {
    let (mut known, mut reason) = (Vec::new(), "the reference answers none of the questions".to_owned());
    for fact in &FACTS {
        if known.len() == QUESTIONS {
            break;
        }
        let prompt = match prompt(model.context(), tokenizer, fact.question, fact.opening)? {
            Trial::Fair(prompt) => prompt,
            Trial::Unfair { reason: why } => {
                reason = why;
                continue;
            }
        };
        let limit = if prompt.chat { ANSWER_TOKENS } else { COMPLETION_TOKENS };
        let reply = model.generate(&prompt.tokens, limit, |_| {})?;
        // Otherwise a model that never stops would only look like one that knows no answers.
        let end_of_turn =
            reply.tokens.iter().position(|&token| tokenizer.is_special(token) && !model.stop_tokens.contains(&token));
        if let Some(end) = end_of_turn.filter(|_| prompt.chat)
            && reply::names_answer(&tokenizer.decode(&reply.tokens[..end])?, fact.answer)
        {
            let token = reply.tokens[end];
            let cause = format!("the model ends its answer with token {token}, which is not one of its stop tokens");
            let hint = format!("add {token} to `eos_token_id` in generation_config.json");
            return Err(Error::new(model.folder.display(), cause, hint));
        }
        if prompt.chat && reply.ending == Ending::ContextFull {
            reason = "the context has no room for an answer".to_owned();
        }
        let complete = !prompt.chat || matches!(reply.ending, Ending::Stop(_));
        if complete && reply::names_answer(&tokenizer.decode(&reply.tokens)?, fact.answer) {
            known.push(Question { prompt, answer: fact.answer.to_owned() });
        }
    }
    Ok(if known.is_empty() { Trial::unfair(reason) } else { Trial::Fair(known) })
}

fn story(model: &mut reference::Decoder, tokenizer: &Tokenizer) -> Result<Trial<Prompt>, Error> {
    let story = prompt(model.context(), tokenizer, STORY_REQUEST, STORY_OPENING)?;
    if let Trial::Fair(prompt) = &story
        && reply::is_degenerate(&model.generate(&prompt.tokens, STORY_TOKENS, |_| {})?.tokens)
    {
        return Ok(Trial::unfair("the reference repeats itself too"));
    }
    Ok(story)
}

/// A request through the chat template if there is one, and otherwise an opening to continue.
fn prompt(context: usize, tokenizer: &Tokenizer, request: &str, opening: &str) -> Result<Trial<Prompt>, Error> {
    let chat = tokenizer.has_chat_template();
    let text = if chat { request } else { opening };
    let tokens = reply::encode(tokenizer, text, chat)?;
    Ok(match (1..context).contains(&tokens.len()) {
        true => Trial::Fair(Prompt { text: text.to_owned(), chat, tokens }),
        false => Trial::unfair("the prompt does not fit the context"),
    })
}
