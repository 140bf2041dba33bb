//! Answers a person's prompt, or holds a conversation, through LiteRT-LM's own template and cache.

use modelcut_runtime::litert::{Engine, Style};
use modelcut_text::Role;

use super::replies::{ask, begin_plain};
use crate::prelude::*;
use crate::tasks::text_generation::run::{is_chat, reply, require_short, take_turns, too_long};

pub fn run(request: &Request) -> Result<(), RunError> {
    let ((mut session, _), tokenizer) = (request.open()?, Tokenizer::open(&request.folder)?);
    let (mut engine, system) = (Engine::new(&mut session)?, request.options.system.as_deref());
    let (context, is_chat) = (engine.context, is_chat(request, &tokenizer)?);
    engine.now = jiff::Timestamp::now().as_second();
    if is_chat {
        engine.converse(&Vec::from_iter(system.map(|text| Role::System.says(text))), Style::Brief)?;
    }
    take_turns(request, is_chat, |mut text| {
        require_short(system.into_iter().chain([text.as_str()]), &tokenizer, context)?;
        if !is_chat {
            text = begin_plain(&mut engine, &tokenizer, &text).map_err(|Halt(cause)| cause)?;
        }
        // The runtime refuses a prompt that fills the context.
        let length = engine.held + engine.prompt(&text)?.len();
        if !(1..context).contains(&length) {
            return Err(too_long(length, context - 1));
        }
        reply(request, |limit, show| Ok(ask(&mut engine, &text, limit, show)?)).map(drop)
    })
}
