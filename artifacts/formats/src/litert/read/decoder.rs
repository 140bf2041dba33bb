//! A file's decoder as LiteRT-LM sees it: by the names of its signatures, and of their inputs.

use super::graph::{Signature, Tensor};
use super::names;
use super::summary::Summary;
use crate::litert::container::model_type;

pub const LOGITS: &str = "logits";
/// How the names of the inputs start that the runtime carries from one call to the next.
const CACHES: [&str; 3] = ["kv_cache_", "k_cache_", "v_cache_"];

/// What the runtime fills an input with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Tokens,
    Embeddings,
    PerLayerEmbeddings,
    Positions,
    Mask,
    LocalMask,
    CacheBounds,
}

impl Input {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "tokens" | "token_ids" => Self::Tokens,
            "embeddings" => Self::Embeddings,
            "per_layer_embeddings" => Self::PerLayerEmbeddings,
            "input_pos" | "positions" => Self::Positions,
            "mask" | "attn_mask" => Self::Mask,
            "local_mask" | "attn_mask_local" | "local_attn_mask" => Self::LocalMask,
            "param_tensor" => Self::CacheBounds,
            _ => return None,
        })
    }

    /// Of two with such a name, the runtime takes the later.
    pub fn of(self, signature: &Signature) -> Option<&Tensor> {
        signature.inputs.iter().rfind(|input| Self::named(&input.name) == Some(self))
    }

    /// Its last size.
    pub fn length(self, signature: &Signature) -> Option<u64> {
        last_size(self.of(signature)?)
    }
}

pub struct Decoder<'a> {
    pub file: &'a Summary,
    pub decode: &'a Signature,
    pub prefills: Vec<&'a Signature>,
}

impl Summary {
    /// `None` without a decoder's section that has the signature `decode`.
    pub fn decoder(&self) -> Option<Decoder<'_>> {
        let signatures = &self.model(model_type::DECODER)?.graph.as_ref()?.signatures;
        let prefills = signatures.iter().filter(|it| it.name.starts_with("prefill")).collect();
        Some(Decoder { file: self, decode: signatures.iter().find(|it| it.name == "decode")?, prefills })
    }
}

impl Decoder<'_> {
    pub fn vocabulary(&self) -> Option<u64> {
        last_size(self.decode.outputs.iter().find(|output| output.name == LOGITS)?)
    }

    /// The tokens that each prefill signature takes, as the file states them, from the fewest.
    pub fn prefill_lengths(&self) -> Vec<u64> {
        let mut lengths = Vec::from_iter(self.prefills.iter().filter_map(|it| Input::Positions.length(it)));
        lengths.sort_unstable();
        lengths
    }

    /// A prime length of the cache, which the runtime replaces wherever it stands in the graph.
    pub fn placeholder(&self) -> Option<u64> {
        Input::Mask.length(self.decode).filter(|&length| is_placeholder(length))
    }

    /// The tokens that a chat can have, unless the app asks for fewer. `None` if only the app says.
    pub fn context(&self) -> Option<u64> {
        let stated = self.file.settings.as_ref().and_then(|it| it.max_tokens).map(u64::from);
        match (self.placeholder(), stated) {
            (Some(prime), Some(stated)) if stated < prime => Some(stated),
            (Some(prime @ 257..), _) => Some(prime & !255),
            (Some(prime), _) => Some(prime.next_power_of_two() / 2),
            (None, _) => Input::Mask.length(self.decode).into_iter().chain(stated).min(),
        }
    }

    pub fn is_state(&self, name: &str) -> bool {
        CACHES.iter().any(|start| name.starts_with(start))
            || self.file.executor.as_ref().is_some_and(|executor| executor.states.contains(name))
    }

    /// One copy of its cache, at the length that the runtime gives it.
    pub fn cache_bytes(&self) -> u64 {
        let (placeholder, context) = (self.placeholder(), self.context().unwrap_or(1));
        let size = |&dim: &i32| u64::try_from(dim).ok().filter(|&dim| Some(dim) != placeholder).unwrap_or(context);
        let bytes = |it: &Tensor| names::bytes(it.dtype, it.dims.iter().map(size).fold(1, u64::saturating_mul));
        self.decode.inputs.iter().filter(|it| self.is_state(&it.name)).map(bytes).fold(0, u64::saturating_add)
    }
}

fn last_size(tensor: &Tensor) -> Option<u64> {
    u64::try_from(*tensor.dims.last()?).ok()
}

/// Whether it is a prime above 10.
pub fn is_placeholder(length: u64) -> bool {
    length > 10 && (2..=length.isqrt()).all(|divisor| !length.is_multiple_of(divisor))
}
