//! Chooses a reranker's pairs: passages for some queries, and the edges at which exports have gone wrong.

use crate::prelude::*;
use crate::tasks::text_embedding::cases::{TextCase, awkward_lengths, long_text, quote, table_rows};
use crate::texts::QUERIES;

pub fn inputs(
    model: &reference::Embedder,
    mut tokenizer: Tokenizer,
    max_tokens: usize,
) -> Result<Vec<TextCase>, Error> {
    let (special_tokens, long_text) = (tokenizer.encode_pair("", "")?.0.len(), long_text(max_tokens));
    let mut pair = |name: &str, query: &str, passage: &str, length: usize| -> Result<_, Error> {
        tokenizer.truncate_to(Some(length))?;
        let ((tokens, types), is_as_bundled) = (tokenizer.encode_pair(query, passage)?, length == max_tokens);
        let passage = is_as_bundled.then(|| passage.to_owned());
        Ok(TextCase { passage, types, ..TextCase::new(name, is_as_bundled.then_some(query), tokens) })
    };
    let mut inputs = Vec::new();
    for (query, passages) in QUERIES.split("\n\n").filter_map(|paragraph| paragraph.split_once('\n')) {
        for passage in passages.lines() {
            inputs.push(pair(&format!("{} for {}", quote(passage), quote(query)), query, passage, max_tokens)?);
        }
    }
    let edges =
        [("an empty passage", "tea", ""), ("an empty query", "", "tea"), ("the longest input", "the sea", &long_text)];
    for (name, query, passage) in edges {
        inputs.push(pair(name, query, passage, max_tokens)?);
    }
    for length in awkward_lengths(special_tokens, max_tokens) {
        inputs.push(pair(&format!("{length} tokens"), "the sea", &long_text, length)?);
    }
    // In place of the words of a pair, before its last special token.
    for (name, rows) in table_rows(model, max_tokens - special_tokens) {
        let mut case = pair(name, "", &long_text, special_tokens + rows.len())?;
        case.tokens.iter_mut().rev().skip(1).zip(rows).for_each(|(token, row)| *token = row);
        inputs.push(TextCase { text: None, passage: None, ..case });
    }
    Ok(inputs)
}
