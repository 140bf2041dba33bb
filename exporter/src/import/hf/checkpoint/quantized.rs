//! Already-quantized checkpoints: the tensors of each such layer make way for one matrix, which unpacks as it is read.
//!
//! A layer's bits and groups are told from its own tensors, since most formats let them differ from layer to layer.

use serde_json::{Value, json};

use super::bitsandbytes;
use super::config::Config;
use super::scaled::{Scaled, Zero};
use super::shards::Listing;
use super::table::{MISFIT, Packing, Table, sides};
use crate::error::Result;
use crate::ir::Stored;

const KEY: &str = "quantization_config";

/// How the maker's runtime rounds activations or a cache. Each of our targets has a rule of its own for that.
const OF_ACTIVATIONS: [&str; 10] = [
    "_weight_act_quant_scale",
    "_weight_act_quant_zero_point",
    "activation_scale",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "k_scale",
    "kv_scale",
    "output_scale",
    "v_scale",
];

/// The ending of the tensor by which such a layer is known, and what makes its matrix, given that tensor.
type Form = (&'static str, fn(&mut Layer, Stored) -> Result<Stored>);

struct Layer<'a> {
    name: &'a str,
    settings: &'a Config,
    listing: &'a mut Listing,
}

/// Returns the tensors that the model may leave out.
pub fn unpack(config: &Config, listing: &mut Listing) -> Result<Vec<Stored>> {
    // MLX names no method, and its older files have only a key of their own.
    let key = if config.raw("quantization").is_some_and(Value::is_object) { "quantization" } else { KEY };
    let (settings, mut spared) = (config.section(key)?, Vec::new());
    if settings.is_empty() {
        return Ok(spared);
    }
    let mut is_quantized = false;
    for (ending, matrix) in forms(&settings, key != KEY)? {
        let layers = listing.keys().filter_map(|name| Some(name.strip_suffix(ending)?.strip_suffix('.')?.to_owned()));
        for name in Vec::from_iter(layers) {
            let mut layer = Layer { name: &name, settings: &settings, listing };
            let Some(mark) = layer.optional(ending) else { continue };
            let matrix = matrix(&mut layer, mark)?;
            if let Some(twin) = listing.insert(matrix.name.clone(), matrix) {
                return Err(twin.error("is there in a quantized form too", "save the model again into an empty folder"));
            }
            // AutoGPTQ gave every layer a bias, of zeros if it had none.
            if let Some(bias) = listing.get(&format!("{name}.bias")).filter(|bias| bias.is_float()) {
                let values = bias.read(0..bias.shape.iter().product())?;
                spared.extend(values.iter().all(|&value| value == 0.0).then(|| bias.clone()));
            }
            is_quantized = true;
        }
    }
    if !is_quantized {
        return Err(config.invalid(key, "names a format that none of the tensors has"));
    }
    listing.retain(|name, _| name.rsplit_once('.').is_none_or(|(_, ending)| !OF_ACTIVATIONS.contains(&ending)));
    Ok(spared)
}

fn forms(settings: &Config, is_mlx: bool) -> Result<Vec<Form>> {
    const METHODS: &str = "awq, bitsandbytes, compressed-tensors, fbgemm_fp8, fp8, gptq or torchao";
    Ok(match &*settings.or("quant_method", String::new())?.to_lowercase() {
        "" if is_mlx => vec![("scales", mlx)],
        "awq" => {
            ["version", "format"].into_iter().try_for_each(|key| settings.expect_among(key, &["gemm"]))?;
            settings.expect("bits", 4)?;
            vec![("qweight", awq)]
        }
        "bitsandbytes" => vec![
            ("weight.quant_state.bitsandbytes__nf4", bitsandbytes_4),
            ("weight.quant_state.bitsandbytes__fp4", bitsandbytes_4),
            ("SCB", bitsandbytes_8),
        ],
        "compressed-tensors" => {
            let formats = ["pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"];
            settings.expect_among("format", &formats)?;
            settings.expect("transform_config", json!({}))?;
            settings.section("sparsity_config")?.expect("format", "dense")?;
            vec![("weight_packed", compressed), ("weight_scale", unpacked)]
        }
        "fbgemm_fp8" | "fp8" => vec![("weight_scale_inv", unpacked), ("weight_scale", unpacked)],
        "gptq" => {
            let formats = ["gptq", "gptq_v2"];
            ["checkpoint_format", "format"].into_iter().try_for_each(|key| settings.expect_among(key, &formats))?;
            settings.expect("is_marlin_format", false)?;
            vec![("qweight", gptq)]
        }
        "torchao" => vec![("_weight_qdata", torchao)],
        _ => return Err(settings.unsupported("quant_method", METHODS)),
    })
}

