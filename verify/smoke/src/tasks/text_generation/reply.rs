//! How a reply is asked for and judged. The reference is held to the same rules as the artifact.

use std::collections::HashSet;

use modelcut_text::Role;

use crate::prelude::*;

/// An artifact may be wordier than the reference, but it must stop.
pub const REPLY_TOKENS: usize = 160;
/// How many tokens of a story are searched for a loop.
pub const STORY_TOKENS: usize = 48;

pub fn encode(tokenizer: &Tokenizer, text: &str, chat: bool) -> Result<Vec<u32>, Error> {
    match chat {
        true => tokenizer.encode_chat(&[Role::User.says(text)]),
        false => tokenizer.encode(text),
    }
}

/// A word must begin with it: "Parisian" knows of Paris, and "comparison" does not.
pub fn names_answer(reply: &str, answer: &str) -> bool {
    reply
        .to_lowercase()
        .split(|letter: char| !letter.is_alphabetic())
        .any(|word| word.starts_with(&answer.to_lowercase()))
}

/// Whether two thirds of the pairs of neighbouring tokens have been seen before.
pub fn is_degenerate(tokens: &[u32]) -> bool {
    let distinct: HashSet<&[u32]> = tokens.windows(2).collect();
    3 * distinct.len() < tokens.windows(2).len()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_answer_begins_a_word() {
        assert!(
            super::names_answer("It is **paris**.", "Paris") && !super::names_answer("By comparison, Lyon.", "Paris")
        );
    }
}
