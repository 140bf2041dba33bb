//! What a decoder, its tokenizer and its chat template must do together in one version of the app.

use modelcut_manifests::smoke::Conversation;
use modelcut_text::{Role, samples};

use super::cases::{Dialogue, Turn, long_name, long_text};
use super::chat::{Chat, Convention};
use crate::prelude::*;
use crate::tasks::text_generation::cases::GenerationCases;
use crate::tasks::text_generation::decoder::Decoder;
use crate::tasks::text_generation::reply::REPLY_TOKENS;

/// How much is written of a reply that only has to be taken back, or to meet the end of the context.
const FEW_TOKENS: usize = 4;

pub struct Test<'a> {
    pub convention: Convention<'a>,
    pub decoder: &'a mut Decoder,
    /// The bundle's, read as `transformers` would.
    pub tokenizer: &'a Tokenizer,
    pub cases: &'a GenerationCases,
    /// For a model that sees: the image of the dialogues, and how many tokens it is.
    pub image: Option<(Image, usize)>,
    pub ceiling: f64,
}

impl Test<'_> {
    pub fn check(&mut self) -> Result<Finding, Halt> {
        let mut verdicts = vec![self.passage()?];
        if !self.tokenizer.has_chat_template() {
            verdicts.push(Ok("with no chat template, the app can only continue a text".to_owned()));
        } else {
            let prompts = self.prompts();
            let can_chat = prompts.is_ok();
            verdicts.extend([prompts, self.end_of_turn()?]);
            if can_chat {
                verdicts.extend(self.chats()?);
            }
        }
        let is_right = verdicts.iter().all(Result::is_ok);
        let shown = verdicts.into_iter().filter(|it| it.is_ok() == is_right).map(|(Ok(words) | Err(words))| words);
        Ok(Finding::judge(is_right, shown.filter(|words| !words.is_empty()).collect::<Vec<_>>().join("; ")))
    }

    /// Plain text, into tokens and back one token at a time.
    fn passage(&self) -> Result<Verdict, Halt> {
        let text = &self.cases.passage.text;
        let (found, expected) = (self.convention.tokenizer.encode(text, false)?, self.tokenizer.encode_plain(text)?);
        if found != expected {
            return Ok(Err(self.difference("the passage", &found, &expected)));
        }
        let shown: String = found.into_iter().map(self.convention.stream()).collect::<Result<_, _>>()?;
        Ok(match shown.trim() == self.tokenizer.decode(&expected)?.trim() {
            true => Ok(String::new()),
            false => Err(format!("decoded a token at a time, the passage reads {}", excerpt(&shown, 40))),
        })
    }

    fn prompts(&self) -> Verdict {
        // A bundle that stores none has the checkpoint's own template.
        let conversations = match &self.cases.chat {
            Some(chat) => chat.conversations.clone(),
            None => samples::conversations(self.tokenizer, self.image.is_some()).map_err(|error| error.to_string())?,
        };
        for conversation @ Conversation { turns, has_image, tokens, .. } in &conversations {
            let about = if *has_image { " about an image" } else { "" };
            let name = format!("a {}-turn chat{about}", turns.len().div_ceil(2));
            let mut convention = self.convention.clone();
            convention.template.image = self.tokenizer.image_marks().ok().filter(|_| *has_image);
            let found = convention.prompt(&samples::messages(conversation)).map_err(|it| format!("on {name}, {it}"))?;
            if found != *tokens {
                return Err(self.difference(&name, &found, tokens));
            }
        }
        Ok(format!("the checkpoint's tokens for {} chats", conversations.len()))
    }

    fn end_of_turn(&self) -> Result<Verdict, Halt> {
        let token = self.tokenizer.end_of_turn(self.decoder.stop_tokens());
        Ok(match token.map(self.convention.stream()).transpose()?.unwrap_or_default() {
            shown if shown.is_empty() => Ok(shown),
            shown => {
                Err(format!("replies end in a literal {shown:?}, which is not `eos_token` in tokenizer_config.json"))
            }
        })
    }

    fn chats(&mut self) -> Result<Vec<Verdict>, Halt> {
        let mut verdicts = Vec::new();
        match &self.cases.chat {
            Some(chat) if chat.dialogues.is_empty() => verdicts.push(Ok("no dialogue fits the context".to_owned())),
            Some(chat) => {
                for dialogue in &chat.dialogues {
                    verdicts.push(self.dialogue(dialogue).on(&dialogue.name)?);
                }
            }
            None => verdicts.push(self.long_text()?),
        }
        if self.convention.app == App::V0_10 {
            verdicts.push(self.full_context().on("a reply that fills the context")?);
        }
        Ok(verdicts)
    }

    fn dialogue(&mut self, Dialogue { name, has_image, turns }: &Dialogue) -> Result<Verdict, Halt> {
        let (vocabulary, ceiling) = (self.cases.vocabulary, self.ceiling * SHORT_ALLOWANCE);
        let (mut chat, mut scores, mut said) = (self.chat(*has_image)?, Scores::default(), String::new());
        for Turn { question, forced, answer, reply } in turns {
            let first = chat.ask(question)?;
            let prompt = forced.prompt()?;
            if chat.tokens != prompt {
                let found = chat.tokens;
                return Ok(Err(self.difference(name, &found, prompt)));
            }
            scores.read(question, forced, vocabulary, |tokens, position| match tokens {
                &[token] if position > 0 => chat.step(token, position),
                _ => Ok::<_, Failure>(first.clone()),
            })?;
            let (text, generation) =
                chat.reply(first.values, if answer.is_some() { REPLY_TOKENS } else { FEW_TOKENS }, |_| {})?;
            if let Some(answer) = answer {
                said = format!(", and {question:?} got {}", excerpt(&text, 60));
                if !holds(&text, answer) || !matches!(generation.ending, Ending::Stop(_)) {
                    return Ok(Err(format!("{name} were read{said}, which must hold {answer:?} and stop")));
                }
            }
            chat.close(reply)?;
        }
        let detail = format!("KL {} (ceiling {}) on {name}{said}", nats(scores.mean()), nats(ceiling));
        Ok(if scores.mean() <= ceiling { Ok(detail) } else { Err(detail) })
    }

    /// Without the reference's predictions, it need only be read.
    fn long_text(&mut self) -> Result<Verdict, Halt> {
        let image_tokens = self.image.as_ref().map(|image| image.1);
        let text = long_text(self.tokenizer, self.decoder.prefill_chunk, self.decoder.context(), image_tokens)?;
        let name = long_name(image_tokens);
        self.chat(image_tokens.is_some())?.ask(&text).on(name)?;
        Ok(Ok(format!("{name} is read, though the bundle stores no predictions for a chat")))
    }

    /// 0.9 stops short of the end by itself. 0.10 may not, and then reads the reply again with the end of its turn.
    fn full_context(&mut self) -> Result<Verdict, Halt> {
        const QUESTION: &str = "Go on.";
        let asked = [Role::User.says(QUESTION)];
        let length = self.convention.prompt(&asked)?.len() + FEW_TOKENS;
        let Some(start) = self.decoder.context().checked_sub(length) else {
            return Ok(Ok("the context has no room for a question and a reply".to_owned()));
        };
        let mut chat = self.chat(false)?;
        chat.skip_to(start);
        chat.ignores_stop = true;
        let logits = chat.ask(QUESTION)?.values;
        let (reply, _) = chat.reply(logits, 2 * FEW_TOKENS, |_| {})?;
        chat.close(&reply)?;
        Ok(Ok("a reply can fill the context".to_owned()))
    }

    fn chat(&mut self, has_image: bool) -> Result<Chat<'_>, Halt> {
        let mut chat = Chat::new(self.convention.clone(), self.decoder, None)?;
        if has_image {
            chat.show(&self.image.as_ref().ok_or_else(Halt::no_cases)?.0, self.tokenizer.image_marks()?)?;
        }
        Ok(chat)
    }

    fn difference(&self, name: &str, found: &[u32], expected: &[u32]) -> String {
        format!("on {name}, the app reads {}", self.tokenizer.difference(found, expected).unwrap_or_default())
    }
}
