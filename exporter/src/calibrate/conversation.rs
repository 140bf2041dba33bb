//! Questions about images, put to a vision-language model in its own chat format.
//!
//! Such a model answers in a few words, and is far less sure of them than of running prose. Fitted to prose alone,
//! it loses just those words.

use std::ops::Range;

use modelcut_text::Role;

use super::sample::Prompt;
use crate::error::Result;
use crate::ir::{Graph, Model};

/// One a line, of many kinds. No test or benchmark asks them.
const QUESTIONS: &str = include_str!("questions.txt");
const TURNS: usize = 6;
/// Of a longer image, each conversation gets another stretch, so that there is room for words after it.
const LONGEST_IMAGE: usize = 80;

/// With the positions at which each holds its image.
pub fn prompts(model: &Model, tower: &Graph, count: usize) -> Result<(Vec<Prompt>, Range<usize>)> {
    let image_tokens = tower.results().map(|rows| rows.rows().bound()).sum::<usize>().min(LONGEST_IMAGE);
    let Some(tokenizer) = model.source.tokenizer.as_ref().filter(|it| it.has_chat_template()) else {
        // A base model is asked nothing: it goes on from the image.
        let prompt = || Prompt { opening: vec![0; image_tokens], follow_ups: Vec::new() };
        return Ok(((0..count).map(|_| prompt()).collect(), 0..image_tokens));
    };

    let questions: Vec<&str> = QUESTIONS.lines().collect();
    let prompt = |index: usize| {
        let question = |turn: usize| Role::User.says(questions[(index + turn * (count + 1)) % questions.len()]);
        let follow_up = |turn: usize| {
            let tokens = tokenizer.encode_chat(&[question(0), Role::Assistant.says("Yes."), question(turn)])?;
            // A stop token ends the reply, and another the question.
            let mut stops = (0..tokens.len()).filter(|&at| model.stop_tokens.contains(&tokens[at]));
            Ok(stops.nth_back(1).map_or_else(Vec::new, |reply_end| tokens[reply_end + 1..].to_vec()))
        };
        let opening = tokenizer.encode_chat_about_image(&[question(0)], image_tokens)?;
        Ok(Prompt { opening, follow_ups: (1..TURNS).map(follow_up).collect::<Result<_>>()? })
    };
    let prompts: Vec<Prompt> = (0..count).map(prompt).collect::<Result<_>>()?;
    let placeholder = tokenizer.image_token()?;
    let start = prompts[0].opening.iter().take_while(|&&token| token != placeholder).count();
    Ok((prompts, start..start + image_tokens))
}
