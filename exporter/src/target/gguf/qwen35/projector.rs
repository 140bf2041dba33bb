//! Qwen3.5's vision tower, which llama.cpp's `mtmd` library loads from a file of its own.

use modelcut_formats::gguf::Value;
use modelcut_manifests::Precision;

use crate::error::Result;
use crate::ir::{Model, VisionConfig};
use crate::target::gguf::layer::Layer;
use crate::target::gguf::{Contents, Order};

const PREFIX: &str = "model.visual";
const CHANNELS: usize = 3;
const EPSILON: f32 = 1e-6;
/// llama.cpp's name for each linear layer, and the checkpoint's.
const OF_BLOCK: [(&str, &str); 4] =
    [("attn_qkv", "attn.qkv"), ("attn_out", "attn.proj"), ("ffn_up", "mlp.linear_fc1"), ("ffn_down", "mlp.linear_fc2")];
const MERGER: [(&str, &str); 2] = [("mm.0", "merger.linear_fc1"), ("mm.2", "merger.linear_fc2")];
const NORMS: [(&str, &str); 2] = [("ln1", "norm1"), ("ln2", "norm2")];

/// `width` is the decoder's.
pub fn contents(model: &Model, tower: &VisionConfig, width: usize) -> Result<Contents> {
    let tensors = &model.source.tensors;
    let mut file = Contents::new("clip", "mmproj", Precision::Fp16);
    file.set("has_vision_encoder", true);
    file.set("projector_type", "qwen3vl_merger");
    file.set("use_gelu", true);
    file.set("vision.attention.layer_norm_epsilon", EPSILON);
    file.set_sizes([
        ("vision.image_size", tower.grid * tower.patch),
        ("vision.patch_size", tower.patch),
        ("vision.spatial_merge_size", tower.merged),
        ("vision.embedding_length", tower.width),
        ("vision.feed_forward_length", tower.inner),
        ("vision.block_count", tower.blocks),
        ("vision.attention.head_count", tower.heads),
        ("vision.projection_dim", width),
    ]);
    for (key, values) in ["vision.image_mean", "vision.image_std"].into_iter().zip(tower.normalization) {
        file.set(key, Value::F32s(values.to_vec()));
    }

    // llama.cpp convolves each frame by itself.
    let (area, own) = (tower.patch * tower.patch, tower.width);
    let shape = [own, CHANNELS, tower.frames, tower.patch, tower.patch];
    let filter = tensors.values(&format!("{PREFIX}.patch_embed.proj.weight"), &shape)?;
    for (frame, name) in ["v.patch_embd.weight", "v.patch_embd.weight.1"].into_iter().enumerate() {
        let planes = filter.chunks(area).skip(frame).step_by(tower.frames).flatten();
        file.floats(name, &[tower.patch, tower.patch, CHANNELS, own], planes.copied().collect());
    }
    file.vector("v.patch_embd.bias", tensors.vector(&format!("{PREFIX}.patch_embed.proj.bias"), own)?);
    let places = tower.grid * tower.grid;
    let table = tensors.values(&format!("{PREFIX}.pos_embed.weight"), &[places, own])?;
    file.floats("v.position_embd.weight", &[own, places], table);

    // Those of each block, and then those that come after the blocks.
    let names = |of_block: &'static [(&str, &str)], last: &'static [(&str, &str)]| {
        let block =
            move |n| of_block.iter().map(move |it| (format!("v.blk.{n}.{}", it.0), format!("blocks.{n}.{}", it.1)));
        (0..tower.blocks).flat_map(block).chain(last.iter().map(|it| (it.0.to_owned(), it.1.to_owned())))
    };
    for (name, source) in names(&OF_BLOCK, &MERGER) {
        let layer = Layer::named(model, &format!("{PREFIX}.{source}"))?;
        let bias = tensors.vector(&format!("{PREFIX}.{source}.bias"), layer.rows)?;
        file.layer(&name, Layer { bias, ..layer }, Order::Kept);
    }
    for (name, source) in names(&NORMS, &[("v.post_ln", "merger.norm")]) {
        for part in ["weight", "bias"] {
            file.vector(&format!("{name}.{part}"), tensors.vector(&format!("{PREFIX}.{source}.{part}"), own)?);
        }
    }
    tensors.check_all_taken(|name| name.starts_with(PREFIX))?;
    Ok(file)
}
