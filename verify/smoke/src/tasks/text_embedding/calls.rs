//! Calls a text encoder, `forward(i64[1,L] ids, i64[1,L] mask[, i64[1,L] token types])`: directly, as the app does, and for a person.

use std::iter::{repeat, repeat_n};

use modelcut_runtime::Value;

use crate::prelude::*;

const SHOWN_CHARACTERS: usize = 48;

/// The inputs of one call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rows {
    ids: Vec<u32>,
    mask: Vec<bool>,
    /// Empty for a model that takes none.
    types: Vec<u32>,
}

impl Rows {
    pub fn unpadded(ids: &[u32]) -> Self {
        Self::padded(ids, 0, 0)
    }

    /// Appends `padding` copies of `pad_token`, and masks them out.
    pub fn padded(tokens: &[u32], pad_token: u32, padding: usize) -> Self {
        let (ids, mask) = tokens.iter().map(|&id| (id, true)).chain(repeat_n((pad_token, false), padding)).unzip();
        Self { ids, mask, types: Vec::new() }
    }

    /// They are cut to the ids, or filled up with zeros as a tokenizer pads them.
    pub fn with_types(self, types: &[u32]) -> Self {
        let length = if types.is_empty() { 0 } else { self.ids.len() };
        Self { types: types.iter().copied().chain(repeat(0)).take(length).collect(), ..self }
    }

    /// Each call that the app may make for `text`. There is none for a text that it refuses by itself.
    pub fn of_app(app: App, tokenizer: &AppTokenizer, text: &str, max_tokens: usize) -> Result<Vec<Self>, Failure> {
        let plain = tokenizer.encode(text, false)?;
        Ok(match app {
            // It cuts nothing, and takes id 0 for padding.
            App::V0_9 => vec![Self { mask: plain.iter().map(|&id| id != 0).collect(), ..Self::unpadded(&plain) }],
            // Its source expects the special tokens, and asks the tokenizer in the very way that gives 0.9 none.
            App::V0_10 => {
                let encodings = [plain, tokenizer.encode(text, true)?].into_iter().filter(|ids| !ids.is_empty());
                encodings.map(|ids| Self::unpadded(&ids[..ids.len().min(max_tokens)])).collect()
            }
        })
    }

    /// Of a model that gives a row for each token, the rows of those that are not padding.
    pub fn call(&self, session: &mut Session) -> Result<Output<Vec<f32>>, Failure> {
        let mut inputs =
            vec![Tensor::row(self.ids.iter().copied()), Tensor::row(self.mask.iter().map(|&is_read| is_read.into()))];
        inputs.extend((!self.types.is_empty()).then(|| Tensor::row(self.types.iter().copied())));
        let output = session.call("forward", &inputs)?;
        match output.values.first() {
            Some(Value::Tensor(Tensor::F32 { shape, .. })) if shape.len() == 3 && shape[1] == self.ids.len() => {
                let (shape, mut logits) = output.into_floats(3)?;
                logits.values.truncate(shape[2] * self.mask.iter().filter(|&&is_read| is_read).count());
                Ok(logits)
            }
            _ => output.into_row(),
        }
    }
}

pub fn embed(session: &mut Session, tokens: &[u32]) -> Result<Output<Vec<f32>>, Failure> {
    Rows::unpadded(tokens).call(session)
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct GivenText {
    pub text: String,
    pub tokens: usize,
    truncated: bool,
}

impl GivenText {
    /// The text with this `number` has `length` tokens. Warns if that is too many.
    pub fn new(request: &Request, (text, number): (String, usize), length: usize, max_tokens: usize) -> Self {
        if length > max_tokens {
            request.console.note(&format!("warning: text {number} has {length} tokens, and is cut to {max_tokens}"));
        }
        Self { text, tokens: length.min(max_tokens), truncated: length > max_tokens }
    }

    pub fn excerpt(&self) -> String {
        let start: String = self.text.chars().take(SHOWN_CHARACTERS).collect();
        if start.len() < self.text.len() { start + "..." } else { start }
    }
}

/// The person's texts after the first `skipped`, or else the lines of stdin.
pub fn given_texts(request: &Request, skipped: usize) -> Result<Vec<String>, RunError> {
    Ok(match request.options.text.get(skipped..) {
        Some(texts @ [_, ..]) => texts.to_vec(),
        _ => request.console.read_input()?.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect(),
    })
}

/// The output for each of a person's texts. On an app's own library they go the app's way.
pub fn run_texts<T>(
    request: &Request,
    max_tokens: usize,
    each: impl Fn(GivenText, Output<Vec<f32>>) -> T,
) -> Result<Vec<T>, RunError> {
    let ((mut session, _), texts) = (request.open()?, given_texts(request, 0)?);
    let mut tokenizer = Tokenizer::open(&request.folder)?;
    let lengths = texts.iter().map(|text| Ok(tokenizer.encode(text)?.len())).collect::<Result<Vec<_>, Error>>()?;
    tokenizer.truncate_to(Some(max_tokens))?;
    let app = request.executor.app().map(|app| request.app_tokenizer().map(|it| (app, it))).transpose()?;

    let mut outputs = Vec::new();
    for (numbered, length) in texts.into_iter().zip(1..).zip(lengths) {
        let given = GivenText::new(request, numbered, length, max_tokens);
        let rows = match &app {
            None => Rows::unpadded(&tokenizer.encode(&given.text)?),
            Some((app, tokenizer)) => {
                let call = Rows::of_app(*app, tokenizer, &given.text, max_tokens)?.into_iter().next();
                call.ok_or_else(|| Error::of("the app refuses a text without tokens", "leave the empty text out"))?
            }
        };
        outputs.push(each(GivenText { tokens: rows.ids.len(), ..given }, rows.call(&mut session)?));
    }
    Ok(outputs)
}
