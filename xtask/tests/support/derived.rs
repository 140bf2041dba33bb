//! Turns a tiny checkpoint into a quantized one, or gives it an adapter or other settings.
//!
//! Nothing here packs a weight. Any bits are valid levels, so they are random, and the format's own library says what they mean.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::write_json;

/// What the levels of NF4 stand for.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// A safetensors file in the making.
struct File {
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    random: ChaCha8Rng,
    /// What the next tensors' names begin with.
    layer: String,
}

impl File {
    fn new() -> Self {
        Self { tensors: BTreeMap::new(), random: ChaCha8Rng::seed_from_u64(7), layer: String::new() }
    }

    fn of_model(folder: &Path) -> Self {
        let bytes = fs::read(folder.join("model.safetensors")).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
        let tensors = tensors.map(|(name, it)| (name, (it.dtype(), it.shape().to_vec(), it.data().to_vec())));
        Self { tensors: tensors.collect(), ..Self::new() }
    }

    /// The name and shape of each matrix whose name holds one of the `marks`.
    fn matrices(&self, marks: &[&str]) -> Vec<(String, [usize; 2])> {
        let marked = self.tensors.iter().filter(|(name, _)| marks.iter().any(|mark| name.contains(mark)));
        marked
            .filter_map(|(name, it)| Some((name.strip_suffix(".weight")?.into(), it.1[..].try_into().ok()?)))
            .collect()
    }

    fn put(&mut self, part: &str, dtype: Dtype, shape: &[usize], bytes: impl IntoIterator<Item = u8>) {
        self.tensors.insert(format!("{}.{part}", self.layer), (dtype, shape.to_vec(), bytes.into_iter().collect()));
    }

    /// None is a NaN or an infinity in an 8-bit float.
    fn bits(&mut self, part: &str, dtype: Dtype, shape: &[usize]) {
        let most = if dtype == Dtype::F8_E4M3 { 0x7e } else { 0x7f };
        let count = shape.iter().product::<usize>() * dtype.bitsize() / 8;
        let bytes = Vec::from_iter(
            (0..count).map(|_| self.random.random_range(0..=most) + 128 * self.random.random_range(0..2)),
        );
        self.put(part, dtype, shape, bytes);
    }

    fn floats(&mut self, part: &str, shape: &[usize], [low, high]: [f32; 2]) {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| self.random.random_range(low..=high)));
        self.put(part, Dtype::F32, shape, values.into_iter().flat_map(f32::to_le_bytes));
    }

    /// For levels that go up to `reach`.
    fn scales(&mut self, part: &str, shape: &[usize], reach: f32) {
        self.floats(part, shape, [0.1 / reach, 0.25 / reach]);
    }

    /// Puts the columns in their groups out of order.
    fn order(&mut self, part: &str, columns: usize) {
        self.put(
            part,
            Dtype::I32,
            &[columns],
            (0..columns as i32).flat_map(|it| (it * 7 % columns as i32 / 32).to_le_bytes()),
        );
    }

    fn write(&self, path: &Path) {
        let views = self.tensors.iter().map(|(name, it)| (name, TensorView::new(it.0, it.1.clone(), &it.2).unwrap()));
        safetensors::serialize_to_file(views, Some([("format".into(), "pt".into())].into()), path).unwrap();
    }
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Value)) {
    let mut contents = fs::read(file).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    change(&mut contents);
    write_json(file, &contents);
}

/// Gives the tokenizer BERT's way with two texts.
pub fn read_pairs(folder: &Path) {
    let part = |kind: &str, id: &str, type_id: u32| json!({ kind: { "id": id, "type_id": type_id } });
    let ends = [0, 1].map(|type_id| part("SpecialToken", "</s>", type_id));
    let pair =
        json!([part("SpecialToken", "<s>", 0), part("Sequence", "A", 0), ends[0], part("Sequence", "B", 1), ends[1]]);
    edit(&folder.join("tokenizer.json"), |tokenizer| tokenizer["post_processor"]["pair"] = pair);
}

/// As Qwen3-Embedding's: nothing opens a text, and the token that pads also closes it.
pub fn close_with_padding(folder: &Path) {
    let single =
        json!([{ "Sequence": { "id": "A", "type_id": 0 } }, { "SpecialToken": { "id": "</s>", "type_id": 0 } }]);
    edit(&folder.join("tokenizer.json"), |tokenizer| tokenizer["post_processor"]["single"] = single);
    edit(&folder.join("tokenizer_config.json"), |config| config["pad_token"] = "</s>".into());
}

