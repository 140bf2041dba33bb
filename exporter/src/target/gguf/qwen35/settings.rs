//! What a Qwen3.5's configuration says of its blocks.

use serde_json::json;

use crate::error::Result;
use crate::import::hf::checkpoint::Checkpoint;
use crate::import::hf::{Language, layer_types};
use crate::quant::GROUP;
use crate::target::gguf::beyond_llama_cpp;
use crate::target::gguf::contents::Tiling;

pub struct Qwen<'a> {
    pub checkpoint: &'a Checkpoint,
    pub language: Language,
    /// For each block, whether it has the delta rule in place of attention.
    pub recurs: Vec<bool>,
    /// How the delta rule's heads of values share those of keys, and the size of each.
    pub tiling: Tiling,
    pub state_size: usize,
}

impl<'a> Qwen<'a> {
    pub fn read(checkpoint: &'a Checkpoint) -> Result<Self> {
        let outer = &checkpoint.config;
        Language::expect_generator(checkpoint)?;
        let config = checkpoint.decoder_config()?.with_defaults(json!({
            "head_dim": 256, "num_key_value_heads": 4, "linear_conv_kernel_dim": 4,
            "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        }));
        config.expect("hidden_act", "silu")?;
        config.expect("attention_bias", false)?;
        let period = config.size_or("full_attention_interval", 4)?;
        let recurs = layer_types(&config, "linear_attention", |block| (block + 1) % period != 0)?;

        let [keys, values, state_size, value_size] =
            ["linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"]
                .map(|key| config.size(key));
        let (keys, values, state_size) = (keys?, values?, state_size?);
        if value_size? != state_size || !state_size.is_multiple_of(GROUP) || !values.is_multiple_of(keys) {
            let what = "a delta rule whose heads differ in size, or are no multiple of 32, or share keys unevenly";
            return Err(beyond_llama_cpp(checkpoint, "config.json", what));
        }
        let tied = outer.or("tie_word_embeddings", config.or("tie_word_embeddings", false)?)?;
        Ok(Self {
            checkpoint,
            language: Language::new(checkpoint, config, tied),
            recurs,
            tiling: Tiling { groups: keys, members: values / keys },
            state_size,
        })
    }

    /// The rows of all queries and keys of the delta rule, and of all its values.
    pub fn mixed_rows(&self) -> (usize, usize) {
        (2 * self.tiling.groups * self.state_size, self.tiling.heads() * self.state_size)
    }
}
