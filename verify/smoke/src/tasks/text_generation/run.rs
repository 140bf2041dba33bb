//! Answers a person's prompt, or holds a conversation, with greedy decoding.

use std::fmt::Display;

use jiff::Timestamp;
use modelcut_io::one_line;
use modelcut_text::Role;

use super::app::chat::{Chat, Convention};
use super::decoder::Decoder;
use crate::prelude::*;

const NEW_TOKENS: usize = 256;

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

/// Who makes the prompts and calls the model.
enum Caller<'a> {
    App(Box<Chat<'a>>),
    /// For a text to continue, and for a file that the app cannot chat with.
    Direct(&'a mut Decoder),
}

/// An image, which a vision-language model sees as `image_tokens` tokens, opens the conversation.
pub fn run(request: &Request, image_tokens: usize) -> Result<(), RunError> {
    let (Request { options, console, .. }, (session, files)) = (request, request.open()?);
    let (mut decoder, mut tokenizer) = (Decoder::new(session)?, Tokenizer::open(&request.folder)?);
    tokenizer.now = Timestamp::now();
    let (system, is_chat) = (options.system.as_deref(), is_chat(request, &tokenizer)?);
    let (context, image) = (decoder.context(), files.images.first());
    let image_tokens = image.map(|_| image_tokens);

    let app_tokenizer = (is_chat && !request.variant.backend.format().holds_tokenizer())
        .then(|| request.app_tokenizer())
        .transpose()?;
    let app = request.executor.app().unwrap_or(App::V0_9);
    let convention =
        app_tokenizer.as_ref().map(|ours| Convention { app, template: tokenizer.for_app(), tokenizer: ours });
    let mut caller = match convention.filter(|it| suits(it, &tokenizer, image.is_some(), request)) {
        Some(convention) => Caller::App(Box::new(Chat::new(convention, &mut decoder, system)?)),
        None => Caller::Direct(&mut decoder),
    };

    // Not before the first question: the deadline for its first token counts from when the image is shown.
    let mut unseen = image;
    let mut history = Vec::from_iter(system.map(|text| Role::System.says(text)));
    let take_turn = |text: String| -> Result<(), RunError> {
        require_short(system.into_iter().chain([text.as_str()]), &tokenizer, context)?;
        history.push(Role::User.says(&text));
        let prompt = match (&caller, image_tokens) {
            (Caller::App(_), _) => tokenizer.encode_as_published(&history, image_tokens)?,
            (Caller::Direct(_), Some(tokens)) => tokenizer.encode_chat_about_image(&history, tokens)?,
            (Caller::Direct(_), None) if is_chat => tokenizer.encode_chat(&history)?,
            (Caller::Direct(_), None) => tokenizer.encode(&text)?,
        };
        if !(1..=context).contains(&prompt.len()) {
            return Err(too_long(prompt.len(), context));
        }
        if let Some((name, image)) = unseen.take() {
            let started = Instant::now();
            match &mut caller {
                Caller::App(chat) => chat.show(image, tokenizer.image_marks()?)?,
                Caller::Direct(decoder) => decoder.look(image, tokenizer.image_token()?)?,
            }
            console.note(&format!("{}: encoded in {} ms", one_line(name), started.elapsed().as_millis()));
        }
        let content = reply(request, |limit, show| match &mut caller {
            Caller::App(chat) => {
                let logits = chat.ask(&text)?.values;
                let (length, (reply, generation)) = (chat.tokens.len(), chat.reply(logits, limit, show)?);
                chat.close(&reply)?;
                Ok((length, reply, generation))
            }
            Caller::Direct(decoder) => {
                let mut pieces = tokenizer.stream();
                let generation = decoder.generate(&prompt, limit, |token| show(&pieces(token).unwrap_or_default()))?;
                Ok((prompt.len(), tokenizer.decode(&generation.tokens)?, generation))
            }
        })?;
        history.push(Role::Assistant.says(&content));
        Ok(())
    };
    take_turns(request, is_chat, take_turn)
}

pub fn is_chat(Request { options, .. }: &Request, tokenizer: &Tokenizer) -> Result<bool, Error> {
    let is_chat = tokenizer.has_chat_template() && !options.raw;
    if !is_chat && options.system.is_some() {
        return Err(Error::of("--system needs a chat template, and this model has none", "put the text in the prompt"));
    }
    Ok(is_chat)
}

/// Refuses a text that is far too long, without encoding all of it.
pub fn require_short<'a>(
    texts: impl Iterator<Item = &'a str>,
    tokenizer: &Tokenizer,
    context: usize,
) -> Result<(), RunError> {
    for text in texts {
        if tokenizer.start_of(text, context)?.len() < text.len() {
            return Err(too_long(format!("over {context}"), context));
        }
    }
    Ok(())
}