pub fn prompt_and_truncate(folder: &Path) {
    let settings = json!({ "prompts": { "query": "q: " }, "default_prompt_name": "query", "truncate_dim": 24 });
    write_json(&folder.join("config_sentence_transformers.json"), &settings);
}

/// Has `layer` write the tensors that take the place of each matrix with one of the `marks`.
fn quantize(folder: &Path, marks: &[&str], settings: Value, layer: impl Fn(&mut File, usize, usize)) {
    let mut file = File::of_model(folder);
    for (name, [rows, columns]) in file.matrices(marks) {
        file.tensors.remove(&format!("{name}.weight"));
        file.layer = name;
        layer(&mut file, rows, columns);
    }
    file.write(&folder.join("model.safetensors"));
    let key = if settings.get("quant_method").is_some() { "quantization_config" } else { "quantization" };
    edit(&folder.join("config.json"), |config| config[key] = settings);
}

/// With `is_symmetric`, every zero is in the middle of four bits and the columns are in order, as after QAT.
pub fn gptq(folder: &Path, bits: usize, is_symmetric: bool) {
    let settings = json!({ "quant_method": "gptq", "bits": bits, "group_size": 32, "desc_act": !is_symmetric });
    quantize(folder, &["_proj"], settings, |file, rows, columns| {
        file.bits("qweight", Dtype::I32, &[columns * bits / 32, rows]);
        file.scales("scales", &[columns / 32, rows], (1 << (bits - 1)) as f32);
        let (shape, count) = ([columns / 32, rows * bits / 32], columns / 32 * rows * bits / 8);
        if is_symmetric {
            file.put("qzeros", Dtype::I32, &shape, vec![0x77; count]);
            return file.floats("bias", &[rows], [0.0; 2]);
        }
        // No three bits in a row are set, so no zero is the highest level, of which its kernels are in two minds.
        let zeros = Vec::from_iter((0..count).map(|_| file.random.random::<u8>() & 0x5b));
        file.put("qzeros", Dtype::I32, &shape, zeros);
        file.order("g_idx", columns);
    });
}

pub fn awq(folder: &Path) {
    let settings = json!({ "quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": true });
    quantize(folder, &["_proj"], settings, |file, rows, columns| {
        file.bits("qweight", Dtype::I32, &[columns, rows / 8]);
        file.bits("qzeros", Dtype::I32, &[columns / 32, rows / 8]);
        file.scales("scales", &[columns / 32, rows], 8.0);
    });
}

fn compressed(format: &str, weights: Value) -> Value {
    json!({
        "quant_method": "compressed-tensors", "format": format, "quantization_status": "compressed", "ignore": ["lm_head"],
        "config_groups": { "group_0": { "targets": ["Linear"], "format": format, "weights": weights } },
    })
}

pub fn compressed_int4(folder: &Path) {
    let weights = json!({ "num_bits": 4, "type": "int", "symmetric": false, "strategy": "group", "group_size": 32 });
    quantize(folder, &["_proj"], compressed("pack-quantized", weights), |file, rows, columns| {
        file.bits("weight_packed", Dtype::I32, &[rows, columns / 8]);
        file.bits("weight_zero_point", Dtype::I32, &[rows / 8, columns / 32]);
        file.scales("weight_scale", &[rows, columns / 32], 8.0);
        file.put(
            "weight_shape",
            Dtype::I64,
            &[2],
            [rows as i64, columns as i64].into_iter().flat_map(i64::to_le_bytes),
        );
    });
}

/// With a scale for each row: `I8` or `F8_E4M3`.
pub fn compressed_bytes(folder: &Path, dtype: Dtype) {
    let (kind, reach) = if dtype == Dtype::I8 { ("int", 128.0) } else { ("float", 200.0) };
    let weights = json!({ "num_bits": 8, "type": kind, "symmetric": true, "strategy": "channel" });
    quantize(folder, &["_proj"], compressed(&format!("{kind}-quantized"), weights), |file, rows, columns| {
        file.bits("weight", dtype, &[rows, columns]);
        file.scales("weight_scale", &[rows, 1], reach);
    });
}

