//! Answers a person's prompt, or holds a conversation, with greedy decoding.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use modelcut_artifacts::one_line;
use modelcut_artifacts::text::{Message, Role, Tokenizer};
use modelcut_runtime::{Decoder, Ending, LanguageModel, Viewer};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Results, Trial, read_stdin};
use crate::terminal::Format;

const NEW_TOKENS: usize = 256;

#[derive(clap::Args, Default, PartialEq)]
pub struct Options {
    /// A system message to open the conversation
    #[arg(long, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the text as it is, without the chat template
    #[arg(long, conflicts_with = "image")]
    raw: bool,
    /// The longest reply [default: 256]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Reply {
    text: String,
    prompt_tokens: usize,
    new_tokens: usize,
    ending: &'static str,
    /// Wall-clock time, from the prompt's tokens to the reply's first and last.
    first_token_ms: f64,
    total_ms: f64,
}

/// An image, which a vision-language model sees as `image_tokens` tokens, opens the conversation.
pub fn run(mut decoder: Decoder, image_tokens: usize, trial: &Trial) -> Result<()> {
    let Trial { args, terminal, .. } = *trial;
    let mut tokenizer = Tokenizer::open(trial.folder)?;
    tokenizer.now = Timestamp::now();
    let chat = tokenizer.has_chat_template() && !args.decoding.raw;
    if !chat && args.decoding.system.is_some() {
        bail!("--system needs a chat template, and this model has none\nhint: put the text in the prompt");
    }
    let image = trial.inputs.images.first();
    // Not before the first question: the deadline for its first token counts from when the image is shown.
    let mut unseen = image;
    let mut history: Vec<Message> =
        args.decoding.system.iter().map(|text| Message { role: Role::System, content: text.clone() }).collect();
    let mut take_turn = |text: String| -> Result<()> {
        history.push(Message { role: Role::User, content: text.clone() });
        let prompt = match (image, chat) {
            (Some(_), _) => tokenizer.encode_chat_about_image(&history, image_tokens)?,
            (None, true) => tokenizer.encode_chat(&history)?,
            (None, false) => tokenizer.encode(&text)?,
        };
        if let Some((name, image)) = unseen.take() {
            let started = Instant::now();
            decoder.look(image, tokenizer.image_token()?)?;
            terminal.note(format!("{}: encoded in {} ms", one_line(name), started.elapsed().as_millis()));
        }
        let reply = reply(&mut decoder, &tokenizer, &prompt, trial)?;
        history.push(Message { role: Role::Assistant, content: reply.text });
        Ok(())
    };

    if !args.text.is_empty() {
        take_turn(args.text.join(" "))
    } else if chat && args.format == Format::Text && io::stdin().is_terminal() {
        terminal.note("Type a message, or Ctrl-D to end.");
        io::stdin().lines().try_for_each(|line| take_turn(line.context("stdin")?))
    } else {
        take_turn(read_stdin(terminal)?.trim_end_matches('\n').to_owned())
    }
}

fn reply(decoder: &mut Decoder, tokenizer: &Tokenizer, prompt: &[u32], trial: &Trial) -> Result<Reply> {
    let Trial { args, terminal, .. } = *trial;
    if !(1..=decoder.context()).contains(&prompt.len()) {
        bail!(
            "the prompt has {} tokens, and the model takes 1 to {}\nhint: shorten it, or release the model with a larger `max_tokens`",
            prompt.len(),
            decoder.context()
        );
    }
    let started = Instant::now();
    let milliseconds = || started.elapsed().as_secs_f64() * 1e3;
    let (mut first_token_ms, mut pieces, mut shown) = (None, tokenizer.stream(), Ok(()));
    let generation =
        decoder.generate(prompt, args.decoding.max_new_tokens.map_or(NEW_TOKENS, usize::from), |token| {
            first_token_ms.get_or_insert_with(milliseconds);
            if let Some(piece) = pieces(token).filter(|_| args.format == Format::Text && shown.is_ok()) {
                shown = terminal.stream(&piece);
            }
        })?;
    shown?;

    let total_ms = milliseconds();
    let (ending, how) = match generation.ending {
        Ending::Stop(_) => ("stop-token", "ended by a stop token"),
        Ending::Limit => ("max-new-tokens", "cut off by --max-new-tokens"),
        Ending::ContextFull => ("context-full", "cut off by the end of the context"),
    };
    let (text, new_tokens) = (tokenizer.decode(&generation.tokens)?, generation.tokens.len());
    let first_token_ms = first_token_ms.unwrap_or(total_ms);
    let reply = Reply { text, prompt_tokens: prompt.len(), new_tokens, ending, first_token_ms, total_ms };
    // As text, the reply is already on the screen and lacks only its newline.
    trial.report(Results::Reply(&reply), String::new)?;
    if generation.ending == Ending::ContextFull {
        terminal.note("warning: the reply is incomplete, because the context is full");
    }
    let decoding_ms = total_ms - first_token_ms;
    terminal.note(format!(
        "{} prompt tokens in {first_token_ms:.0} ms, {new_tokens} new in {decoding_ms:.0} ms, {how}",
        prompt.len()
    ));
    Ok(reply)
}
