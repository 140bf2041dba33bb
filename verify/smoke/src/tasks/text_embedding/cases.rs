//! Chooses a text encoder's inputs: natural texts, and the edges at which exports have gone wrong.

use super::calls::Rows;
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

#[derive(Default, Serialize, Deserialize)]
pub struct TextCase {
    pub name: String,
    /// What the bundled tokenizer must turn into `tokens`; absent where no text gives them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The second text of a pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passage: Option<String>,
    pub tokens: Vec<u32>,
    /// For a model that takes token types.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<u32>,
    pub expected: Vec<f32>,
}

impl TextCase {
    pub fn new(name: &str, text: Option<&str>, tokens: Vec<u32>) -> Self {
        Self { name: name.to_owned(), text: text.map(str::to_owned), tokens, ..Self::default() }
    }

    pub fn rows(&self) -> Rows {
        self.resized(self.tokens.len())
    }

    /// Cut short or repeated, to be timed.
    pub fn resized(&self, length: usize) -> Rows {
        Rows::unpadded(&Vec::from_iter(self.tokens.iter().copied().cycle().take(length))).with_types(&self.types)
    }
}

impl TextCases {
    /// Has the reference `answer` each case.
    pub fn compute(
        (checkpoint, model): (&Path, &reference::Embedder),
        (mut cases, max_tokens): (Vec<TextCase>, usize),
        progress: &dyn Progress,
        answer: impl Fn(&TextCase) -> Result<Vec<f32>, Error>,
    ) -> Result<Self, Error> {
        let bar = progress.start("Computing the reference", Some(cases.len() as u64), Unit::Steps);
        for case in &mut cases {
            case.expected = answer(case)?;
            require_finite(&case.expected, checkpoint, &case.name)?;
            bar.advance(1);
        }
        Ok(Self { max_tokens, pad_token: model.pad_token, cases })
    }

    pub fn longest(&self) -> Result<&TextCase, Halt> {
        self.cases.iter().max_by_key(|case| case.tokens.len()).ok_or_else(Halt::no_cases)
    }

