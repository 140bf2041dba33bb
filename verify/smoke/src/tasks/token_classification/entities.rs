//! From each token's logits to the entities in a text.

use std::ops::Range;

use crate::prelude::*;

#[derive(PartialEq)]
pub struct Entity<'a> {
    /// Without its `B-` or the like.
    pub label: &'a str,
    pub bytes: Range<usize>,
}

/// `spans` are the bytes of each token. Labels may be BIO, BIOES, BILOU or plain, and a word takes its first token's.
pub fn find<'a>(text: &str, spans: &[Range<usize>], logits: &[f32], labels: &'a [String]) -> Vec<Entity<'a>> {
    // Scripts without case have no spaces to go by either.
    let is_letter = |it: Option<char>| it.is_some_and(|it| it.is_lowercase() || it.is_uppercase() || it.is_numeric());
    let (mut entities, mut is_inside, mut is_open) = (Vec::<Entity>::new(), false, false);
    for (span, logits) in spans.iter().zip(logits.chunks(labels.len().max(1))) {
        // Some tokens bring the space before them.
        let Some(word) = text.get(span.clone()).map(str::trim_start).filter(|word| !word.is_empty()) else { continue };
        let (start, label) = (span.end - word.len(), labels[best_token(logits) as usize].as_str());
        let (role, kind) = match label.split_once('-') {
            Some((role @ ("B" | "I" | "E" | "S" | "L" | "U"), kind)) => (role, kind),
            _ => ("I", label),
        };
        let is_same_word = is_letter(text[..start].chars().last()) && is_letter(word.chars().next());
        match entities.last_mut() {
            // Several tokens may share one character.
            Some(last) if is_inside && (is_same_word || start < last.bytes.end) => last.bytes.end = span.end,
            _ if is_same_word => {}
            _ if label == "O" => (is_inside, is_open) = (false, false),
            Some(last) if is_open && last.label == kind && matches!(role, "I" | "E" | "L") => {
                (last.bytes.end, is_open) = (span.end, role == "I");
            }
            _ => {
                entities.push(Entity { label: kind, bytes: start..span.end });
                (is_inside, is_open) = (true, matches!(role, "B" | "I"));
            }
        }
    }
    entities
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_grouped_by_their_first_tokens_labels() {
        let labels = ["O", "B-PER", "I-PER", "B-LOC", "S-LOC", "E-PER"].map(str::to_owned);
        let tagged = [
            ("", 1),
            ("Ada", 1),
            (" Love", 2),
            ("lace", 0),
            (" saw", 0),
            ("s", 3),
            (" Rome", 4),
            (" Oslo", 3),
            (" Al", 5),
            (" Bo", 2),
            ("", 2),
        ];
        let (mut text, mut spans, mut logits) = (String::new(), Vec::new(), Vec::new());
        for (piece, label) in tagged {
            spans.push(text.len()..text.len() + piece.len());
            text += piece;
            logits.extend((0..labels.len()).map(|class| f32::from(class == label)));
        }
        let found =
            find(&text, &spans, &logits, &labels).into_iter().map(|it| format!("{} {}", it.label, &text[it.bytes]));
        assert_eq!(Vec::from_iter(found), ["PER Ada Lovelace", "LOC Rome", "LOC Oslo", "PER Al", "PER Bo"]);
    }
}
