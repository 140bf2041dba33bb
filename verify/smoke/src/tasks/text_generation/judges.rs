//! The checks that are the same whether or not a decoder gives logits.

use super::cases::{GenerationCases, Prompt, Question};
use super::reply::{self, REPLY_TOKENS, STORY_TOKENS};
use crate::prelude::*;

pub const STOP_TOKENS: CheckName = CheckName::new("stop-tokens");
pub const PROMPTS: CheckName = CheckName::new("prompts");
pub const PREFILL: CheckName = CheckName::new("prefill");
pub const KNOWN_ANSWER: CheckName = CheckName::new("known-answer");
pub const REPETITION: CheckName = CheckName::new("repetition");
pub const VULKAN_ANSWER: CheckName = CheckName::new("vulkan-answer");

pub const ALWAYS_THE_SAME: &str = "the checkpoint predicts the same after every text; check its weights";

/// Continues a prompt greedily, by up to so many tokens.
pub trait Generate: FnMut(&Prompt, usize) -> Result<(String, Generation), Halt> {}

impl<F: FnMut(&Prompt, usize) -> Result<(String, Generation), Halt>> Generate for F {}

pub fn tokenizer(tokenizer: &Tokenizer, cases: &GenerationCases) -> Result<Finding, Halt> {
    let mut prompts = vec![("the passage", &cases.passage)];
    if let Trial::Fair(questions) = &cases.questions {
        prompts.extend(questions.iter().map(|question| ("a question", &question.prompt)));
    }
    if let Trial::Fair(story) = &cases.story {
        prompts.push(("the story", story));
    }
    for (name, prompt) in &prompts {
        let tokens = reply::encode(tokenizer, &prompt.text, prompt.chat).on(name)?;
        if tokens != prompt.tokens {
            let part = if prompt.chat { "chat template" } else { "tokenizer" };
            return Ok(Finding::fail(format!("the bundled {part} and the checkpoint's disagree on {name}")));
        }
    }
    let chats = prompts.iter().filter(|(_, prompt)| prompt.chat).count();
    Ok(Finding::pass(format!(
        "the checkpoint's tokens for {} of {0} texts, {chats} through the chat template",
        prompts.len()
    )))
}

/// The file may add special tokens to the checkpoint's, but a word of ordinary text must not end a reply.
pub fn stop_tokens(declared: &[u32], named: &[u32], tokenizer: &Tokenizer) -> Result<Finding, Halt> {
    if declared.is_empty() && named.is_empty() {
        return Ok(Finding::not_run("the checkpoint names no stop token"));
    }
    let shares_one = declared.iter().any(|token| named.contains(token));
    let all_fit = declared.iter().all(|&token| named.contains(&token) || tokenizer.is_special(token));
    Ok(Finding::judge(shares_one && all_fit, format!("the file stops at {declared:?}; the checkpoint names {named:?}")))
}

/// Most answers must be right, since a small quantized model can lose a fact without being broken.
pub fn known_answer(questions: &[Question], context: usize, mut generate: impl Generate) -> Result<Finding, Halt> {
    let mut misses = Vec::new();
    for Question { prompt, answer } in questions {
        let limit = if prompt.chat { REPLY_TOKENS } else { REPLY_TOKENS / 10 };
        let (text, Generation { ending, .. }) = generate(prompt, limit).on(format!("{:?}", prompt.text))?;
        if prompt.chat && ending == Ending::ContextFull {
            let advice = "a larger `max_tokens` would show whether it stops";
            misses.push(format!("; the reply to {:?} fills the context of {context} tokens ({advice})", prompt.text));
        } else if !reply::names_answer(&text, answer) {
            misses.push(format!("; {:?} got {}, without {answer:?}", prompt.text, excerpt(&text, 60)));
        } else if prompt.chat && ending == Ending::Limit {
            misses.push(format!("; the reply to {:?} reaches no stop token", prompt.text));
        }
    }
    let (right, asked) = (questions.len() - misses.len(), questions.len());
    let manner = match questions.iter().all(|question| question.prompt.chat) {
        true => "answers are right and end at a stop token",
        false => "completions are right; with no chat template, stopping was not tried",
    };
    Ok(Finding::judge(2 * right > asked, format!("{right} of {asked} {manner}{}", misses.concat())))
}

pub fn repetition(story: &Prompt, mut generate: impl Generate) -> Result<Finding, Halt> {
    let (text, Generation { tokens, .. }) = generate(story, STORY_TOKENS).on(format!("{:?}", story.text))?;
    let looping = reply::is_degenerate(&tokens);
    let verdict = if looping { "a loop" } else { "no loop" };
    Ok(Finding::judge(!looping, format!("{verdict} in {} tokens: {}", tokens.len(), excerpt(&text, 60))))
}

/// The prompt of a user's case.
pub fn prompt_of(input: &Input, tokenizer: &Tokenizer) -> Result<Option<Prompt>, Halt> {
    let Input::Text(text) = input else { return Ok(None) };
    let chat = tokenizer.has_chat_template();
    Ok(Some(Prompt { text: text.clone(), chat, tokens: reply::encode(tokenizer, text, chat)? }))
}

pub fn mean_divergence(kl: f64, positions: usize, ceiling: f64) -> Finding {
    Finding::judge(
        kl <= ceiling,
        format!("mean KL {} over {positions} positions (ceiling {})", nats(kl), nats(ceiling)),
    )
}

/// Judges prompts, each a length and a divergence, by the one that strays furthest.
pub fn worst_prompt(prompts: &[(usize, f64)], from: &str, ceiling: f64) -> Finding {
    let Some(&(length, kl)) = prompts.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else {
        return Finding::not_run("no prompt was run");
    };
    let lengths: Vec<usize> = prompts.iter().map(|prompt| prompt.0).collect();
    let (kl_text, ceiling_text) = (nats(kl), nats(ceiling));
    Finding::judge(
        kl <= ceiling,
        format!("KL {from} at most {kl_text} (ceiling {ceiling_text}), at {length} of {lengths:?} tokens"),
    )
}
