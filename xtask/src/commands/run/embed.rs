//! Embeds a person's texts, and shows how close each is to the first.

use anyhow::{Result, bail};
use modelcut_runtime::text::Tokenizer;
use modelcut_runtime::{Embedder, cosine};
use serde::Serialize;

use super::{Args, read_stdin};
use crate::terminal::{Table, Terminal};

const SHOWN_VALUES: usize = 3;
const SHOWN_CHARACTERS: usize = 48;

#[derive(Serialize)]
struct Report<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    untested: Option<&'a str>,
    embeddings: Vec<Embedding>,
}

#[derive(Serialize)]
struct Embedding {
    text: String,
    tokens: usize,
    truncated: bool,
    milliseconds: f64,
    cosine_to_first: f64,
    values: Vec<f32>,
}

pub fn run(
    mut embedder: Embedder,
    mut tokenizer: Tokenizer,
    max_tokens: usize,
    untested: Option<&str>,
    args: &Args,
    terminal: &Terminal,
) -> Result<()> {
    if args.decoding != Default::default() {
        bail!(
            "--system, --raw and --max-new-tokens are for decoders, and this model is an embedder\nhint: leave them out"
        );
    }
    let texts = match args.text.is_empty() {
        true => read_stdin(terminal)?.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect(),
        false => args.text.clone(),
    };
    let lengths = texts.iter().map(|text| Ok(tokenizer.encode(text)?.len())).collect::<Result<Vec<_>>>()?;
    tokenizer.truncate_to(Some(max_tokens))?;

    let mut embeddings: Vec<Embedding> = Vec::new();
    for (text, length) in texts.into_iter().zip(lengths) {
        let truncated = length > max_tokens;
        if truncated {
            terminal.note(format!(
                "warning: text {} has {length} tokens, and is cut to {max_tokens}",
                embeddings.len() + 1
            ));
        }
        let tokens = tokenizer.encode(&text)?;
        let output = embedder.embed(&tokens)?;
        embeddings.push(Embedding {
            text,
            tokens: tokens.len(),
            truncated,
            milliseconds: output.elapsed.as_secs_f64() * 1e3,
            cosine_to_first: cosine(embeddings.first().map_or(&output.values, |first| &first.values), &output.values),
            values: output.values,
        });
    }
    let report = Report { untested, embeddings };
    terminal.report(args.format, &report, || table(&report.embeddings))
}

fn table(embeddings: &[Embedding]) -> String {
    let mut table = Table::new(["tokens", "ms", "embedding", "cosine to first", "text"]).right([0, 1, 3]);
    for Embedding { text, tokens, milliseconds, cosine_to_first, values, .. } in embeddings {
        let start: String = values.iter().take(SHOWN_VALUES).map(|value| format!("{value:+.4} ")).collect();
        let excerpt: String = text.chars().take(SHOWN_CHARACTERS).collect();
        table.row([
            tokens.to_string(),
            format!("{milliseconds:.1}"),
            format!("{start}... ({})", values.len()),
            format!("{cosine_to_first:.4}"),
            if excerpt.len() < text.len() { excerpt + "..." } else { excerpt },
        ]);
    }
    table.to_string()
}
