//! What a GGUF needs of llama.cpp, and the flaws for which `gguf.cpp` and the model's loader refuse one in any build.

use std::collections::BTreeSet;

use modelcut_formats::gguf::{Entry, Header, Tensor, keys, name_pattern};
use modelcut_io::one_line;
use modelcut_manifests::audit::{Need, NeedKind};

/// Stands for the number of a layer or an expert in a tensor's name.
pub const ANY_NUMBER: &str = "#";
pub const NO_TENSORS: &str = "a model with no tensors";
/// A build that lacks these keys loads the file, and then lower-cases every text and strips its accents.
pub const BERT_SWITCHES: [&str; 2] = ["tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents"];
/// An older build loads Qwen3.5's projector too, and one was measured to give wrong logits after an image.
pub const QWEN35_IMAGES: &str = "ggml 1.0.0, for Qwen3.5's images";
const MAX_NAME_BYTES: usize = 63;
const MAX_DIMENSIONS: usize = 4;
const MAX_LAYERS: u64 = 512;
const MERGES: &str = "tokenizer.ggml.merges";
/// Under the architecture's name, and needed of every model.
const SIZES: [&str; 3] = ["context_length", "embedding_length", "block_count"];
/// The types that a key may have. One that starts with a dot comes after the architecture's name.
const KEY_TYPES: [(&[&str], &[&str]); 8] = [
    (&[".context_length", ".embedding_length", ".block_count", ".expert_count", ".pooling_type"], &["u32"]),
    (&[".rope.dimension_count", "general.alignment", keys::START_TOKEN, keys::END_TOKEN], &["u32"]),
    (&[".feed_forward_length", ".attention.head_count", ".attention.head_count_kv"], &["u32", "[u32]", "[i32]"]),
    (&[".rope.freq_base", ".attention.layer_norm_epsilon", ".attention.layer_norm_rms_epsilon"], &["f32"]),
    (&[keys::TOKENS, MERGES], &["[string]"]),
    (&["tokenizer.ggml.token_type"], &["[i32]"]),
    (&["tokenizer.ggml.scores"], &["[f32]", "[i32]"]),
    (&["split.count", "split.no"], &["u16"]),
];
/// The architectures whose layers are all alike, and all have [`LAYER`]'s tensors in one of their forms.
const PLAIN_DECODERS: [&str; 7] = ["llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "smollm3"];
const LAYER: [&[&str]; 8] = [
    &["attn_norm"],
    &["attn_q", "attn_qkv"],
    &["attn_k", "attn_qkv"],
    &["attn_v", "attn_qkv"],
    &["attn_output"],
    &["ffn_norm"],
    &["ffn_up", "ffn_up_exps", "ffn_gate_up_exps"],
    &["ffn_down", "ffn_down_exps"],
];

/// The place of a file among the parts of one model.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub index: u64,
    count: u64,
}

impl Split {
    pub fn of(header: &Header) -> Option<Self> {
        let count = header.integer("split.count").filter(|count| *count > 1)?;
        Some(Self { index: header.integer("split.no")?, count: count.min(u16::MAX.into()) })
    }

    /// llama.cpp finds the later parts by the name of the `first`. There are none if that is not named as one.
    pub fn later_parts(self, first: &str) -> Vec<String> {
        let ending = |number: u64| format!("-{number:05}-of-{:05}.gguf", self.count);
        let stem = first.strip_suffix(&ending(1));
        (2..=self.count).map_while(|number| Some(format!("{}{}", stem?, ending(number)))).collect()
    }
}