pub fn too_long(length: impl Display, context: usize) -> RunError {
    let hint = "shorten it, or release the model with a larger `max_tokens`";
    Error::of(format!("the prompt has {length} tokens, and the model takes 1 to {context}"), hint).into()
}

/// The prompt on the command line, or each that a person types, or else stdin.
pub fn take_turns(
    Request { options, console, .. }: &Request,
    is_chat: bool,
    mut take_turn: impl FnMut(String) -> Result<(), RunError>,
) -> Result<(), RunError> {
    if !options.text.is_empty() {
        take_turn(options.text.join(" "))
    } else if is_chat && console.converse(&mut take_turn)? {
        Ok(())
    } else {
        take_turn(console.read_input()?.trim_end_matches('\n').to_owned())
    }
}

/// On an app's own library it is always the app that calls. Elsewhere a bundle that is wrong for it can still be tried.
fn suits(convention: &Convention, tokenizer: &Tokenizer, has_image: bool, request: &Request) -> bool {
    let (mut convention, greeting) = (convention.clone(), [Role::User.says("Hello")]);
    convention.template.image = tokenizer.image_marks().ok().filter(|_| has_image);
    let is_right =
        convention.prompt(&greeting).ok() == tokenizer.encode_as_published(&greeting, has_image.then_some(1)).ok();
    if !is_right {
        request.console.note("warning: the app makes a wrong prompt with this bundle; `modelcut smoke` says why");
    }
    is_right || request.executor.app().is_some()
}

/// Shows and times a reply. `write` gives the prompt's length, and the reply as text and as tokens.
pub fn reply(
    request: &Request,
    write: impl FnOnce(usize, &mut dyn FnMut(&str)) -> Result<(usize, String, Generation), RunError>,
) -> Result<String, RunError> {
    let (Request { options, console, .. }, started) = (request, Instant::now());
    let milliseconds = || started.elapsed().as_secs_f64() * 1e3;
    let (mut first_token_ms, mut shown) = (None, Ok(()));
    let (prompt_tokens, text, generation) =
        write(options.max_new_tokens.map_or(NEW_TOKENS, usize::from), &mut |piece| {
            first_token_ms.get_or_insert_with(milliseconds);
            if shown.is_ok() {
                shown = console.stream(piece);
            }
        })?;
    shown?;

    let total_ms = milliseconds();
    let (ending, how) = match generation.ending {
        Ending::Stop(_) => ("stop-token", "ended by a stop token"),
        Ending::Limit => ("max-new-tokens", "cut off by --max-new-tokens"),
        Ending::ContextFull => ("context-full", "cut off by the end of the context"),
    };
    let (new_tokens, first_token_ms) = (generation.tokens.len(), first_token_ms.unwrap_or(total_ms));
    let reply = Reply { text, prompt_tokens, new_tokens, ending, first_token_ms, total_ms };
    // As text, the reply is already on the screen and lacks only its newline.
    request.report(&reply, Shown::Text(String::new()))?;
    if generation.ending == Ending::ContextFull {
        console.note("warning: the reply is incomplete, because the context is full");
    }
    let decoding_ms = total_ms - first_token_ms;
    console.note(&format!(
        "{prompt_tokens} prompt tokens in {first_token_ms:.0} ms, {new_tokens} new in {decoding_ms:.0} ms, {how}"
    ));
    Ok(reply.text)
}
