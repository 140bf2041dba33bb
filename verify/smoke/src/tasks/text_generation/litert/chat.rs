//! The chat template inside a file, as LiteRT-LM renders it and goes from turn to turn with it.

use modelcut_manifests::smoke::Conversation;
use modelcut_runtime::litert::{Engine, Style};
use modelcut_text::{Role, samples};

use super::replies::ask;
use super::scorer::Scorer;
use crate::prelude::*;
use crate::tasks::text_generation::app::cases::{Dialogue, Turn};
use crate::tasks::text_generation::reply::REPLY_TOKENS;

/// Whole conversations, each as a history and one new message.
pub fn prompts(engine: &mut Engine, tokenizer: &Tokenizer, conversations: &[Conversation]) -> Result<Finding, Halt> {
    for conversation in conversations {
        let (name, messages) =
            (format!("a {}-turn chat", conversation.turns.len().div_ceil(2)), samples::messages(conversation));
        let (last, history) = messages.split_last().ok_or_else(Halt::no_cases)?;
        let found = engine.converse(history, Style::Published).and_then(|()| engine.prompt(&last.content)).on(&name)?;
        if let Some(difference) = tokenizer.difference(&found, &conversation.tokens) {
            return Ok(Finding::fail(format!("on {name}, LiteRT-LM reads {difference}")));
        }
    }
    Ok(Finding::pass(format!("the checkpoint's tokens for {} chats, with the start token", conversations.len())))
}

pub fn dialogues(scorer: &mut Scorer, dialogues: &[Dialogue], ceiling: f64) -> Result<Finding, Halt> {
    let mut details = Vec::new();
    for Dialogue { name, turns, .. } in dialogues {
        let fault = turn_by_turn(&mut scorer.engine, scorer.tokenizer, turns).on(name)?;
        match fault.map_or_else(|| predictions(scorer, turns, ceiling).on(name), |fault| Ok(Err(fault)))? {
            Ok(detail) => details.extend(detail.map(|detail| format!("on {name}, {detail}"))),
            Err(fault) => return Ok(Finding::fail(format!("on {name}, {fault}"))),
        }
    }
    Ok(if details.is_empty() {
        Finding::not_run("no dialogue fits the context and has tokens that a text gives")
    } else {
        Finding::pass(details.join("; "))
    })
}

/// The runtime keeps a reply and its stop token, and reads only what the template adds for the next message. Whatever
/// the template writes between the two is lost.
fn turn_by_turn(engine: &mut Engine, tokenizer: &Tokenizer, turns: &[Turn]) -> Result<Option<String>, Halt> {
    engine.converse(&[], Style::Published)?;
    let closing = tokenizer.end_of_turn(&engine.stop_tokens);
    for (index, Turn { question, forced, .. }) in turns.iter().enumerate() {
        let (mut due, mut found) = (forced.prompt()?, engine.prompt(question)?);
        if let Some(last) = index.checked_sub(1) {
            found.splice(..0, closing);
            let shared = due.iter().zip(turns[last].forced.prompt()?).take_while(|(a, b)| a == b).count();
            let end_of_reply = (shared..due.len()).find(|&at| Some(due[at]) == closing);
            due = &due[end_of_reply.unwrap_or(due.len().saturating_sub(found.len()))..];
        }
        if let Some(difference) = tokenizer.difference(&found, due) {
            return Ok(Some(format!("turn {} is read with {difference}", index + 1)));
        }
        let reply = engine.ask(question, 1, &mut |_| {})?;
        if reply.new_tokens != 1 {
            return Ok(Some(format!("turn {} leaves other tokens in the cache than its text has", index + 1)));
        }
    }
    Ok(None)
}

/// With the replies that the reference was given, so that the two can be compared. `None` if no text gives them.
fn predictions(scorer: &mut Scorer, turns: &[Turn], ceiling: f64) -> Result<Result<Option<String>, String>, Halt> {
    let (mut history, mut earlier, mut divergences, mut said) = (Vec::new(), 0, Vec::new(), String::new());
    for Turn { question, forced, answer, reply } in turns {
        let prompt = forced.prompt()?.len();
        let reading =
            scorer.compare_after(earlier, &forced.tokens, prompt..=forced.tokens.len(), &forced.predictions)?;
        divergences.extend((!reading.is_empty()).then(|| reading.divergence.kl()));
        if let Some(answer) = answer {
            scorer.engine.converse(&history, Style::Published)?;
            let (_, text, generation) = ask(&mut scorer.engine, question, REPLY_TOKENS, &mut |_| {})?;
            said = format!("{question:?} got {}, and ", excerpt(&text, 60));
            if !holds(&text, answer) || !matches!(generation.ending, Ending::Stop(_)) {
                return Ok(Err(format!("{said}the reply must hold {answer:?} and stop")));
            }
        }
        history.extend([Role::User.says(question), Role::Assistant.says(reply)]);
        earlier = prompt;
    }
    if divergences.is_empty() {
        return Ok(Ok(None));
    }
    let kl = mean(&divergences);
    Ok(verdict_of(kl <= ceiling, format!("{said}KL is {} (ceiling {})", nats(kl), nats(ceiling))).map(Some))
}
