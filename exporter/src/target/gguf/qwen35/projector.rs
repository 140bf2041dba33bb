//! Qwen3.5's vision tower, which llama.cpp's `mtmd` library loads from a file of its own.

use modelcut_formats::gguf::Value;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ImageSize, WeightRole};
use serde_json::json;

use crate::error::Result;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Model, Weight, Weights};
use crate::target::gguf::contents::{Contents, Order};
use crate::target::gguf::layer::Layer;

const PREFIX: &str = "model.visual";
/// A square of this many patches a side becomes one token, and a still image is this many equal frames.
const MERGED: usize = 2;
const FRAMES: usize = 2;
const CHANNELS: usize = 3;
const EPSILON: f32 = 1e-6;

/// The most tokens along a side of the square image that a release tests. An app may pass an image of any shape.
const TOKENS_ACROSS: usize = 16;

struct Tower {
    config: Config,
    width: usize,
    blocks: usize,
    patch: usize,
    /// Patches along a side of the position table.
    grid: usize,
}

impl Tower {
    fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let config = checkpoint.config.section("vision_config")?.with_defaults(json!({
            "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
            "num_position_embeddings": 2304,
        }));
        config.expect("hidden_act", "gelu_pytorch_tanh")?;
        config.expect("deepstack_visual_indexes", json!([]))?;
        config.section("rope_parameters")?.expect("rope_theta", 10_000)?;
        for (key, implemented) in
            [("spatial_merge_size", MERGED), ("temporal_patch_size", FRAMES), ("in_channels", CHANNELS)]
        {
            config.expect(key, implemented)?;
        }
        let (width, blocks, patch) = (config.size("hidden_size")?, config.size("depth")?, config.size("patch_size")?);
        Ok(Self { width, blocks, patch, grid: config.size("num_position_embeddings")?.isqrt(), config })
    }

    /// llama.cpp's name for each linear layer, the checkpoint's, and its shape. The last gives the decoder's `width`.
    fn layers(&self, width: usize) -> Result<impl Iterator<Item = (String, String, [usize; 2])>> {
        let (own, inner, merged) = (self.width, self.config.size("intermediate_size")?, self.width * MERGED * MERGED);
        let block = move |index: usize| {
            [
                ("attn_qkv", "attn.qkv", [3 * own, own]),
                ("attn_out", "attn.proj", [own, own]),
                ("ffn_up", "mlp.linear_fc1", [inner, own]),
                ("ffn_down", "mlp.linear_fc2", [own, inner]),
            ]
            .map(|(name, source, shape)| {
                (format!("v.blk.{index}.{name}"), format!("{PREFIX}.blocks.{index}.{source}"), shape)
            })
        };
        let merger = [("mm.0", "linear_fc1", [merged, merged]), ("mm.2", "linear_fc2", [width, merged])]
            .map(|(name, source, shape)| (name.to_owned(), format!("{PREFIX}.merger.{source}"), shape));
        Ok((0..self.blocks).flat_map(block).chain(merger))
    }
}

/// Returns the size of the image that is tested, and its tokens.
pub fn add_matrices(checkpoint: &Checkpoint, weights: &mut Weights, width: usize) -> Result<(ImageSize, usize)> {
    let tower = Tower::read(checkpoint)?;
    for (_, name, shape) in tower.layers(width)? {
        let tensor = checkpoint.tensors.take(&format!("{name}.weight"), &shape)?;
        weights.add(Weight::stored(&name, WeightRole::Auxiliary, tensor, shape));
    }
    // Not the size of the position table, so that the test covers its resizing.
    let across = (tower.grid / 3).clamp(2, TOKENS_ACROSS);
    let side = across * MERGED * tower.patch;
    Ok((ImageSize { height: side, width: side }, across * across))
}

pub fn contents(checkpoint: &Checkpoint, model: &Model, width: usize) -> Result<Contents> {
    let (tower, tensors) = (Tower::read(checkpoint)?, &checkpoint.tensors);
    let mut file = Contents::new("clip", "mmproj", Precision::Fp16);
    file.set("has_vision_encoder", true);
    file.set("projector_type", "qwen3vl_merger");
    file.set("use_gelu", true);
    file.set("vision.attention.layer_norm_epsilon", EPSILON);
    file.set_sizes([
        ("vision.image_size", tower.grid * tower.patch),
        ("vision.patch_size", tower.patch),
        ("vision.spatial_merge_size", MERGED),
        ("vision.embedding_length", tower.width),
        ("vision.feed_forward_length", tower.config.size("intermediate_size")?),
        ("vision.block_count", tower.blocks),
        ("vision.attention.head_count", tower.config.size("num_heads")?),
        ("vision.projection_dim", width),
    ]);
    let preprocessor = checkpoint.preprocessor("image_processor")?;
    preprocessor.expect("do_rescale", true)?;
    preprocessor.expect("do_normalize", true)?;
    preprocessor.expect("rescale_factor", 1.0 / 255.0)?;
    for key in ["image_mean", "image_std"] {
        file.set(&format!("vision.{key}"), Value::F32s(preprocessor.required::<[f32; CHANNELS]>(key)?.to_vec()));
    }

    // llama.cpp convolves each frame by itself.
    let (area, own) = (tower.patch * tower.patch, tower.width);
    let filter = tensors
        .values(&format!("{PREFIX}.patch_embed.proj.weight"), &[own, CHANNELS, FRAMES, tower.patch, tower.patch])?;
    for (frame, name) in ["v.patch_embd.weight", "v.patch_embd.weight.1"].into_iter().enumerate() {
        let planes = filter.chunks(area).skip(frame).step_by(FRAMES).flatten();
        file.floats(name, &[tower.patch, tower.patch, CHANNELS, own], planes.copied().collect());
    }
    file.vector("v.patch_embd.bias", tensors.vector(&format!("{PREFIX}.patch_embed.proj.bias"), own)?);
    let places = tower.grid * tower.grid;
    let table = tensors.values(&format!("{PREFIX}.pos_embed.weight"), &[places, own])?;
    file.floats("v.position_embd.weight", &[own, places], table);

    for (name, source, [rows, _]) in tower.layers(width)? {
        let bias = tensors.vector(&format!("{source}.bias"), rows)?;
        file.layer(&name, Layer { bias, ..Layer::named(model, &source)? }, Order::Kept);
    }
    let of_block =
        |index: usize| [1, 2].map(|norm| (format!("v.blk.{index}.ln{norm}"), format!("blocks.{index}.norm{norm}")));
    for (name, source) in
        (0..tower.blocks).flat_map(of_block).chain([("v.post_ln".to_owned(), "merger.norm".to_owned())])
    {
        for part in ["weight", "bias"] {
            file.vector(&format!("{name}.{part}"), tensors.vector(&format!("{PREFIX}.{source}.{part}"), own)?);
        }
    }
    tensors.check_all_taken(|name| name.starts_with(PREFIX))?;
    Ok(file)
}
