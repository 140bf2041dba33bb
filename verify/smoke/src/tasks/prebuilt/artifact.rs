//! Gives a prebuilt file each kind of case.

use std::iter::repeat_n;

use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::{Array, Exchange, PrebuiltCase};
use modelcut_runtime::litert::{Engine, Style};
use modelcut_runtime::llama::FileTokenizer;
use modelcut_text::Role;

use super::file::method_of;
use crate::harness::arrays::{Found, Store, narrow};
use crate::prelude::*;
use crate::tasks::text_generation::decoder::Decoder;
use crate::tasks::text_generation::litert::replies::ask;

pub struct Artifact {
    pub contents: Contents,
    store: Store,
    tokenizer: TextCodec,
}

/// What turns text into tokens, as it would in an app.
enum TextCodec {
    Beside(Box<Tokenizer>),
    Inside(FileTokenizer),
    /// The runtime takes texts.
    Unseen,
    None,
}

pub enum Response {
    Outputs(Vec<Found>),
    Reply { text: String, tokens: Vec<u32>, ending: Ending },
}

impl Response {
    /// All of it as numbers, to compare with another.
    pub fn numbers(&self) -> Vec<f32> {
        match self {
            Self::Outputs(outputs) => outputs.iter().flat_map(|output| narrow(&output.array.values)).collect(),
            Self::Reply { tokens, .. } => tokens.iter().map(|&token| token as f32).collect(),
        }
    }
}

impl Artifact {
    pub fn new(subject: &Subject) -> Result<Self, Error> {
        let (contents, folder) = (Contents::read(&subject.file, subject.backend)?, &subject.folder);
        let tokenizer = match contents {
            _ if !subject.backend.format().gives_logits() => TextCodec::Unseen,
            Contents::Gguf(_) => TextCodec::Inside(FileTokenizer::open(&subject.file)?),
            _ if folder.join(TOKENIZER).exists() => TextCodec::Beside(Box::new(Tokenizer::open(folder)?)),
            _ => TextCodec::None,
        };
        Ok(Self { contents, store: Store::open(folder)?, tokenizer })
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
    pub fn answer(&self, session: &mut Session, case: &PrebuiltCase) -> Result<Output<Response>, Halt> {
        self.exchange(session, &case.exchange).on(&case.name)
    }

    fn exchange(&self, session: &mut Session, exchange: &Exchange) -> Result<Output<Response>, Halt> {
        let (method, inputs) = match exchange {
            Exchange::Call { method, inputs, .. } => {
                let signature =
                    method_of(&self.contents, method).ok_or(Halt(format!("the file has no method {method:?}")))?;
                (method.as_str(), self.store.arguments(signature, inputs).map_err(|cause| Halt(format!("it {cause}")))?)
            }
            Exchange::Embedding { text, .. } => {
                let tokens = self.encode(session, text, false)?;
                let mask = Tensor::row(repeat_n(1, tokens.len()));
                ("forward", vec![Tensor::row(tokens), mask])
            }
            Exchange::Reply { prompt, chat, max_tokens, .. } => return self.reply(session, prompt, *chat, *max_tokens),
        };
        let output = session.call(method, &inputs)?;
        let outputs = output.values.into_iter().map(Found::of).collect::<Result<_, _>>().map_err(Halt)?;
        Ok(Output { values: Response::Outputs(outputs), elapsed: output.elapsed })
    }

    fn reply(&self, session: &mut Session, prompt: &str, chat: bool, limit: usize) -> Result<Output<Response>, Halt> {
        if let TextCodec::Unseen = self.tokenizer {
            let mut engine = Engine::new(session)?;
            engine.converse(&[], if chat { Style::Brief } else { Style::Plain })?;
            let started = Instant::now();
            let (_, text, Generation { tokens, ending }) = ask(&mut engine, prompt, limit, &mut |_| {})?;
            return Ok(Output { values: Response::Reply { text, tokens, ending }, elapsed: started.elapsed() });
        }
        let prompt = self.encode(session, prompt, chat)?;
        let mut decoder = Decoder::new(&mut *session)?;
        let started = Instant::now();
        let Generation { tokens, ending } = decoder.generate(&prompt, limit, drop)?;
        let elapsed = started.elapsed();
        let text = match &self.tokenizer {
            TextCodec::Beside(tokenizer) => tokenizer.decode(&tokens)?,
            TextCodec::Inside(tokenizer) => tokenizer.decode(session, &tokens)?,
            TextCodec::Unseen | TextCodec::None => return Err(no_tokenizer()),
        };
        Ok(Output { values: Response::Reply { text, tokens, ending }, elapsed })
    }

    fn encode(&self, session: &mut Session, text: &str, chat: bool) -> Result<Vec<u32>, Halt> {
        let turn = [Role::User.says(text)];
        Ok(match (&self.tokenizer, chat) {
            (TextCodec::Beside(tokenizer), true) => tokenizer.encode_chat(&turn)?,
            // Its maker's outputs come from the tokenizer as it is, without a start token that only the template writes.
            (TextCodec::Beside(tokenizer), false) => {
                tokenizer.library().encode(text, true).map_err(|error| Halt(error.to_string()))?.get_ids().to_vec()
            }
            (TextCodec::Inside(tokenizer), true) => tokenizer.encode_chat(session, &turn)?,
            (TextCodec::Inside(tokenizer), false) => tokenizer.encode(session, text)?,
            (TextCodec::Unseen | TextCodec::None, _) => return Err(no_tokenizer()),
        })
    }
}

fn no_tokenizer() -> Halt {
    Halt(format!("there is no {TOKENIZER} beside the file"))
}