pub fn needs(header: &Header) -> BTreeSet<Need> {
    let need = |kind, name: &str| Need { kind, name: one_line(name) };
    let mut flaws = container_flaws(header);
    let mut needs =
        BTreeSet::from_iter(header.tensors.iter().map(|it| need(NeedKind::TensorType, &it.dtype.to_string())));
    let tensors = header.tensors.iter().map(|tensor| need(NeedKind::Tensor, &family(&tensor.name)));
    match header.architecture() {
        _ if Split::of(header).is_some_and(|split| split.index > 0) => needs.extend(tensors),
        None => flaws.push("a file that names no architecture".to_owned()),
        Some("clip") => {
            let types = header.metadata.iter().map(|(key, _)| key).filter(|key| key.ends_with(".projector_type"));
            let types: Vec<&str> = types.filter_map(|key| header.text(key)).collect();
            // The first projectors did not name their type.
            needs.extend(types.is_empty().then(|| need(NeedKind::Projector, "mlp")));
            flaws.extend(types.is_empty().then(|| "a projector that names no type".to_owned()));
            needs.extend(types.iter().map(|name| need(NeedKind::Projector, name)));
            // Qwen3-VL's has the same type, and these layers besides.
            let is_qwen35 =
                types.contains(&"qwen3vl_merger") && !header.tensors.iter().any(|it| it.name.contains("deepstack"));
            needs.extend(is_qwen35.then(|| need(NeedKind::Feature, QWEN35_IMAGES)));
        }
        // It takes its sizes, its tokenizer and its tensors' names from the model that it is applied to.
        Some(architecture) if header.text("general.type") == Some("adapter") => {
            needs.insert(need(NeedKind::Architecture, architecture));
        }
        Some(architecture) => {
            let tokenizer = header.text(keys::TOKENIZER);
            // Only a byte-level tokenizer has a pre-tokenizer. For any other, the key goes unread.
            let is_byte_level = matches!(tokenizer, Some("gpt2" | "hybriddna" | "whitespace"));
            let pre_tokenizer = header.text(keys::PRE_TOKENIZER).filter(|name| is_byte_level && !name.is_empty());
            let scaling = header.text(&format!("{architecture}.rope.scaling.type"));
            let scaling = scaling.filter(|name| !["none", "linear", "yarn", "longrope"].contains(name));
            needs.insert(need(NeedKind::Architecture, architecture));
            needs.extend(tokenizer.map(|name| need(NeedKind::Tokenizer, name)));
            needs.extend(pre_tokenizer.map(|name| need(NeedKind::PreTokenizer, name)));
            needs.extend(scaling.map(|name| need(NeedKind::Feature, &format!("RoPE scaling of type {name}"))));
            let kept = BERT_SWITCHES.iter().filter(|key| header.entry(key) == Some(&Entry::Bool(false)));
            needs.extend(kept.filter(|_| tokenizer == Some("bert")).map(|key| need(NeedKind::Feature, key)));
            needs.extend(tensors);
            flaws.extend(key_flaws(header, architecture));
            flaws.extend(Split::of(header).is_none().then(|| tensor_flaw(header, architecture)).flatten());
        }
    }
    needs.extend(flaws.iter().map(|flaw| need(NeedKind::Flaw, flaw)));
    needs
}

/// `blk.#.attn_q` for `blk.3.attn_q.weight`.
fn family(name: &str) -> String {
    let stem = [".weight", ".bias", ".scale", ".input_scale"].iter().find_map(|ending| name.strip_suffix(ending));
    name_pattern(stem.unwrap_or(name), ANY_NUMBER)
}

fn container_flaws(header: &Header) -> Vec<String> {
    let alignment = header.integer("general.alignment").unwrap_or(32);
    let end = |tensor: &Tensor| tensor.offset.checked_add(tensor.bytes()?.checked_next_multiple_of(alignment)?);
    let has_gap = header.tensors.first().is_some_and(|first| first.offset != 0)
        || header.tensors.array_windows().any(|[one, next]| end(one).is_some_and(|end| end != next.offset));
    let keys = || header.metadata.iter().map(|(key, _)| key);
    let flaws = [
        (header.version == 1, "GGUF version 1"),
        (header.is_big_endian, "a big-endian file"),
        (!alignment.is_power_of_two(), "an alignment that is no power of two"),
        (keys().any(|key| key.is_empty()), "an empty key"),
        (header.types.iter().any(|dtype| dtype == "[array]"), "an array of arrays"),
        (header.tensors.iter().any(|it| it.name.len() > MAX_NAME_BYTES), "a tensor's name of more than 63 bytes"),
        (header.tensors.iter().any(|it| it.dims.len() > MAX_DIMENSIONS), "a tensor of more than 4 dimensions"),
        (has_gap, "tensors that do not lie one after another"),
    ];
    flaws.into_iter().filter(|(is_there, _)| *is_there).map(|(_, flaw)| flaw.to_owned()).collect()
}

