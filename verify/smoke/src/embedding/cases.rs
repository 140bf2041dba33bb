//! Chooses an embedder's inputs: natural texts, and the edges at which exports have gone wrong.

use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::export::Pooling;
use modelcut_manifests::smoke::{EmbeddingCase, EmbeddingCases};
use modelcut_reference as reference;
use modelcut_text::Tokenizer;

use crate::prediction::require_finite;
use crate::texts::{PASSAGE, SENTENCES};

/// How many tokens the cases that probe the word table take from it.
const TABLE_ROWS: usize = 16;

struct Input {
    name: String,
    text: Option<String>,
    tokens: Vec<u32>,
}

pub fn prepare(
    checkpoint: &Path,
    max_tokens: usize,
    pooling: Option<Pooling>,
    progress: &dyn Progress,
) -> Result<EmbeddingCases, Error> {
    let model = reference::Embedder::load_with(checkpoint, pooling)?;
    let inputs = inputs(&model, Tokenizer::open(checkpoint)?, max_tokens)?;
    let task = progress.start("Computing the reference", Some(inputs.len() as u64), Unit::Steps);
    let complete = |Input { name, text, tokens }| {
        let expected = model.embed(&tokens)?;
        require_finite(&expected, checkpoint, &name)?;
        task.advance(1);
        Ok(EmbeddingCase { name, text, tokens, expected })
    };
    let cases = inputs.into_iter().map(complete).collect::<Result<_, Error>>()?;
    Ok(EmbeddingCases { max_tokens, pad_token: model.pad_token(), cases })
}

fn inputs(model: &reference::Embedder, mut tokenizer: Tokenizer, max_tokens: usize) -> Result<Vec<Input>, Error> {
    let mut encode = |text: &str, length| {
        tokenizer.truncate_to(Some(length))?;
        tokenizer.encode(&if model.lower_case { text.to_lowercase() } else { text.to_owned() })
    };
    let long_text = PASSAGE.repeat(max_tokens / PASSAGE.split_whitespace().count() + 1);
    let mut texts: Vec<(String, &str)> = SENTENCES.lines().map(|line| (quote(line), line)).collect();
    texts.extend(
        [("an empty text", ""), ("one word", "water"), ("the longest input", &long_text)]
            .map(|(name, text)| (name.to_owned(), text)),
    );

    let mut inputs = Vec::new();
    for (name, text) in texts {
        inputs.push(Input { name, text: Some(text.to_owned()), tokens: encode(text, max_tokens)? });
    }
    let mut add = |name: &str, tokens| inputs.push(Input { name: name.to_owned(), text: None, tokens });

    // Vectorized kernels have a path for each remainder, at short lengths and at long ones.
    let frame = encode("", max_tokens)?;
    for length in (9..=12).chain(max_tokens.saturating_sub(3)..max_tokens) {
        if (frame.len() + 1..max_tokens).contains(&length) {
            add(&format!("{length} tokens"), encode(&long_text, length)?);
        }
    }
    add("one token", encode(&long_text, frame.len() + 1)?);

    // A table that is cut short or wrapped round is right for the common words, which come first in it.
    let (opening, closing) = frame.split_at(frame.len().min(1));
    for (name, step) in [("the highest token ids", 1), ("ids from all over the table", model.vocabulary() / TABLE_ROWS)]
    {
        let rows = (0..model.vocabulary() as u32).rev().step_by(step.max(1)).filter(|&id| id != model.pad_token());
        let rows: Vec<u32> = rows.take(TABLE_ROWS.min(max_tokens.saturating_sub(frame.len()))).collect();
        add(name, [opening, &rows, closing].concat());
    }
    inputs.retain(|input| !input.tokens.is_empty());
    Ok(inputs)
}

fn quote(text: &str) -> String {
    let start: String = text.chars().take(32).collect();
    format!("\"{}{}\"", start.trim_end(), if start.len() < text.len() { "..." } else { "" })
}
