//! Chooses a text encoder's inputs: natural texts, and the edges at which exports have gone wrong.

use super::calls::embed;
use crate::prelude::*;
use crate::texts::{PASSAGE, SENTENCES};

/// How many tokens the cases that probe the word table take from it.
const TABLE_ROWS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct TextCases {
    pub max_tokens: usize,
    pub pad_token: u32,
    pub cases: Vec<TextCase>,
}

#[derive(Serialize, Deserialize)]
pub struct TextCase {
    pub name: String,
    /// What the bundled tokenizer must turn into `tokens`; absent where no text gives them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    pub tokens: Vec<u32>,
    pub expected: Vec<f32>,
}

impl TextCases {
    pub fn longest(&self) -> &[u32] {
        self.cases.iter().map(|case| &case.tokens[..]).max_by_key(|tokens| tokens.len()).unwrap_or_default()
    }

    /// `verb` is what the model does with a text.
    pub fn workloads(&self, verb: &str, lengths: &[usize]) -> Option<Vec<Workload>> {
        let job = |tokens: Vec<u32>| vector_job(move |session| embed(session, &tokens));
        let workload = |length| {
            let TextCase { tokens, expected, .. } =
                self.cases.iter().min_by_key(|it| length_ratio(it.tokens.len(), length))?;
            let proof =
                vector_proof(format!("an input of {} tokens", tokens.len()), job(tokens.clone()), expected.clone());
            let timed = job(tokens.iter().copied().cycle().take(length).collect());
            Some(Workload::new(Some(length), format!("{verb} {length} tokens"), timed, proof))
        };
        lengths_within(lengths, self.max_tokens).map(workload).collect()
    }
}

pub fn prepare(
    checkpoint: &Path,
    model: &reference::Embedder,
    max_tokens: usize,
    progress: &dyn Progress,
) -> Result<TextCases, Error> {
    let mut cases = inputs(model, Tokenizer::open(checkpoint)?, max_tokens)?;
    let bar = progress.start("Computing the reference", Some(cases.len() as u64), Unit::Steps);
    for case in &mut cases {
        case.expected = model.embed(&case.tokens)?;
        require_finite(&case.expected, checkpoint, &case.name)?;
        bar.advance(1);
    }
    Ok(TextCases { max_tokens, pad_token: model.pad_token, cases })
}

fn inputs(model: &reference::Embedder, mut tokenizer: Tokenizer, max_tokens: usize) -> Result<Vec<TextCase>, Error> {
    let mut encode = |text: &str, length| {
        tokenizer.truncate_to(Some(length))?;
        tokenizer.encode(&if model.lower_case { text.to_lowercase() } else { text.to_owned() })
    };
    let long_text = PASSAGE.repeat(max_tokens / PASSAGE.split_whitespace().count() + 1);
    let mut inputs = Vec::new();
    let mut add = |name: &str, text: Option<&str>, tokens| {
        inputs.push(TextCase { name: name.to_owned(), text: text.map(str::to_owned), tokens, expected: Vec::new() });
    };
    for line in SENTENCES.lines() {
        add(&quote(line), Some(line), encode(line, max_tokens)?);
    }
    for (name, text) in [("an empty text", ""), ("one word", "water"), ("the longest input", &long_text)] {
        add(name, Some(text), encode(text, max_tokens)?);
    }

    // Vectorized kernels have a path for each remainder, at short lengths and at long ones.
    let frame = encode("", max_tokens)?;
    for length in (9..=12).chain(max_tokens.saturating_sub(3)..max_tokens) {
        if (frame.len() + 1..max_tokens).contains(&length) {
            add(&format!("{length} tokens"), None, encode(&long_text, length)?);
        }
    }
    add("one token", None, encode(&long_text, frame.len() + 1)?);

    // A table that is cut short or wrapped round is right for the common words, which come first in it.
    let (opening, closing) = frame.split_at(frame.len().min(1));
    for (name, step) in [("the highest token ids", 1), ("ids from all over the table", model.vocabulary / TABLE_ROWS)] {
        let rows = (0..model.vocabulary as u32).rev().step_by(step.max(1)).filter(|&id| id != model.pad_token);
        let rows: Vec<u32> = rows.take(TABLE_ROWS.min(max_tokens.saturating_sub(frame.len()))).collect();
        add(name, None, [opening, &rows, closing].concat());
    }
    inputs.retain(|input| !input.tokens.is_empty());
    Ok(inputs)
}

fn quote(text: &str) -> String {
    let start: String = text.chars().take(32).collect();
    format!("\"{}{}\"", start.trim_end(), if start.len() < text.len() { "..." } else { "" })
}