fn key_flaws(header: &Header, architecture: &str) -> Vec<String> {
    let mut required: Vec<String> = SIZES.iter().map(|key| format!("{architecture}.{key}")).collect();
    let is_plain = PLAIN_DECODERS.contains(&architecture);
    required.extend(is_plain.then(|| format!("{architecture}.attention.layer_norm_rms_epsilon")));
    let of_tokenizer: &[&str] = match header.text(keys::TOKENIZER) {
        None => &[keys::TOKENIZER],
        Some("no_vocab" | "none") => &[],
        Some("gpt2" | "gemma4") if header.text(keys::PRE_TOKENIZER) != Some("kimi-k2") => &[keys::TOKENS, MERGES],
        Some(_) => &[keys::TOKENS],
    };
    required.extend(of_tokenizer.iter().map(|key| (*key).to_owned()));
    let absent = required.iter().filter(|key| header.entry(key).is_none());
    let mut flaws: Vec<String> = absent.map(|key| format!("a file without {key}")).collect();

    for ((key, _), dtype) in header.metadata.iter().zip(&header.types) {
        let short = key.strip_prefix(architecture).filter(|rest| rest.starts_with('.')).unwrap_or(key);
        if KEY_TYPES.iter().any(|(keys, types)| keys.contains(&short) && !types.contains(&dtype.as_str())) {
            flaws.push(format!("{key} as {dtype}"));
        }
    }
    for key in ["tokenizer.ggml.token_type", "tokenizer.ggml.scores"] {
        let is_short = header.integer(key).is_some_and(|length| Some(length) < header.integer(keys::TOKENS));
        flaws.extend(is_short.then(|| format!("fewer entries in {key} than tokens")));
    }
    let layers = header.size("block_count").filter(|layers| *layers > MAX_LAYERS);
    flaws.extend(layers.map(|layers| format!("{layers} layers")));
    flaws
}

/// The first way in which the tensors are not those that the sizes call for.
fn tensor_flaw(header: &Header, architecture: &str) -> Option<String> {
    let (width, layers) = (header.size("embedding_length")?, header.size("block_count")?.min(MAX_LAYERS));
    let layer_of = |tensor: &Tensor| tensor.name.strip_prefix("blk.")?.split('.').next()?.parse::<u64>().ok();
    if header.tensors.is_empty() {
        return Some(NO_TENSORS.to_owned());
    }
    if let Some(extra) = header.tensors.iter().find(|tensor| layer_of(tensor).is_some_and(|layer| layer >= layers)) {
        return Some(format!("{} in a model of {layers} layers", extra.name));
    }
    if !PLAIN_DECODERS.contains(&architecture) {
        // Layers that only draft tokens are optional, and those of a Deci model may be empty.
        let held = BTreeSet::from_iter(header.tensors.iter().filter_map(layer_of));
        let mut needed = 0..layers.saturating_sub(header.size("nextn_predict_layers").unwrap_or(0));
        let absent = needed.find(|layer| !held.contains(layer) && !held.is_empty() && architecture != "deci")?;
        return Some(format!("a model without layer {absent}"));
    }
    let names: BTreeSet<&str> = header.tensors.iter().map(|tensor| tensor.name.as_str()).collect();
    let in_layer = |layer| LAYER.map(|forms| Vec::from_iter(forms.iter().map(|it| format!("blk.{layer}.{it}.weight"))));
    let outer = ["token_embd.weight", "output_norm.weight"].map(|name| vec![name.to_owned()]);
    let mut required = outer.into_iter().chain((0..layers).flat_map(in_layer));
    if let Some(forms) = required.find(|forms| !forms.iter().any(|name| names.contains(name.as_str()))) {
        return Some(format!("a model without {}", forms[0]));
    }
    let tokens = header.integer(keys::TOKENS)?;
    let table = header.tensors.iter().find(|it| it.is_vocabulary() && it.dims != [width, tokens])?;
    Some(format!("{} of shape {:?}, with {tokens} tokens of width {width}", table.name, table.dims))
}
