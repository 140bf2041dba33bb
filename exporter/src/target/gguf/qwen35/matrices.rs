//! Where a Qwen3.5's matrices are, with their rows in llama.cpp's order.

use modelcut_manifests::export::{Interface, WeightRole};

use super::projector;
use super::settings::Qwen;
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::Checkpoint;
use crate::import::hf::{Generation, Language, Request};
use crate::ir::{Model, Weight, Weights};

/// Handles to the matrices, with no method that uses them.
pub fn model(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let (qwen, mut weights) = (Qwen::read(checkpoint)?, Weights::default());
    let Generation { context, prefill_chunk, vocabulary, start_token, stop_tokens } =
        Generation::read(checkpoint, &qwen.language.config, request)?;
    let mut b = Builder::new(&checkpoint.tensors, &mut weights);
    let words = qwen.language.word_table(&mut b, vocabulary)?;
    qwen.language.head(&mut b, words)?;
    (0..qwen.recurs.len()).try_for_each(|block| qwen.add_matrices(&mut weights, block))?;

    let interface = if Language::sees(checkpoint, request) {
        let width = qwen.language.config.size("hidden_size")?;
        let (image, image_tokens) = projector::add_matrices(checkpoint, &mut weights, width)?;
        Interface::VisionLanguage { image, image_tokens, width, context, prefill_chunk, vocabulary, stop_tokens }
    } else {
        Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens }
    };
    Ok(Model { interface, start_token, weights, methods: Vec::new() })
}

impl Qwen<'_> {
    fn add_matrices(&self, weights: &mut Weights, block: usize) -> Result<()> {
        let size = |key| self.language.config.size(key);
        let (width, inner, (shared, values)) = (size("hidden_size")?, size("intermediate_size")?, self.mixed_rows());
        // The rows of a matrix from `tiled` on are those of the values' heads, which are taken in llama.cpp's order.
        let mut add = |part: &str, [rows, columns]: [usize; 2], tiled: usize| -> Result<()> {
            let name = self.language.name(&format!("layers.{block}.{part}"));
            let tensor = self.checkpoint.tensors.take(&format!("{name}.weight"), &[rows, columns])?;
            let head = (rows - tiled) / self.tiling.heads();
            let runs = [(0, tiled)].into_iter().chain(self.tiling.order().map(|index| (tiled + index * head, head)));
            for (first, count) in runs.filter(|&(_, count)| count > 0) {
                weights.add(Weight::stored(&name, WeightRole::Layer, tensor.after(first * columns), [count, columns]));
            }
            Ok(())
        };
        let mut whole =
            vec![("mlp.gate_proj", [inner, width]), ("mlp.up_proj", [inner, width]), ("mlp.down_proj", [width, inner])];
        if self.recurs[block] {
            add("linear_attn.in_proj_qkv", [shared + values, width], shared)?;
            add("linear_attn.in_proj_z", [values, width], 0)?;
            add("linear_attn.in_proj_a", [self.tiling.heads(), width], 0)?;
            add("linear_attn.in_proj_b", [self.tiling.heads(), width], 0)?;
            whole.push(("linear_attn.out_proj", [width, values]));
        } else {
            let (queries, keys) =
                (size("num_attention_heads")? * size("head_dim")?, size("num_key_value_heads")? * size("head_dim")?);
            // Each head's query is followed by the gate of its output.
            whole.extend([("self_attn.q_proj", [2 * queries, width]), ("self_attn.o_proj", [width, queries])]);
            whole.extend([("self_attn.k_proj", [keys, width]), ("self_attn.v_proj", [keys, width])]);
        }
        whole.into_iter().try_for_each(|(part, shape)| add(part, shape, shape[0]))
    }
}
