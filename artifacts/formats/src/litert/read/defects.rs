//! What is wrong with a file under every LiteRT-LM. Some of it the runtime refuses, and some it runs without a word.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::decoder::{Decoder, Input};
use super::graph::{Signature, Tensor, ZeroPoints};
use super::settings::Token;
use super::summary::Summary;
use crate::litert::container::{SECTION_ALIGNMENT, data_type, model_type};

/// So many say enough of one file.
const MAX_DEFECTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Defect {
    pub effect: Effect,
    /// As in "the file has …".
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// At load, or at the first prompt.
    Refused,
    /// It runs, and its answers are wrong.
    Wrong,
    /// It runs on Linux, and breaks a rule of the format that another system may rely on.
    Unportable,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "refused",
            Self::Wrong => "silently wrong",
            Self::Unportable => "not portable",
        })
    }
}

#[derive(Default)]
struct Defects(BTreeSet<Defect>);

impl Defects {
    fn add(&mut self, effect: Effect, what: String) {
        if self.0.len() < MAX_DEFECTS {
            self.0.insert(Defect { effect, what });
        }
    }

    fn require(&mut self, holds: bool, otherwise: &str) {
        if !holds {
            self.add(Effect::Refused, otherwise.to_owned());
        }
    }
}

impl Summary {
    /// Whether it is for one of the runtime's other engines, whose rules are not known here: an NPU's, the one with
    /// graphs of its own, or those that embed, speak or listen.
    pub fn is_for_another_engine(&self) -> bool {
        let has_other_metadata = self.sections.iter().any(|it| matches!(it.data_type, 8 | 10..));
        has_other_metadata && self.settings.is_none()
            || ["tf_lite_aux", "tf_lite_artisan_text_decoder"].iter().any(|name| self.model(name).is_some())
    }

    /// Of a whole `.litertlm` file, the worst first.
    pub fn defects(&self) -> Vec<Defect> {
        let mut found = Defects::default();
        found.require(self.header_bytes <= SECTION_ALIGNMENT, "a header of more than 16 KiB");
        found.require(
            self.weights().all(|it| it.zero_points != ZeroPoints::Short),
            "a matrix with fewer zero points than scales",
        );
        if !self.is_for_another_engine() {
            let has_tokenizer = self.section(data_type::TOKENIZER).or(self.section(data_type::SENTENCEPIECE)).is_some();
            found.require(has_tokenizer, "no tokenizer");
            found.require(self.settings.is_some(), "no LLM metadata");
            found.require(self.settings.as_ref().is_none_or(|it| !it.stop_tokens.is_empty()), "no stop token");
            found.require(
                self.executor.as_ref().is_none_or(|it| !it.states.is_empty()),
                "executor metadata without a state",
            );
            match self.decoder() {
                Some(decoder) => decoder.check(&mut found),
                None => found.require(false, "no decoder with the signature `decode`"),
            }
        }
        for section in self.sections.iter().filter(|it| !it.offset.is_multiple_of(SECTION_ALIGNMENT)) {
            let what = format!("its {} at byte {}, no multiple of {SECTION_ALIGNMENT}", section.name(), section.offset);
            found.add(Effect::Unportable, what);
        }
        found.0.into_iter().collect()
    }
}

impl Decoder<'_> {
    fn check(&self, found: &mut Defects) {
        let takes = |input: Input| input.of(self.decode).is_some();
        found.require(!self.prefills.is_empty(), "no signature that starts with `prefill`");
        found.require(takes(Input::Tokens) || takes(Input::Embeddings), "no input `tokens` or `embeddings`");
        found.require(takes(Input::Positions), "no input `input_pos`");
        found.require(self.vocabulary().is_some(), "no output `logits`");
        found.require(self.decode.inputs.iter().any(|it| self.is_state(&it.name)), "no input `kv_cache_k_0`");
        let embedders =
            [(Input::Embeddings, model_type::EMBEDDER), (Input::PerLayerEmbeddings, model_type::PER_LAYER_EMBEDDER)];
        for (input, section) in embedders {
            let is_served = !takes(input) || self.file.model(section).is_some();
            found.require(is_served, &format!("a decoder that takes embeddings, and no section {section}"));
        }
        let is_fillable = |mask: &Tensor| ["bool", "fp32", "fp16"].contains(&mask.dtype);
        found.require(Input::Mask.of(self.decode).is_none_or(is_fillable), "a mask of neither bool, fp32 nor fp16");
        self.check_inputs(found);
        self.check_tokens(found);
        if takes(Input::LocalMask) {
            self.check_local_mask(found);
        }
    }

    /// The runtime finds the names in `decode`, and uses those for every signature.
    fn check_inputs(&self, found: &mut Defects) {
        use Input::*;
        let local_mask = Mask.of(self.decode).map(|_| LocalMask);
        let inputs =
            [Tokens, Embeddings, PerLayerEmbeddings, Positions, Mask, CacheBounds].into_iter().chain(local_mask);
        let filled = Vec::from_iter(inputs.filter_map(|it| Some(&it.of(self.decode)?.name)));
        // An adapter's matrices stay zero until the app loads one.
        let is_adapter = |name: &str| name.starts_with("lora_") || name.contains("_w_prime_");
        for signature in self.prefills.iter().chain([&self.decode]) {
            for Tensor { name, .. } in &signature.inputs {
                if !(filled.contains(&name) || self.is_state(name) || is_adapter(name)) {
                    found.add(Effect::Wrong, format!("an input `{name}`, which the runtime never fills"));
                }
            }
        }
        let has_positions = self.prefills.iter().all(|prefill| Positions.of(prefill).is_some());
        found.require(has_positions, "a prefill signature without `input_pos`");
    }

    fn check_tokens(&self, found: &mut Defects) {
        let Some((settings, vocabulary)) = self.file.settings.as_ref().zip(self.vocabulary()) else { return };
        let is_known = |&id: &i32| u64::try_from(id).is_ok_and(|id| id < vocabulary);
        let is_beyond = |token: &Token| matches!(token, Token::Ids(ids) if !ids.iter().all(is_known));
        if let Some(token) = settings.stop_tokens.first().filter(|_| settings.stop_tokens.iter().all(is_beyond)) {
            found.add(
                Effect::Wrong,
                format!("a stop token {token}, which a decoder of {vocabulary} tokens never gives"),
            );
        }
    }

    fn check_local_mask(&self, found: &mut Defects) {
        let Some(window) = self.file.executor.as_ref().and_then(|executor| executor.window) else {
            let what = "a local mask and no window in its executor metadata, so that the mask hides no old token";
            return found.add(Effect::Wrong, what.to_owned());
        };
        // Where a window fits beside the chunk, the runtime takes the mask for a ring buffer followed by that chunk.
        let cache = Input::LocalMask.length(self.decode);
        let is_misread = |prefill: &&Signature| {
            let (columns, chunk) = (Input::LocalMask.length(prefill), Input::Positions.length(prefill).unwrap_or(0));
            chunk > 1 && columns == cache && columns >= Some(chunk.saturating_add(window.into()))
        };
        if self.prefills.iter().any(is_misread) {
            let what = "a local mask over an ordinary cache, which the runtime fills for a ring buffer";
            found.add(Effect::Wrong, what.to_owned());
        }
    }
}
