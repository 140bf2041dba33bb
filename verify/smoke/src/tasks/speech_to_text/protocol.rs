//! How Whisper is asked for a transcript: the tokens that open one, and those that it may not write.

use modelcut_formats::settings;
use modelcut_manifests::document::suggest;
use modelcut_reference::decode_greedily;

use crate::prelude::*;

/// What `generation_config.json` says.
#[derive(Clone, Debug, Deserialize)]
pub struct Protocol {
    decoder_start_token_id: u32,
    eos_token_id: Tokens,
    no_timestamps_token_id: Option<u32>,
    /// Positions after the first, each with its token or with none, where the model chooses.
    forced_decoder_ids: Option<Vec<(usize, Option<u32>)>>,
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
    is_multilingual: Option<bool>,
    /// A fine-tuned model may be fixed to one.
    language: Option<String>,
    #[serde(default)]
    lang_to_id: BTreeMap<String, u32>,
    #[serde(default)]
    task_to_id: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "`eos_token_id` is neither a token nor a list of them")]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transcript {
    pub prompt: Vec<u32>,
    /// The language's token, if the model knows several.
    pub language: Option<u32>,
    pub generation: Generation,
}

impl Protocol {
    /// `folder` is a checkpoint, or a model's folder in a bundle.
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let mut protocol = Self::deserialize(settings::generation(folder)?).map_err(|error| {
            let file = folder.join(settings::GENERATION);
            Error::new(file.display(), error, "restore the file from where the checkpoint came")
        })?;
        if protocol.is_multilingual == Some(false) {
            protocol.lang_to_id.clear();
        }
        Ok(protocol)
    }

    /// The token of a code such as `en`, or `None` for the English of a model that knows nothing else.
    pub fn language_token(&self, code: &str) -> Result<Option<u32>, String> {
        let wanted = bare(code.trim()).to_lowercase();
        match self.languages().find(|(code, _)| *code == wanted) {
            Some((_, token)) => Ok(Some(token)),
            None if self.lang_to_id.is_empty() && wanted == "en" => Ok(None),
            None if self.lang_to_id.is_empty() => Err("this model has no choice of languages".to_owned()),
            None => {
                Err(format!("unknown language {code:?}; {}", suggest(code, self.languages().map(|(code, _)| code))))
            }
        }
    }

    pub fn language_code(&self, token: u32) -> Option<&str> {
        self.languages().find(|language| language.1 == token).map(|(code, _)| code)
    }

    /// The tokens that open a transcript without timestamps.
    pub fn prompt(&self, language: Option<u32>) -> Vec<u32> {
        let mut prompt = vec![self.decoder_start_token_id];
        match language {
            Some(language) => prompt.extend([language].iter().chain(self.task_to_id.get("transcribe"))),
            None => prompt.extend((1..).map_while(|position| self.forced(position))),
        }
        prompt.extend(self.no_timestamps_token_id.filter(|token| prompt.last() != Some(token)));
        prompt
    }

    /// The most tokens that a prompt takes.
    pub fn longest_prompt(&self) -> usize {
        self.prompt(self.lang_to_id.values().next().copied()).len()
    }

    /// Decodes greedily. Without a `language` from the caller or the checkpoint, the model says which it hears.
    pub fn transcribe<M: SpeechModel>(
        &self,
        model: &mut M,
        samples: &[f32],
        language: Option<u32>,
        limit: usize,
    ) -> Result<Transcript, M::Error> {
        model.listen(samples)?;
        let language = match language.or(self.fixed_language()) {
            None if !self.lang_to_id.is_empty() => {
                let logits = model.logits(&[self.decoder_start_token_id], 0)?;
                let tokens: Vec<u32> = self.lang_to_id.values().copied().collect();
                let logit = |&token: &u32| logits.get(token as usize).copied().unwrap_or(f32::MIN);
                tokens.get(best_token(&tokens.iter().map(logit).collect::<Vec<_>>()) as usize).copied()
            }
            language => language,
        };
        let prompt = self.prompt(language);
        let (first, room) =
            (self.suppress(model.logits(&prompt, 0)?, true), (model.context() + 1).saturating_sub(prompt.len()));
        let stops = |token, _| match &self.eos_token_id {
            Tokens::One(end) => Ok(token == *end),
            Tokens::Several(ends) => Ok(ends.contains(&token)),
        };
        let step = |token, index| Ok(self.suppress(model.logits(&[token], prompt.len() + index)?, false));
        let generation = decode_greedily(first, limit, room, stops, step)?;
        Ok(Transcript { prompt, language, generation })
    }

    /// Rules out the suppressed tokens and the timestamps.
    fn suppress(&self, mut logits: Vec<f32>, is_first: bool) -> Vec<f32> {
        let at_first = self.begin_suppress_tokens.iter().filter(|_| is_first);
        // Timestamps end the vocabulary, after the token that switches them off.
        let timestamps = self.no_timestamps_token_id.map(|token| token..logits.len() as u32).unwrap_or_default();
        for token in self.suppress_tokens.iter().chain(at_first).flatten().copied().chain(timestamps) {
            logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        logits
    }

    fn languages(&self) -> impl Iterator<Item = (&str, u32)> {
        self.lang_to_id.iter().map(|(name, &token)| (bare(name), token))
    }

    fn fixed_language(&self) -> Option<u32> {
        let named = self.language.as_deref().and_then(|code| self.language_token(code).ok()?);
        named.or(self.forced(1).filter(|&token| self.language_code(token).is_some()))
    }

    fn forced(&self, position: usize) -> Option<u32> {
        self.forced_decoder_ids.iter().flatten().find(|forced| forced.0 == position)?.1
    }
}

/// `en` for `<|en|>`.
fn bare(name: &str) -> &str {
    name.trim_matches(['<', '|', '>'])
}