impl Layer<'_> {
    fn optional(&mut self, ending: &str) -> Option<Stored> {
        self.listing.remove(&format!("{}.{ending}", self.name))
    }

    fn optional_table(&mut self, ending: &str) -> Result<Option<Table>> {
        self.optional(ending).map(Table::plain).transpose()
    }

    /// One that must lie beside the `mark`.
    fn part(&mut self, ending: &str, mark: &Stored) -> Result<Stored> {
        let missing = format!("has no `{}.{ending}` beside it", self.name);
        self.optional(ending).ok_or_else(|| mark.error(&missing, MISFIT))
    }

    fn matrix(&self, scaled: Scaled) -> Result<Stored> {
        let groups = self.settings.raw("config_groups").and_then(Value::as_object).into_iter().flatten();
        let of_groups = groups.flat_map(|(_, it)| [&it["weights"]["group_size"], &it["weights"]["block_structure"]]);
        let stated = ["group_size", "weight_block_size"].into_iter().filter_map(|key| self.settings.raw(key));
        let stated = stated.chain(of_groups).flat_map(|size| [size, &size[0], &size[1]]).filter_map(Value::as_u64);
        scaled.into_matrix(format!("{}.weight", self.name), &Vec::from_iter(stated.map(|size| size as usize)))
    }
}

fn awq(layer: &mut Layer, levels: Stored) -> Result<Stored> {
    let (scales, zeros) = (Table::transposed(layer.part("scales", &levels)?)?, layer.part("qzeros", &levels)?);
    let shape = [scales.shape[0], sides(&levels)?[0]];
    let zeros = Table::new(zeros, true, Packing::Interleaved, scales.shape)?;
    layer.matrix(Scaled::new(Table::new(levels, true, Packing::Interleaved, shape)?, scales, Zero::Levels(zeros)))
}

fn bitsandbytes_4(layer: &mut Layer, state: Stored) -> Result<Stored> {
    let places = layer.part("weight", &state)?;
    bitsandbytes::matrix(places, &state, |ending| Table::plain(layer.part(&format!("weight.{ending}"), &state)?))
}

fn bitsandbytes_8(layer: &mut Layer, largest: Stored) -> Result<Stored> {
    // The others are tiles for one kind of GPU.
    if layer.optional_table("weight_format")?.map_or(Ok(vec![0.0]), |format| format.all())? != [0.0] {
        return Err(largest.error("belongs to weights that are not in rows", "save them with a newer bitsandbytes"));
    }
    let levels = Table::plain(layer.part("weight", &largest)?)?;
    layer.matrix(Scaled { factor: 1.0 / 127.0, ..Scaled::new(levels, Table::plain(largest)?, Zero::Level(0.0)) })
}

/// Levels and zeros are both stored with half their range added.
fn compressed(layer: &mut Layer, levels: Stored) -> Result<Stored> {
    let (stated, scales) = (layer.part("weight_shape", &levels)?, Table::plain(layer.part("weight_scale", &levels)?)?);
    let [rows @ (1.0..), columns @ (1.0..)] = Table::plain(stated.clone())?.all()?[..] else {
        return Err(stated.error("is not the shape of a matrix", MISFIT));
    };
    let (shape, bits) = ([rows as usize, columns as usize], sides(&levels)?[1] * 32 / columns as usize);
    let levels = Table::new(levels, false, Packing::Across(bits), shape)?;
    let zero = match layer.optional("weight_zero_point") {
        Some(zeros) => Zero::Levels(Table::new(zeros, false, Packing::Down(bits), scales.shape)?),
        None => Zero::Level((1 << (bits - 1)) as f32),
    };
    let order = layer.optional_table("weight_g_idx")?;
    layer.matrix(Scaled { order, ..Scaled::new(levels, scales, zero) })
}