    /// `verb` is what the model does with a text. Each length is proved by the `nearest` so many cases together.
    pub fn workloads(&self, verb: &str, lengths: &[usize], nearest: usize) -> Option<Vec<Workload>> {
        let job = |calls: Vec<Rows>| {
            vector_job(move |session| {
                let outputs = calls.iter().map(|rows| rows.call(session)).collect::<Result<Vec<_>, _>>()?;
                let elapsed = outputs.iter().map(|output| output.elapsed).sum();
                Ok(Output { values: outputs.into_iter().flat_map(|output| output.values).collect(), elapsed })
            })
        };
        let workload = |length| {
            let mut cases = Vec::from_iter(&self.cases);
            cases.sort_by_key(|case| length_ratio(case.tokens.len(), length));
            cases.truncate(nearest);
            let (first, expected) = (cases.first()?, cases.iter().flat_map(|case| case.expected.clone()).collect());
            let inputs =
                if nearest == 1 { "an input of".to_owned() } else { format!("{nearest} inputs, the first of") };
            let calls = job(cases.iter().map(|case| case.rows()).collect());
            let proof = vector_proof(format!("{inputs} {} tokens", first.tokens.len()), calls, expected);
            Some(Workload::new(
                Some(length),
                format!("{verb} {length} tokens"),
                job(vec![first.resized(length)]),
                proof,
            ))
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
    let mut tokenizer = Tokenizer::open(checkpoint)?;
    let (mut prompt, [opening, closing]) = (tokenizer.encode_plain(&format!("{}a", model.prompt))?, frame(&tokenizer)?);
    prompt.truncate(prompt.len().saturating_sub(tokenizer.encode_plain("a")?.len()));
    let cases = inputs(model, &mut tokenizer, max_tokens, SENTENCES)?;
    tokenizer.truncate_to(Some(max_tokens))?;
    // The file is given a text alone, and must answer as sentence-transformers does with the prompt before it.
    TextCases::compute((checkpoint, model), (cases, max_tokens), progress, |case| match case.text.as_deref() {
        _ if prompt.is_empty() => model.embed(&case.tokens),
        Some(text) if !text.is_empty() => model.embed(&tokenizer.encode(&[&model.prompt, text].concat())?),
        _ => {
            let words = &case.tokens[opening.len()..case.tokens.len() - closing.len()];
            let mut tokens = [&opening, &prompt, words].concat();
            tokens.truncate(max_tokens - closing.len());
            model.embed(&[tokens, closing.clone()].concat())
        }
    })
}

/// The special tokens before a text, and those after it.
pub fn frame(tokenizer: &Tokenizer) -> Result<[Vec<u32>; 2], Error> {
    let (empty, word) = (tokenizer.encode("")?, tokenizer.encode("a")?);
    let (opening, closing) = empty.split_at(empty.iter().zip(&word).take_while(|(a, b)| a == b).count());
    Ok([opening.to_vec(), closing.to_vec()])
}

/// A text with at least so many tokens.
pub fn long_text(tokens: usize) -> String {
    PASSAGE.repeat(tokens / PASSAGE.split_whitespace().count() + 1)
}

/// Vectorized kernels have a path for each remainder, at short lengths and at long ones.
pub fn awkward_lengths(special_tokens: usize, max_tokens: usize) -> impl Iterator<Item = usize> {
    let lengths = (9..=12).chain(max_tokens.saturating_sub(3)..max_tokens);
    lengths.filter(move |length| (special_tokens + 1..max_tokens).contains(length))
}

/// A table that is cut short or wrapped round is right for the common words, which come first in it.
pub fn table_rows(model: &reference::Embedder, room: usize) -> [(&'static str, Vec<u32>); 2] {
    [("the highest token ids", 1), ("ids from all over the table", model.vocabulary / TABLE_ROWS)].map(
        |(name, step)| {
            let rows = (0..model.vocabulary as u32).rev().step_by(step.max(1)).filter(|&id| id != model.pad_token);
            (name, rows.take(TABLE_ROWS.min(room)).collect())
        },
    )
}

/// Each of the `lines`, and the edges.
pub fn inputs(
    model: &reference::Embedder,
    tokenizer: &mut Tokenizer,
    max_tokens: usize,
    lines: &str,
) -> Result<Vec<TextCase>, Error> {
    let ([opening, closing], long_text) = (frame(tokenizer)?, long_text(max_tokens));
    let mut encode = |text: &str, length| {
        tokenizer.truncate_to(Some(length))?;
        tokenizer.encode(&if model.lower_case { text.to_lowercase() } else { text.to_owned() })
    };
    let (mut inputs, special_tokens) = (Vec::new(), opening.len() + closing.len());
    let mut add = |name: &str, text, tokens| inputs.push(TextCase::new(name, text, tokens));
    for line in lines.lines() {
        add(&quote(line), Some(line), encode(line, max_tokens)?);
    }
    for (name, text) in [("an empty text", ""), ("one word", "water"), ("the longest input", &long_text)] {
        add(name, Some(text), encode(text, max_tokens)?);
    }
    for length in awkward_lengths(special_tokens, max_tokens) {
        add(&format!("{length} tokens"), None, encode(&long_text, length)?);
    }
    add("one token", None, encode(&long_text, special_tokens + 1)?);
    for (name, rows) in table_rows(model, max_tokens.saturating_sub(special_tokens)) {
        add(name, None, [&opening[..], &rows, &closing].concat());
    }
    inputs.retain(|input| !input.tokens.is_empty());
    Ok(inputs)
}

pub fn quote(text: &str) -> String {
    let start: String = text.chars().take(32).collect();
    format!("\"{}{}\"", start.trim_end(), if start.len() < text.len() { "..." } else { "" })
}
