//! Calls a text encoder, `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,N]`: directly, as the app does, and for a person.

use std::iter::repeat_n;

use crate::prelude::*;

const SHOWN_CHARACTERS: usize = 48;

/// The two inputs of one call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rows {
    ids: Vec<u32>,
    mask: Vec<bool>,
}

impl Rows {
    pub fn unpadded(ids: &[u32]) -> Self {
        Self::padded(ids, 0, 0)
    }

    /// Appends `padding` copies of `pad_token`, and masks them out.
    pub fn padded(tokens: &[u32], pad_token: u32, padding: usize) -> Self {
        let (ids, mask) = tokens.iter().map(|&id| (id, true)).chain(repeat_n((pad_token, false), padding)).unzip();
        Self { ids, mask }
    }

    /// Each call that the app may make for `text`. There is none for a text that it refuses by itself.
    pub fn of_app(app: App, tokenizer: &AppTokenizer, text: &str, max_tokens: usize) -> Result<Vec<Self>, Failure> {
        let plain = tokenizer.encode(text, false)?;
        Ok(match app {
            // It cuts nothing, and takes id 0 for padding.
            App::V0_9 => vec![Self { mask: plain.iter().map(|&id| id != 0).collect(), ids: plain }],
            // Its source expects the special tokens, and asks the tokenizer in the very way that gives 0.9 none.
            App::V0_10 => {
                let encodings = [plain, tokenizer.encode(text, true)?].into_iter().filter(|ids| !ids.is_empty());
                encodings.map(|ids| Self::unpadded(&ids[..ids.len().min(max_tokens)])).collect()
            }
        })
    }

    pub fn call(&self, session: &mut Session) -> Result<Output<Vec<f32>>, Failure> {
        let inputs =
            [Tensor::row(self.ids.iter().copied()), Tensor::row(self.mask.iter().map(|&is_read| is_read.into()))];
        session.call("forward", &inputs)?.into_row()
    }
}

pub fn embed(session: &mut Session, tokens: &[u32]) -> Result<Output<Vec<f32>>, Failure> {
    Rows::unpadded(tokens).call(session)
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct GivenText {
    text: String,
    pub tokens: usize,
    truncated: bool,
}

impl GivenText {
    pub fn excerpt(&self) -> String {
        let start: String = self.text.chars().take(SHOWN_CHARACTERS).collect();
        if start.len() < self.text.len() { start + "..." } else { start }
    }
}

/// The output for each of a person's texts. On an app's own library they go the app's way.
pub fn run_texts<T>(
    request: &Request,
    max_tokens: usize,
    each: impl Fn(GivenText, Output<Vec<f32>>) -> T,
) -> Result<Vec<T>, RunError> {
    let ((mut session, _), mut texts) = (request.open()?, request.options.text.clone());
    if texts.is_empty() {
        texts.extend(request.console.read_input()?.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned));
    }
    let mut tokenizer = Tokenizer::open(&request.folder)?;
    let lengths = texts.iter().map(|text| Ok(tokenizer.encode(text)?.len())).collect::<Result<Vec<_>, Error>>()?;
    tokenizer.truncate_to(Some(max_tokens))?;
    let app = request.executor.app().map(|app| request.app_tokenizer().map(|it| (app, it))).transpose()?;

    let mut outputs = Vec::new();
    for ((text, length), number) in texts.into_iter().zip(lengths).zip(1..) {
        let truncated = length > max_tokens;
        if truncated {
            request.console.note(&format!("warning: text {number} has {length} tokens, and is cut to {max_tokens}"));
        }
        let rows = match &app {
            None => Rows::unpadded(&tokenizer.encode(&text)?),
            Some((app, tokenizer)) => {
                let call = Rows::of_app(*app, tokenizer, &text, max_tokens)?.into_iter().next();
                call.ok_or_else(|| Error::of("the app refuses a text without tokens", "leave the empty text out"))?
            }
        };
        outputs.push(each(GivenText { text, tokens: rows.ids.len(), truncated }, rows.call(&mut session)?));
    }
    Ok(outputs)
}
