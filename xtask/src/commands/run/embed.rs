//! Embeds a person's texts or images, and shows how close each is to the first.

use anyhow::{Context, Result};
use modelcut_manifests::release::TOKENIZER;
use modelcut_runtime::{Embedder, ImageModel, Output, Rows, cosine};
use modelcut_text::Tokenizer;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Results, Trial, read_stdin};
use crate::terminal::Table;

const SHOWN_VALUES: usize = 3;
const SHOWN_CHARACTERS: usize = 48;

#[derive(Serialize, JsonSchema)]
pub struct Embedding {
    #[serde(flatten)]
    input: Input,
    milliseconds: f64,
    cosine_to_first: f64,
    values: Vec<f32>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Input {
    Text { text: String, tokens: usize, truncated: bool },
    Image { image: String },
}

pub fn texts(mut embedder: Embedder, max_tokens: usize, trial: &Trial) -> Result<()> {
    let Trial { args, terminal, .. } = *trial;
    let texts = match args.text.is_empty() {
        true => read_stdin(terminal)?.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect(),
        false => args.text.clone(),
    };
    let mut tokenizer = Tokenizer::open(trial.folder)?;
    let lengths = texts.iter().map(|text| Ok(tokenizer.encode(text)?.len())).collect::<Result<Vec<_>>>()?;
    tokenizer.truncate_to(Some(max_tokens))?;
    let with_tokenizer =
        |app| anyhow::Ok((app, trial.executor.tokenizer(&trial.folder.join(TOKENIZER), &trial.limits)?));
    let app = trial.executor.app().map(with_tokenizer).transpose()?;

    let mut outputs = Vec::new();
    for (text, length) in texts.into_iter().zip(lengths) {
        let truncated = length > max_tokens;
        if truncated {
            terminal
                .note(format!("warning: text {} has {length} tokens, and is cut to {max_tokens}", outputs.len() + 1));
        }
        let rows = match &app {
            None => Rows::unpadded(tokenizer.encode(&text)?),
            Some((app, tokenizer)) => {
                let call = app.embedder_calls(tokenizer, &text, max_tokens)?.into_iter().next();
                call.context("the app refuses a text without tokens\nhint: leave the empty text out")?
            }
        };
        outputs.push((Input::Text { text, tokens: rows.ids.len(), truncated }, embedder.call(&rows)?));
    }
    show(outputs, trial)
}

pub fn images(mut model: ImageModel, trial: &Trial) -> Result<()> {
    let embed = |(name, image): &(String, _)| Ok((Input::Image { image: name.clone() }, model.run(image)?));
    show(trial.inputs.images.iter().map(embed).collect::<Result<_>>()?, trial)
}

fn show(outputs: Vec<(Input, Output<Vec<f32>>)>, trial: &Trial) -> Result<()> {
    let first = outputs.first().map(|(_, output)| output.values.clone()).unwrap_or_default();
    let embedding = |(input, Output { values, elapsed }): (Input, Output<Vec<f32>>)| Embedding {
        input,
        milliseconds: elapsed.as_secs_f64() * 1e3,
        cosine_to_first: cosine(&first, &values),
        values,
    };
    let embeddings = Vec::from_iter(outputs.into_iter().map(embedding));
    trial.report(Results::Embeddings { embeddings: &embeddings }, || table(&embeddings))
}

fn table(embeddings: &[Embedding]) -> String {
    let mut texts = Table::new(["tokens", "ms", "embedding", "cosine to first", "text"]).right([0, 1, 3]);
    let mut images = None;
    for Embedding { input, milliseconds, cosine_to_first, values } in embeddings {
        let start: String = values.iter().take(SHOWN_VALUES).map(|value| format!("{value:+.4} ")).collect();
        let (time, cosine) = (format!("{milliseconds:.1}"), format!("{cosine_to_first:.4}"));
        let values = format!("{start}... ({})", values.len());
        match input {
            Input::Text { text, tokens, .. } => {
                let excerpt: String = text.chars().take(SHOWN_CHARACTERS).collect();
                let excerpt = if excerpt.len() < text.len() { excerpt + "..." } else { excerpt };
                texts.row([tokens.to_string(), time, values, cosine, excerpt]);
            }
            Input::Image { image } => {
                let heading = || Table::new(["ms", "embedding", "cosine to first", "image"]).right([0, 2]);
                images.get_or_insert_with(heading).row([time, values, cosine, image.clone()]);
            }
        }
    }
    images.map_or_else(|| texts.to_string(), |images| images.to_string())
}