pub fn fine_grained_fp8(folder: &Path) {
    let settings = json!({ "quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 32] });
    quantize(folder, &["_proj"], settings, |file, rows, columns| {
        file.bits("weight", Dtype::F8_E4M3, &[rows, columns]);
        file.scales("weight_scale_inv", &[rows / 16, columns / 32], 200.0);
    });
}

/// With the scales rounded too, as QLoRA has it. Rows of 96 end within a block.
pub fn nf4(folder: &Path) {
    let settings = json!({ "quant_method": "bitsandbytes", "load_in_4bit": true, "bnb_4bit_quant_type": "nf4" });
    quantize(folder, &["_proj"], settings, |file, rows, columns| {
        let state = json!({
            "quant_type": "nf4", "blocksize": 64, "dtype": "float32", "shape": [rows, columns],
            "nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.2,
        });
        let (state, blocks) = (state.to_string(), rows * columns / 64);
        file.put("weight.quant_state.bitsandbytes__nf4", Dtype::U8, &[state.len()], state.bytes());
        file.put("weight.quant_map", Dtype::F32, &[16], NF4.into_iter().flat_map(f32::to_le_bytes));
        file.bits("weight", Dtype::U8, &[rows * columns / 2, 1]);
        file.bits("weight.absmax", Dtype::U8, &[blocks]);
        file.floats("weight.nested_quant_map", &[256], [-1.0, 1.0]);
        file.scales("weight.nested_absmax", &[blocks.div_ceil(256)], 2.0);
    });
}

pub fn llm_int8(folder: &Path) {
    quantize(
        folder,
        &["_proj"],
        json!({ "quant_method": "bitsandbytes", "load_in_8bit": true }),
        |file, rows, columns| {
            file.bits("weight", Dtype::I8, &[rows, columns]);
            file.scales("SCB", &[rows], 1.0);
            file.put("weight_format", Dtype::U8, &[], [0]);
        },
    );
}

/// The word table has six bits, which go on from one word to the next.
pub fn mlx(folder: &Path) {
    let settings = json!({ "group_size": 32, "bits": 4, "model.embed_tokens": { "group_size": 64, "bits": 6 } });
    quantize(folder, &["_proj", "embed_tokens"], settings, |file, rows, columns| {
        let (group, bits) = if file.layer.ends_with("_proj") { (32, 4) } else { (64, 6) };
        file.bits("weight", Dtype::U32, &[rows, columns * bits / 32]);
        file.scales("scales", &[rows, columns / group], (1 << (bits - 1)) as f32);
        file.floats("biases", &[rows, columns / group], [-0.2, -0.15]);
    });
}

pub fn torchao(folder: &Path) {
    quantize(folder, &["_proj"], json!({ "quant_method": "torchao" }), |file, rows, columns| {
        file.bits("_weight_qdata", Dtype::I8, &[rows, columns]);
        file.bits("_weight_zero_point", Dtype::I8, &[rows, columns / 32]);
        file.scales("_weight_scale", &[rows, columns / 32], 200.0);
    });
}

/// Writes an adapter with these settings beside the model. It has tensors for its `target_modules` and `modules_to_save`,
/// and a `rank_pattern` gives a rank of 2. A decoder's layers are of the tiny size, since they may be packed by now.
pub fn adapt(folder: &Path, mut settings: Value) {
    let list = |key: &str| serde_json::from_value::<Vec<String>>(settings[key].clone()).unwrap_or_default();
    let (base, mut file) = (File::of_model(folder), File::new());
    for mark in list("target_modules") {
        let mut layers = base.matrices(&[&mark]);
        layers.iter_mut().filter(|(_, shape)| shape[1] == 1).for_each(|(_, shape)| *shape = [64, 64]);
        for (name, [rows, columns]) in layers {
            let rank = if settings["rank_pattern"].get(&mark).is_some() { 2 } else { 4 };
            file.layer = format!("base_model.model.{name}");
            let (names, [inputs, outputs]) = match mark.contains("embed") {
                true => (["lora_embedding_A", "lora_embedding_B"], [rows, columns]),
                false => (["lora_A.weight", "lora_B.weight"], [columns, rows]),
            };
            file.floats(names[0], &[rank, inputs], [-0.1, 0.1]);
            file.floats(names[1], &[outputs, rank], [-0.2, 0.2]);
            if settings["use_dora"] == true {
                file.floats("lora_magnitude_vector", &[outputs], [0.8, 1.6]);
            }
        }
    }
    for mark in list("modules_to_save") {
        let is_new = mark == "classifier";
        for (name, shape) in if is_new { vec![(mark.clone(), [3, 64])] } else { base.matrices(&[&mark]) } {
            file.layer = format!("base_model.model.{name}");
            file.floats("weight", &shape, [-0.3, 0.3]);
            is_new.then(|| file.floats("bias", &[3], [-0.3, 0.3]));
        }
    }
    file.write(&folder.join("adapter_model.safetensors"));
    (settings["peft_type"], settings["r"], settings["lora_alpha"]) = ("LORA".into(), 4.into(), 12.into());
    write_json(&folder.join("adapter_config.json"), &settings);
}