fn gptq(layer: &mut Layer, levels: Stored) -> Result<Stored> {
    let (scales, zeros) = (Table::transposed(layer.part("scales", &levels)?)?, layer.part("qzeros", &levels)?);
    let bits = sides(&zeros)?[1] * 32 / scales.shape[0];
    let zeros = Table::new(zeros, true, Packing::Down(bits), scales.shape)?;
    let shape = [scales.shape[0], sides(&levels)?[0] * 32 / bits];
    let format = ["checkpoint_format", "format"].into_iter().find_map(|key| layer.settings.raw(key)?.as_str());
    let zero = match format.is_some_and(|format| format.eq_ignore_ascii_case("gptq_v2")) {
        true => Zero::Levels(zeros),
        false => Zero::LessOne(zeros, (1 << bits) as f32),
    };
    let (levels, order) = (Table::new(levels, true, Packing::Across(bits), shape)?, layer.optional_table("g_idx")?);
    layer.matrix(Scaled { order, ..Scaled::new(levels, scales, zero) })
}

fn mlx(layer: &mut Layer, scales: Stored) -> Result<Stored> {
    let settings = layer.settings.clone().overlaid(&layer.settings.section(layer.name)?);
    settings.expect("mode", "affine")?;
    let (levels, offsets) = (layer.part("weight", &scales)?, Table::plain(layer.part("biases", &scales)?)?);
    let (scales, packing) = (Table::plain(scales)?, Packing::Across(settings.size("bits")?));
    let shape = [scales.shape[0], scales.shape[1] * settings.size("group_size")?];
    let scaled = Scaled::new(Table::new(levels, false, packing, shape)?, scales, Zero::Offsets(offsets));
    scaled.into_matrix(format!("{}.weight", layer.name), &[])
}

/// Of its tensors, those with a byte for each weight. The others are packed for one kind of GPU.
fn torchao(layer: &mut Layer, levels: Stored) -> Result<Stored> {
    use safetensors::tensor::Dtype::{F8_E4M3, F8_E5M2, I8};
    let (scales, zeros) = (layer.optional_table("_weight_scale")?, layer.optional_table("_weight_zero_point")?);
    let has_levels = [F8_E4M3, F8_E5M2, I8].contains(&levels.dtype) && zeros.iter().all(|it| !it.tensor.is_float());
    let Some(scales) = scales.filter(|_| has_levels) else {
        let hint = "save it as torchao's Float8Tensor, Int8Tensor or IntxUnpackedToInt8Tensor";
        return Err(levels.error("is packed in a way that modelcut does not implement", hint));
    };
    let scaled = Scaled::new(Table::plain(levels)?, scales, zeros.map_or(Zero::Level(0.0), Zero::Levels));
    scaled.into_matrix(format!("{}.weight", layer.name), &[])
}

/// A byte for each weight, under the weight's own name.
fn unpacked(layer: &mut Layer, scales: Stored) -> Result<Stored> {
    let levels = Table::plain(layer.part("weight", &scales)?)?;
    if levels.tensor.dtype.bitsize() != 8 {
        return Err(levels.tensor.error(&format!("has a scale, and is {}", levels.tensor.dtype), MISFIT));
    }
    let zero = layer.optional_table("weight_zero_point")?.map_or(Zero::Level(0.0), Zero::Levels);
    let order = layer.optional_table("weight_g_idx")?;
    layer.matrix(Scaled { order, ..Scaled::new(levels, Table::plain(scales)?, zero) })
}
