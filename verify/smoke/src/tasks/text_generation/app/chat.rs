//! A chat with a decoder, from text to text, as each version of the app holds it.
//!
//! Version 0.9 reads the whole conversation again for each reply. Version 0.10 keeps the cache. It reads each message
//! for good, then the opening of the reply, and writes the reply. It then goes back to the end of the message, and
//! reads the reply as the template writes it.

use modelcut_reference::decode_greedily;
use modelcut_text::app::{AppTemplate, Piece};
use modelcut_text::{ImageMarks, Message, Role};

use super::runner::{Part, prefill, room};
use crate::prelude::*;
use crate::tasks::image_embedding::calls::pixels;
use crate::tasks::text_generation::decoder::Decoder;

/// What a version of the app does between texts and tokens.
#[derive(Clone)]
pub struct Convention<'a> {
    pub app: App,
    pub template: AppTemplate,
    pub tokenizer: &'a AppTokenizer,
}

impl Convention<'_> {
    /// All that the model has read when it begins to reply to `messages`, with one placeholder for an image.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>, Failure> {
        let pieces = match self.app {
            App::V0_9 => self.template.whole(messages)?,
            App::V0_10 => self.template.stepwise(messages)?,
        };
        self.flatten(&self.encode(pieces)?, 1)
    }

    /// Decodes token by token. Each call returns the text that the app shows by then.
    pub fn stream(&self) -> impl FnMut(u32) -> Result<String, Failure> {
        let mut pending = Vec::new();
        move |token| {
            pending.push(token);
            let text = self.tokenizer.decode(&pending, false)?;
            // A character can span tokens.
            if text.ends_with(char::REPLACEMENT_CHARACTER) {
                return Ok(String::new());
            }
            pending.clear();
            Ok(match self.app {
                App::V0_9 => self.template.shown_by_0_9(&text),
                App::V0_10 => self.template.shown_by_0_10(&text),
            })
        }
    }

    fn encode(&self, pieces: Vec<Piece>) -> Result<Vec<Part>, Failure> {
        let encode = |piece| match piece {
            Piece::Text(text) => self.tokenizer.encode(&text, false).map(Part::Tokens),
            Piece::Image => Ok(Part::Image),
        };
        pieces.into_iter().map(encode).collect()
    }

    fn flatten(&self, parts: &[Part], image_tokens: usize) -> Result<Vec<u32>, Failure> {
        let placeholder = self.template.image.unwrap_or_default().placeholder;
        let tokens = |part: &Part| match part {
            Part::Tokens(tokens) => Ok(tokens.clone()),
            Part::Image => Ok(self.tokenizer.encode(placeholder, false)?.repeat(image_tokens)),
        };
        Ok(parts.iter().map(tokens).collect::<Result<Vec<_>, Failure>>()?.concat())
    }
}

/// A turn is [`Chat::ask`], [`Chat::reply`] and [`Chat::close`].
pub struct Chat<'a> {
    convention: Convention<'a>,
    decoder: &'a mut Decoder,
    history: Vec<Message>,
    /// What the cache holds, up to the reply.
    pub tokens: Vec<u32>,
    /// How many messages 0.10 has read for good, and their tokens.
    kept: (usize, usize),
    /// Whether a reply goes on after a stop token, as with 0.10's `ignoreEos`.
    pub ignores_stop: bool,
}

impl<'a> Chat<'a> {
    pub fn new(convention: Convention<'a>, decoder: &'a mut Decoder, system: Option<&str>) -> Result<Self, Failure> {
        if convention.app == App::V0_9 && decoder.stop_tokens().is_empty() {
            return Err(Failure::Contract("the app loads no file without `get_eos_ids`".to_owned()));
        }
        let history = Vec::from_iter(system.map(|text| Role::System.says(text)));
        Ok(Self { convention, decoder, history, tokens: Vec::new(), kept: (0, 0), ignores_stop: false })
    }

    /// The image, which has the model's size, will open the user's first message.
    pub fn show(&mut self, image: &Image, marks: ImageMarks) -> Result<(), Failure> {
        self.convention.template.image = Some(marks);
        self.decoder.embed("vision_encoder", pixels(image, 1.0)).map(|rows| self.decoder.image = rows)
    }

    /// Goes on as if earlier turns had filled so much of 0.10's cache.
    pub fn skip_to(&mut self, position: usize) {
        self.tokens.resize(position, 0);
        self.kept.1 = position;
    }

    /// Reads a message of the user's, and returns the logits of the reply's first token.
    pub fn ask(&mut self, text: &str) -> Result<Output<Vec<f32>>, Failure> {
        if self.convention.app == App::V0_10 && self.kept.0 < self.history.len() {
            self.keep(true)?;
        }
        self.history.push(Role::User.says(text));
        let pieces = match self.convention.app {
            App::V0_9 => self.convention.template.whole(&self.history)?,
            App::V0_10 => {
                self.keep(true)?;
                self.convention.template.added(&self.history, self.history.len(), true)?
            }
        };
        self.read(pieces, true)
    }

    /// Reads one token of a reply.
    pub fn step(&mut self, token: u32, position: usize) -> Result<Output<Vec<f32>>, Failure> {
        prefill(self.convention.app, self.decoder, &[Part::Tokens(vec![token])], position)
    }

    /// Decodes greedily from the logits of [`Chat::ask`], and gives `watch` each token's text as the app would.
    pub fn reply(
        &mut self,
        logits: Vec<f32>,
        limit: usize,
        mut watch: impl FnMut(&str),
    ) -> Result<(String, Generation), Failure> {
        let (convention, start) = (self.convention.clone(), self.tokens.len());
        let stop_tokens = if self.ignores_stop { Vec::new() } else { self.decoder.stop_tokens().to_vec() };
        let (mut stream, mut text, room) =
            (convention.stream(), String::new(), room(convention.app, self.decoder, start));
        let stops = |token, index| {
            let shown = stream(token)?;
            watch(&shown);
            text += &shown;
            // Neither version looks at whether the first token is a stop token.
            Ok(index > 0 && stop_tokens.contains(&token))
        };
        let step = |token, index| self.step(token, start + index).map(|output| output.values);
        let generation = decode_greedily(logits, limit, room, stops, step)?;
        Ok((text, generation))
    }

    /// Adds the assistant's reply to the conversation.
    pub fn close(&mut self, reply: &str) -> Result<(), Failure> {
        self.history.push(Role::Assistant.says(reply));
        if self.convention.app == App::V0_10 { self.keep(false) } else { Ok(()) }
    }

    /// Has 0.10 read the messages that it has not.
    fn keep(&mut self, needs_room: bool) -> Result<(), Failure> {
        self.read(self.convention.template.added(&self.history, self.kept.0, false)?, needs_room)?;
        self.kept = (self.history.len(), self.tokens.len());
        Ok(())
    }

    fn read(&mut self, pieces: Vec<Piece>, needs_room: bool) -> Result<Output<Vec<f32>>, Failure> {
        let (parts, position) = (self.convention.encode(pieces)?, self.kept.1);
        self.tokens.truncate(position);
        self.tokens.extend(self.convention.flatten(&parts, self.decoder.image.tokens())?);
        let (length, context) = (self.tokens.len(), self.decoder.context());
        if needs_room && !(1..context).contains(&length) {
            let cause =
                format!("the prompt has {length} tokens, and leaves no room for a reply in a context of {context}");
            return Err(Failure::Contract(cause));
        }
        prefill(self.convention.app, self.decoder, &parts, position)
    }
}
