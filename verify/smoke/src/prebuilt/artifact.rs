//! A loaded prebuilt file, which takes each kind of case.

use std::iter::repeat_n;
use std::time::{Duration, Instant};

use modelcut_io::Error;
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::{Array, Exchange, PrebuiltCase};
use modelcut_runtime::llama::FileTokenizer;
use modelcut_runtime::{Decoder, Ending, Generation, LanguageModel, Session, Tensor};
use modelcut_text::{Message, Role, Tokenizer};

use super::file::Contents;
use super::tensors::{Found, Store, narrow};
use crate::Subject;
use crate::steps::Halt;

pub struct Artifact {
    /// `None` once a decoder has failed with it.
    pub session: Option<Session>,
    pub contents: Contents,
    store: Store,
    words: Words,
}

/// What turns text into tokens, as it would in an app.
enum Words {
    Beside(Box<Tokenizer>),
    Inside(FileTokenizer),
    None,
}

pub enum Answer {
    Outputs(Vec<Found>),
    Reply { text: String, tokens: Vec<u32>, ending: Ending },
}

impl Answer {
    /// All of it as numbers, to compare with another.
    pub fn values(&self) -> Vec<f32> {
        match self {
            Self::Outputs(outputs) => outputs.iter().flat_map(|output| narrow(&output.array.values)).collect(),
            Self::Reply { tokens, .. } => tokens.iter().map(|&token| token as f32).collect(),
        }
    }
}

impl Artifact {
    pub fn new(session: Session, subject: &Subject) -> Result<Self, Error> {
        let (contents, folder) = (Contents::read(subject.file, subject.backend)?, subject.tokenizer);
        let words = match contents {
            Contents::Gguf(_) => Words::Inside(FileTokenizer::open(subject.file)?),
            _ if folder.join(TOKENIZER).exists() => Words::Beside(Box::new(Tokenizer::open(folder)?)),
            _ => Words::None,
        };
        Ok(Self { session: Some(session), contents, store: Store::open(folder)?, words })
    }

    /// The outputs that a case expects; none for a reply.
    pub fn expected(&self, case: &PrebuiltCase) -> Result<Vec<Array>, Halt> {
        match &case.exchange {
            Exchange::Call { outputs, .. } => {
                let array = |output| self.store.array(output).map_err(|cause| Halt(format!("{} {cause}", case.name)));
                outputs.iter().map(array).collect()
            }
            Exchange::Embedding { embedding, .. } => Ok(vec![embedding.clone()]),
            Exchange::Reply { .. } => Ok(Vec::new()),
        }
    }

    /// The elements or the bytes of a case's input.
    pub fn size(&self, case: &PrebuiltCase) -> usize {
        match &case.exchange {
            Exchange::Call { inputs, .. } => {
                inputs.iter().flat_map(|it| self.store.array(it)).map(|it| it.values.len()).sum()
            }
            Exchange::Embedding { text, .. } | Exchange::Reply { prompt: text, .. } => text.len(),
        }
    }

    /// Also gives the time that it took.
    pub fn answer(&mut self, case: &PrebuiltCase) -> Result<(Answer, Duration), Halt> {
        self.exchange(&case.exchange).map_err(|Halt(cause)| Halt::on(&case.name, cause))
    }

    fn exchange(&mut self, exchange: &Exchange) -> Result<(Answer, Duration), Halt> {
        let (method, inputs) = match exchange {
            Exchange::Call { method, inputs, .. } => {
                let signature =
                    self.contents.method(method).ok_or(Halt(format!("the file has no method {method:?}")))?;
                (method.as_str(), self.store.arguments(signature, inputs).map_err(|cause| Halt(format!("it {cause}")))?)
            }
            Exchange::Embedding { text, .. } => {
                let tokens = self.encode(text, false)?;
                let mask = Tensor::row(repeat_n(1, tokens.len()));
                ("forward", vec![Tensor::row(tokens), mask])
            }
            Exchange::Reply { prompt, chat, max_tokens, .. } => return self.reply(prompt, *chat, *max_tokens),
        };
        let output = self.session.as_mut().ok_or_else(ended)?.call(method, &inputs)?;
        let outputs = output.values.into_iter().map(Found::of).collect::<Result<_, _>>().map_err(Halt)?;
        Ok((Answer::Outputs(outputs), output.elapsed))
    }

    fn reply(&mut self, prompt: &str, chat: bool, limit: usize) -> Result<(Answer, Duration), Halt> {
        let prompt = self.encode(prompt, chat)?;
        let mut decoder = Decoder::new(self.session.take().ok_or_else(ended)?)?;
        let started = Instant::now();
        let Generation { tokens, ending } = decoder.generate(&prompt, limit, drop)?;
        let (elapsed, session) = (started.elapsed(), self.session.insert(decoder.session));
        let text = match &self.words {
            Words::Beside(tokenizer) => tokenizer.decode(&tokens)?,
            Words::Inside(tokenizer) => tokenizer.decode(session, &tokens)?,
            Words::None => return Err(no_tokenizer()),
        };
        Ok((Answer::Reply { text, tokens, ending }, elapsed))
    }

    fn encode(&mut self, text: &str, chat: bool) -> Result<Vec<u32>, Halt> {
        let (session, turn) =
            (self.session.as_mut().ok_or_else(ended)?, [Message { role: Role::User, content: text.to_owned() }]);
        Ok(match (&self.words, chat) {
            (Words::Beside(tokenizer), true) => tokenizer.encode_chat(&turn)?,
            // Its maker's outputs come from the tokenizer as it is, without a start token that only the template writes.
            (Words::Beside(tokenizer), false) => {
                tokenizer.library().encode(text, true).map_err(|error| Halt(error.to_string()))?.get_ids().to_vec()
            }
            (Words::Inside(tokenizer), true) => tokenizer.encode_chat(session, &turn)?,
            (Words::Inside(tokenizer), false) => tokenizer.encode(session, text)?,
            (Words::None, _) => return Err(no_tokenizer()),
        })
    }
}

fn ended() -> Halt {
    Halt("the runner has ended".to_owned())
}

fn no_tokenizer() -> Halt {
    Halt(format!("there is no {TOKENIZER} beside the file"))
}
