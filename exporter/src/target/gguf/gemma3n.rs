//! Gemma 3n's text model. llama.cpp reads few of its settings, and takes the published models' for the rest.

use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, WeightRole};

use super::decoder::{self, Take};
use super::gemma::{self, KEYS, OWN_EMBEDDING, slides};
use super::layer::Layer;
use super::{Contents, Order, beyond_llama_cpp};
use crate::error::Result;
use crate::ir::{Block, DecoderConfig, Model, Storage, Streams, Weight};
use crate::quant::Plan;

const LAUREL: [(&str, Take, &str); 3] = [
    ("laurel_l", Take::Matrix, "laurel.linear_left"),
    ("laurel_r", Take::Matrix, "laurel.linear_right"),
    ("laurel_post_norm", Take::NormAfter, "laurel.linear_right"),
];

/// The cutoff of a sparsity of 0.95.
const CUTOFF: f32 = 1.644_853_6;

pub fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (mut file, config @ DecoderConfig { blocks, width, .. }) = gemma::begin("gemma3n", model, options)?;
    let streams = config.streams.as_ref().ok_or_else(|| beyond_llama_cpp(model, "a Gemma 3n without streams"))?;
    let own_width = gemma::add_own_embeddings(&mut file, model, config)?;
    if let Some(setting) = unusual_setting(config, streams, own_width) {
        return Err(beyond_llama_cpp(model, &format!("a Gemma 3n unless {setting}")));
    }
    gemma::set_linear_rope(&mut file, model, blocks)?;
    let &Streams { count, active, scales_output, .. } = streams;
    let reusing = blocks.iter().filter(|block| block.mixer.reuses()).count();
    file.set_sizes([
        ("altup.num_inputs", count),
        ("altup.active_idx", active),
        ("attention.shared_kv_layers", reusing),
    ]);
    file.layer("altup_proj", Layer::named(model, "altup_projections")?, Order::Stacked);
    file.layer("altup_unembd_proj", Layer::named(model, "altup_unembed_projections")?, Order::Stacked);

    for (block, Block { heads, mixer, .. }) in blocks.iter().enumerate() {
        // The graph's attention divides by the root of a head's size, and llama.cpp's does not.
        gemma::add_block(&mut file, model, block, (heads.size as f32).sqrt().recip())?;
        decoder::add_block(&mut file, model, block, &[OWN_EMBEDDING, LAUREL].concat())?;
        let name = |part: &str| format!("blk.{block}.{part}.weight");
        let keys = KEYS.iter().filter(|(_, take, _)| !mixer.reuses() || matches!(take, Take::Matrix));
        decoder::add_block(&mut file, model, block, &Vec::from_iter(keys.copied()))?;
        if mixer.reuses() {
            file.vector(&name("attn_k_norm"), vec![0.0; heads.size]);
        }

        let stored = |part: &str, shape: &[usize]| {
            model.source.tensors.values(&config.name(&format!("layers.{block}.altup.{part}")), shape)
        };
        for (ours, theirs, [rows, columns]) in [
            ("modality_router.weight", "altup_router", [count, *width]),
            ("prediction_coefs.weight", "altup_predict_coef", [count * count, count]),
            ("correction_coefs.weight", "altup_correct_coef", [count, count]),
        ] {
            file.floats(&name(theirs), &[columns, rows], stored(ours, &[rows, columns])?);
        }
        file.vector(&name("altup_router_norm"), stored("router_norm.weight", &[*width])?);
        let factors = if scales_output { stored("correct_output_scale", &[*width])? } else { vec![1.0; *width] };
        file.vector(&name("altup_correct_scale"), factors);
    }
    decoder::end(file, model, "output_norm")
}

/// What must hold for llama.cpp to compute this model, and does not.
fn unusual_setting(config: &DecoderConfig, streams: &Streams, own_width: usize) -> Option<&'static str> {
    let each = |holds: &dyn Fn(usize, &Block) -> bool| config.blocks.iter().enumerate().all(|(at, it)| holds(at, it));
    let is_cut = |at: usize| streams.cutoffs[at].map_or(at >= 10, |it| at < 10 && (it - CUTOFF).abs() < 1e-5);
    let settings = [
        (streams.count == 4, "`altup_num_inputs` is 4"),
        (streams.active == 0, "`altup_active_idx` is 0"),
        (streams.laurel_rank == 64, "`laurel_rank` is 64"),
        (own_width == 256, "`hidden_size_per_layer_input` is 256"),
        (config.logit_cap == Some(30.0), "`final_logit_softcapping` is 30"),
        (each(&|_, it| it.inner == config.blocks[0].inner), "`intermediate_size` is the same in every layer"),
        (each(&|at, it| slides(it) == (at % 5 != 4)), "`layer_types` has full attention in every fifth layer alone"),
        (each(&|at, it| it.mixer.reuses() == (at >= 20)), "`num_kv_shared_layers` counts the layers after the 20th"),
        (each(&|at, _| is_cut(at)), "`activation_sparsity_pattern` is 0.95 in the first 10 layers alone"),
    ];
    settings.into_iter().find(|(holds, _)| !holds).map(|(_, setting)| setting)
}

/// llama.cpp wants matrices for keys and values even in the blocks that never compute any. Other models gain none.
pub fn add_unused_keys(Model { decoder, weights, .. }: &mut Model, plan: &mut Plan) {
    let Some(config) = decoder.as_ref().filter(|it| it.streams.is_some()) else { return };
    for (block, Block { heads, .. }) in config.blocks.iter().enumerate().filter(|(_, it)| it.mixer.reuses()) {
        for part in ["k", "v"] {
            let name = config.name(&format!("layers.{block}.self_attn.{part}_proj"));
            let zeros = Weight::new(&name, WeightRole::Layer, Storage::Zeros, [heads.keys * heads.size, config.width]);
            // It gets its type with the others.
            plan.set(weights.add(zeros), Precision::Fp16);
        }
    }
}
