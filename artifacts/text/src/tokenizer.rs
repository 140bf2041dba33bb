//! A model's tokenizer and chat template, as `transformers` uses them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use modelcut_formats::settings;
use modelcut_io::Error;
use serde_json::{Value, json};
use tokenizers::TruncationParams;

use crate::app::AppTemplate;
use crate::chat::{self, LAST, Message, NEXT, Role, token_text};
use crate::files;
use crate::image_marks::ImageMarks;

/// How much of a long text is tried first, to see whether it has enough tokens.
const FIRST_BYTES: usize = 1 << 14;

pub struct Tokenizer {
    folder: PathBuf,
    inner: tokenizers::Tokenizer,
    /// As a bundle's `tokenizer_config.json` has it.
    pub(crate) config: Value,
    /// The settings of that file which make it another tokenizer than `tokenizer.json` describes.
    pub overruled: Vec<Value>,
    /// The start token of a model, such as Gemma 4, that leaves it to its chat template, and reads no text without it.
    pub opening_of_template: Option<u32>,
    /// What a chat template is told that the time is, in UTC. It starts as a fixed date.
    pub now: Timestamp,
}

impl Tokenizer {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let config = settings::tokenizer(folder)?;
        let ((inner, overruled), folder) = (files::configured_tokenizer(folder, &config)?, folder.to_owned());
        let mut tokenizer = Self { folder, inner, overruled, config, opening_of_template: None, now: chat::FIXED_DATE };
        let template_opens =
            chat::template(&tokenizer.config, "default").is_some_and(|template| template.contains("bos_token"));
        if template_opens && tokenizer.encode("")?.is_empty() {
            tokenizer.opening_of_template = tokenizer.named_token("bos_token");
        }
        Ok(tokenizer)
    }

    pub fn library(&self) -> &tokenizers::Tokenizer {
        &self.inner
    }

    pub fn token(&self, text: &str) -> Option<u32> {
        self.inner.token_to_id(text)
    }

    /// Makes [`Self::encode`] cut long texts short, keeping their special tokens.
    pub fn truncate_to(&mut self, max_tokens: Option<usize>) -> Result<(), Error> {
        let truncation = max_tokens.map(|max_length| TruncationParams { max_length, ..Default::default() });
        self.inner.with_truncation(truncation).map(drop).map_err(|error| self.error(error))
    }

    /// The tokens of a text, with the special tokens that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.opening_of_template.into_iter().chain(self.tokens(text, true)?).collect())
    }

    /// The tokens of a text alone.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokens(text, false)
    }

    /// The tokens of two texts with their special ones, and which of the two each counts as.
    pub fn encode_pair(&self, first: &str, second: &str) -> Result<(Vec<u32>, Vec<u32>), Error> {
        let pair = (self.readable(first)?, self.readable(second)?);
        let encoding = self.inner.encode_fast(pair, true).map_err(|error| self.error(error))?;
        Ok((encoding.get_ids().to_vec(), encoding.get_type_ids().to_vec()))
    }

    /// Whether `transformers` would tell a model the two texts of a pair apart by those types.
    pub fn gives_token_types(&self) -> Result<bool, Error> {
        let is_given =
            self.config["model_input_names"].as_array().is_none_or(|it| it.contains(&json!("token_type_ids")));
        Ok(is_given && self.encode_pair("a", "a")?.1.contains(&1))
    }

    /// The bytes of the text that each token of [`Self::encode`] stands for. A special one has none.
    pub fn spans(&self, text: &str) -> Result<Vec<Range<usize>>, Error> {
        let encoding = self.inner.encode(self.readable(text)?, true).map_err(|error| self.error(error))?;
        Ok(encoding.get_offsets().iter().map(|&(start, end)| start..end).collect())
    }

    /// All of a text, or a start of it that has its first `tokens` tokens. Encoding takes 170 times a text's size.
    pub fn start_of<'a>(&self, text: &'a str, tokens: usize) -> Result<&'a str, Error> {
        let (start, mut bytes) = (|bytes| &text[..text.floor_char_boundary(bytes)], FIRST_BYTES);
        while bytes < text.len() && self.ids(start(bytes), false)?.len() < tokens {
            bytes *= 2;
        }
        // The last of them may be those of half a word.
        Ok(start(bytes + FIRST_BYTES))
    }

    /// The tokens of a conversation, up to where the assistant's reply begins, with reasoning switched off.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>, Error> {
        self.encode_plain(&self.prompt(messages, None, Some(false))?)
    }

    /// As [`Self::encode_chat`], with one whole image, of `image_tokens` tokens, before the user's first words.
    pub fn encode_chat_about_image(&self, messages: &[Message], image_tokens: usize) -> Result<Vec<u32>, Error> {
        self.encode_plain(&self.prompt(messages, Some(image_tokens), Some(false))?)
    }

    /// As those two, with reasoning left to the template: the prompt of `transformers`, and the one due in an app.
    pub fn encode_as_published(&self, messages: &[Message], image_tokens: Option<usize>) -> Result<Vec<u32>, Error> {
        self.encode_plain(&self.prompt(messages, image_tokens, None)?)
    }

    /// The chat template as an app would use it.
    pub fn for_app(&self) -> AppTemplate {
        AppTemplate { config: self.config.clone(), image: None, now: self.now }
    }

    /// Which of `stop_tokens` the chat template closes the assistant's turn with.
    pub fn end_of_turn(&self, stop_tokens: &[u32]) -> Option<u32> {
        let turns = [Role::User.says("Hello"), Role::Assistant.says(LAST), Role::User.says(NEXT)];
        self.encode_plain(&self.tail(&turns)?).ok()?.into_iter().find(|token| stop_tokens.contains(token))
    }

    /// Where `found` first parts from `expected`, and a little of what follows in each.
    pub fn difference(&self, found: &[u32], expected: &[u32]) -> Option<String> {
        let place = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
        let spelled = |tokens: &[u32]| {
            Vec::from_iter(tokens.iter().skip(place).take(3).map(|&it| self.inner.id_to_token(it).unwrap_or_default()))
        };
        (found != expected).then(|| {
            format!("{:?} at token {}, where the checkpoint has {:?}", spelled(found), place + 1, spelled(expected))
        })
    }

    pub fn image_marks(&self) -> Result<ImageMarks, Error> {
        Ok(self.marks_and_token()?.0)
    }

    /// The token that stands for a part of an image.
    pub fn image_token(&self) -> Result<u32, Error> {
        Ok(self.marks_and_token()?.1)
    }

    /// Whether a prompt is made without the user's words, as by a template that reads them from another key.
    pub fn drops_the_question(&self) -> bool {
        self.prompt(&[Role::User.says("hello")], None, None).is_ok_and(|text| !text.to_lowercase().contains("hello"))
    }

    pub fn has_chat_template(&self) -> bool {
        chat::template(&self.config, "default").is_some()
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
        self.inner.decode(tokens, true).map_err(|error| self.error(error))
    }

    /// Decodes token by token. Each call returns the text that is complete by then, since a character can span tokens.
    pub fn stream(&self) -> impl FnMut(u32) -> Option<String> {
        let mut stream = self.inner.decode_stream(true);
        move |token| stream.step(token).ok().flatten()
    }

    /// The token that `tokenizer_config.json` names under a key such as `eos_token`.
    pub fn named_token(&self, key: &str) -> Option<u32> {
        self.inner.token_to_id(token_text(self.config.get(key)?)?)
    }

    pub fn is_special(&self, token: u32) -> bool {
        self.inner.get_added_tokens_decoder().get(&token).is_some_and(|added| added.special)
    }

    /// The tokens that are text, highest first. Added ones are left out, since many were never trained.
    pub fn highest_tokens(&self) -> impl Iterator<Item = u32> {
        let added = self.inner.get_added_tokens_decoder();
        (0..self.inner.get_vocab_size(false) as u32).rev().filter(move |token| !added.contains_key(token))
    }

    fn marks_and_token(&self) -> Result<(ImageMarks, u32), Error> {
        ImageMarks::of(&self.inner).ok_or_else(|| self.error("has no tokens that mark an image".into()))
    }

    /// What the template writes after [`LAST`], up to [`NEXT`] or the prompt's end.
    pub(crate) fn tail(&self, messages: &[Message]) -> Option<String> {
        Some(self.prompt(messages, None, None).ok()?.split(NEXT).next()?.rsplit_once(LAST)?.1.to_owned())
    }

    fn prompt(
        &self,
        messages: &[Message],
        image_tokens: Option<usize>,
        thinking: Option<bool>,
    ) -> Result<String, Error> {
        let text = self.render(chat::in_parts(messages, image_tokens.is_some(), self.takes_only_parts()), thinking)?;
        let Some(image_tokens) = image_tokens else { return Ok(text) };
        let ImageMarks { opening, placeholder, closing } = self.image_marks()?;
        if messages.iter().any(|message| message.content.contains(placeholder)) {
            return Err(Error::new(
                "the prompt",
                format!("holds {placeholder}, which marks an image"),
                "leave that out",
            ));
        }
        let (before, after) =
            text.split_once(placeholder).ok_or_else(|| self.bad_template("the chat template leaves the image out"))?;
        Ok([before, opening, &placeholder.repeat(image_tokens), closing, after].concat())
    }

    /// The template of a model that sees may take nothing but lists of parts, and find no words in a plain text.
    pub(crate) fn takes_only_parts(&self) -> bool {
        let plain = json!([Role::User.says(LAST)]);
        self.image_marks().is_ok() && !self.render(plain, None).is_ok_and(|text| text.contains(LAST))
    }

    fn render(&self, messages: Value, thinking: Option<bool>) -> Result<String, Error> {
        let template =
            chat::template(&self.config, "default").ok_or_else(|| self.bad_template("there is no chat template"))?;
        chat::render(template, &self.config, messages, self.now, thinking)
            .map_err(|error| self.bad_template(&format!("cannot render the chat template: {error}")))
    }

    fn bad_template(&self, cause: &str) -> Error {
        Error::new(self.folder.display(), cause, "check `chat_template` in tokenizer_config.json")
    }

    fn tokens(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        self.ids(self.readable(text)?, add_special_tokens)
    }

    /// Without most of what would be cut off anyway.
    fn readable<'a>(&self, text: &'a str) -> Result<&'a str, Error> {
        self.inner.get_truncation().map_or(Ok(text), |limit| self.start_of(text, limit.max_length))
    }

    fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        let encoding = self.inner.encode_fast(text, add_special_tokens).map_err(|error| self.error(error))?;
        Ok(encoding.get_ids().to_vec())
    }

    pub(crate) fn error(&self, error: tokenizers::Error) -> Error {
        Error::new(self.folder.join("tokenizer.json").display(), error, "use the tokenizer that came with the model")
    }
}
