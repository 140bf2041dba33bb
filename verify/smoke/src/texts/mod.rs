//! The texts that artifacts are judged on. They were written for this alone, and nothing is calibrated on them.

use std::collections::BTreeMap;

use modelcut_io::Error;
use modelcut_manifests::release::{TOKENIZER, TOKENIZER_CONFIG};
use modelcut_text::Tokenizer;

/// One text a line, in many registers and scripts.
pub const SENTENCES: &str = include_str!("sentences.txt");

/// Plain English prose of about 450 tokens.
pub const PASSAGE: &str = include_str!("passage.txt");

/// Paragraphs of a query and some passages, one a line, which go from answering it to ignoring it.
pub const QUERIES: &str = include_str!("queries.txt");

/// One text a line, with names, places, dates and addresses in it.
pub const ENTITIES: &str = include_str!("entities.txt");

/// A fact that even a very small language model knows.
pub struct Fact {
    /// For a model with a chat template. It asks for brevity, so that a reply that does not stop is a fault.
    pub question: &'static str,
    /// For a model without one.
    pub opening: &'static str,
    pub answer: &'static str,
}

pub const FACTS: [Fact; 4] = [
    Fact {
        question: "What is the capital of France? Answer in one sentence.",
        opening: "The capital of France is the city of",
        answer: "Paris",
    },
    Fact {
        question: "What is the capital of Japan? Answer in one sentence.",
        opening: "The capital of Japan is the city of",
        answer: "Tokyo",
    },
    Fact {
        question: "Which day comes after Monday? Answer in one sentence.",
        opening: "The days are Sunday, Monday,",
        answer: "Tuesday",
    },
    Fact {
        question: "What is the capital of Italy? Answer in one sentence.",
        opening: "The capital of Italy is the city of",
        answer: "Rome",
    },
];

pub const STORY_REQUEST: &str = "Tell me a story about a fox who lives by the sea.";
pub const STORY_OPENING: &str = "Once upon a time, a young fox lived by the sea. One morning,";

/// Refuses a tokenizer that knows no word, or a chat template that passes none on. An export would be true to its
/// reference on such tokens, and useless.
pub fn require_words(tokenizer: Tokenizer) -> Result<Tokenizer, Error> {
    if tokenizer.drops_the_question() {
        let cause = "the chat template leaves the user's words out of the prompt";
        return Err(Error::new(TOKENIZER_CONFIG, cause, "have it write each message's `content`"));
    }
    let (tokens, mut counts) = (tokenizer.encode_plain(PASSAGE)?, BTreeMap::<u32, usize>::new());
    tokens.iter().for_each(|&token| *counts.entry(token).or_default() += 1);
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_unstable();
    // Two, since the unknown token may alternate with the one that begins a word.
    if 4 * counts.iter().rev().take(2).sum::<usize>() < 3 * tokens.len() {
        return Ok(tokenizer);
    }
    let cause = format!("makes plain prose into {} tokens, nearly all alike, as if no word were known", tokens.len());
    Err(Error::new(TOKENIZER, cause, "use the tokenizer that came with the model"))
}
