//! Turns each layer of a quantized checkpoint back into floats, whole, in the way that its maker's library does.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};
use safetensors::Dtype;
use serde_json::Value;

use super::files::{Pending, Stored};

struct Layer {
    name: String,
    tensors: Arc<HashMap<String, Stored>>,
    settings: Value,
}

type Unpack = fn(&Layer) -> Result<Tensor>;

/// Each method, how a layer of it is known, and where its levels are.
const FORMATS: [(&str, &str, &str, Unpack); 11] = [
    ("awq", "qweight", "qweight", Layer::awq),
    ("bitsandbytes", "SCB", "weight", Layer::llm_int8),
    ("bitsandbytes", "weight.absmax", "weight", Layer::nf4),
    ("compressed-tensors", "weight_scale", "weight", Layer::bytes),
    ("compressed-tensors", "weight_packed", "weight_packed", Layer::packed),
    ("fbgemm_fp8", "weight_scale", "weight", Layer::bytes),
    ("fp8", "weight_scale", "weight", Layer::bytes),
    ("fp8", "weight_scale_inv", "weight", Layer::bytes),
    ("gptq", "qweight", "qweight", Layer::gptq),
    ("mlx", "scales", "weight", Layer::mlx),
    ("torchao", "_weight_qdata", "_weight_qdata", Layer::torchao),
];

pub fn unpacked(config: &Value, stored: HashMap<String, Stored>) -> HashMap<String, Pending> {
    let (method, settings) = match &config["quantization"] {
        mlx @ Value::Object(_) => ("mlx".to_owned(), mlx),
        _ => {
            let settings = &config["quantization_config"];
            (settings["quant_method"].as_str().unwrap_or_default().to_lowercase(), settings)
        }
    };
    let mut tensors: HashMap<_, _> =
        stored.iter().map(|(name, it)| (name.clone(), Pending::stored(it.clone()))).collect();
    let stored = Arc::new(stored);
    for (_, mark, levels, unpack) in FORMATS.into_iter().filter(|format| format.0 == method) {
        for name in stored.keys().filter_map(|name| name.strip_suffix(&format!(".{mark}"))) {
            let Some(levels) = stored.get(&format!("{name}.{levels}")) else { continue };
            let layer = Layer { name: name.to_owned(), tensors: stored.clone(), settings: settings.clone() };
            let count = levels.count() * levels.info.dtype.bitsize() / 4;
            tensors.insert(format!("{name}.weight"), Pending::computed(count, move || unpack(&layer)));
        }
    }
    tensors
}

impl Layer {
    fn gptq(&self) -> Result<Tensor> {
        let (words, scales) = (self.stored("qweight")?, self.numbers("scales")?);
        let bits = match self.find("g_idx") {
            Some(groups) => 32 * words.info.shape[0] / groups.count().max(1),
            None => size(&self.settings["bits"])?,
        };
        let (levels, mut zeros) = (fields(&self.words("qweight")?.t()?, bits)?, fields(&self.words("qzeros")?, bits)?);
        if ["checkpoint_format", "format"].iter().all(|key| self.settings[key] != "gptq_v2") {
            zeros = ((&zeros + 1.0)? * zeros.ne(f64::from((1 << bits) - 1))?.to_dtype(DType::F32)?)?;
        }
        self.scaled(&levels, &scales.t()?, Some(zeros.t()?), "g_idx")
    }

    fn awq(&self) -> Result<Tensor> {
        let in_order = |part: &str| {
            let (shuffled, order) =
                (fields(&self.words(part)?, 4)?, Tensor::new(&[0u32, 4, 1, 5, 2, 6, 3, 7], &Device::Cpu)?);
            shuffled.reshape(((), 8))?.index_select(&order, 1)?.reshape(shuffled.shape())?.t()
        };
        self.scaled(&in_order("qweight")?, &self.numbers("scales")?.t()?, Some(in_order("qzeros")?), "g_idx")
    }

    fn packed(&self) -> Result<Tensor> {
        let columns = self.numbers("weight_shape")?.flatten_all()?.get(1)?.to_scalar::<f32>()? as usize;
        let words = self.words("weight_packed")?;
        let bits = 32 * words.dim(1)? / columns.max(1);
        let signed = |words: &Tensor, count| fields(words, bits)?.narrow(1, 0, count)? - 2f64.powi(bits as i32 - 1);
        let zeros =
            self.find("weight_zero_point").map(|_| signed(&self.words("weight_zero_point")?.t()?, words.dim(0)?)?.t());
        self.scaled(&signed(&words, columns)?, &self.numbers("weight_scale")?, zeros.transpose()?, "weight_g_idx")
    }

    fn bytes(&self) -> Result<Tensor> {
        let scales = self.optional("weight_scale_inv")?.map_or_else(|| self.numbers("weight_scale"), Ok)?;
        self.scaled(&self.numbers("weight")?, &scales, self.optional("weight_zero_point")?, "weight_g_idx")
    }

    fn torchao(&self) -> Result<Tensor> {
        let (levels, zeros) = (self.numbers("_weight_qdata")?, self.optional("_weight_zero_point")?);
        self.scaled(&levels, &self.numbers("_weight_scale")?, zeros, "g_idx")
    }

    fn mlx(&self) -> Result<Tensor> {
        let own = self.settings[&self.name].get("bits");
        let levels = fields(&self.words("weight")?, size(own.unwrap_or(&self.settings["bits"]))?)?;
        let spread = |part| {
            let values = self.numbers(part)?;
            values.unsqueeze(2)?.repeat((1, 1, levels.dim(1)? / values.dim(1)?))?.reshape(levels.shape())
        };
        (&levels * spread("scales")?)? + spread("biases")?
    }

    fn llm_int8(&self) -> Result<Tensor> {
        self.numbers("weight")?.broadcast_mul(&self.numbers("SCB")?)? / 127.0
    }

    /// Also its FP4, which differs only in the list of values.
    fn nf4(&self) -> Result<Tensor> {
        let state =
            ["nf4", "fp4"].iter().find_map(|kind| self.find(&format!("weight.quant_state.bitsandbytes__{kind}")));
        let Some(state) = state else { bail!("`{}` has no state of its quantization", self.name) };
        let state: Value = serde_json::from_slice(&state.bytes()?).map_err(candle_core::Error::wrap)?;
        let blockwise = |places: Vec<u8>, prefix: &str, largest: Tensor| {
            let (count, length) = (places.len(), size(&state[format!("{prefix}blocksize")])?);
            let places = Tensor::from_vec(places, count, &Device::Cpu)?.to_dtype(DType::U32)?;
            let values = self.numbers(&format!("weight.{prefix}quant_map"))?.index_select(&places, 0)?;
            values * stretched(&largest, 0, length, count)?
        };
        let largest = match state["nested_offset"].as_f64() {
            None => self.numbers("weight.absmax")?,
            Some(offset) => {
                let outer = self.numbers("weight.nested_absmax")?;
                (blockwise(self.stored("weight.absmax")?.bytes()?, "nested_", outer)? + offset)?
            }
        };
        let (rows, columns) = (size(&state["shape"][0])?, size(&state["shape"][1])?);
        let places = self.stored("weight")?.bytes()?.into_iter().flat_map(|byte| [byte / 16, byte % 16]);
        blockwise(places.take(rows * columns).collect(), "", largest)?.reshape((rows, columns))
    }

    /// `(levels - zeros) * scales`, where the last two have a value for each block. The tensor `order` may say which
    /// block each column is in.
    fn scaled(&self, levels: &Tensor, scales: &Tensor, zeros: Option<Tensor>, order: &str) -> Result<Tensor> {
        let spread = |blocks: &Tensor| {
            let rows = stretched(blocks, 0, self.block(0, levels.dim(0)?, blocks.dim(0)?), levels.dim(0)?)?;
            match self.optional(order)? {
                Some(order) => rows.index_select(&order.flatten_all()?.to_dtype(DType::U32)?, 1),
                None => stretched(&rows, 1, self.block(1, levels.dim(1)?, blocks.dim(1)?), levels.dim(1)?),
            }
        };
        zeros.map_or_else(|| Ok(levels.clone()), |zeros| levels - spread(&zeros)?)? * spread(scales)?
    }

    /// The side of a block. The settings must say it where the blocks do not fill the `length`.
    fn block(&self, axis: usize, length: usize, blocks: usize) -> usize {
        let groups =
            self.settings["config_groups"].as_object().into_iter().flatten().map(|(_, group)| &group["weights"]);
        let sides = groups.chain([&self.settings]).flat_map(|it| {
            [&it["weight_block_size"][axis], &it["block_structure"][axis], &it["group_size"]]
                .map(|side| size(side).ok())
        });
        sides.flatten().find(|&side| length.div_ceil(side) == blocks).unwrap_or(length.div_ceil(blocks.max(1)))
    }

    fn find(&self, part: &str) -> Option<&Stored> {
        self.tensors.get(&format!("{}.{part}", self.name))
    }

    fn stored(&self, part: &str) -> Result<&Stored> {
        self.find(part).ok_or_else(|| candle_core::Error::CannotFindTensor { path: format!("{}.{part}", self.name) })
    }

    fn optional(&self, part: &str) -> Result<Option<Tensor>> {
        self.find(part).map(|_| self.numbers(part)).transpose()
    }

    fn words(&self, part: &str) -> Result<Tensor> {
        let stored = self.stored(part)?;
        Tensor::from_raw_buffer(&stored.bytes()?, DType::U32, &stored.info.shape, &Device::Cpu)
    }

    /// As a matrix of fp32, which has one column if the tensor is a list.
    fn numbers(&self, part: &str) -> Result<Tensor> {
        let stored = self.stored(part)?;
        let each = |value: fn(u8) -> f32| Tensor::from_iter(stored.bytes()?.into_iter().map(value), &Device::Cpu);
        let values = match stored.info.dtype {
            Dtype::I8 => each(|byte| f32::from(byte as i8))?,
            Dtype::F8_E4M3 => each(|byte| small_float(byte, 3))?,
            Dtype::F8_E5M2 => each(|byte| small_float(byte, 2))?,
            _ => stored.tensor()?.to_dtype(DType::F32)?,
        };
        values.reshape((stored.info.shape.first().copied().unwrap_or(1), ()))
    }
}

fn size(setting: &Value) -> Result<usize> {
    match setting.as_u64() {
        Some(size @ 1..) => Ok(size as usize),
        _ => bail!("{setting} is no size"),
    }
}

/// Reads each row of words as one long number, and cuts that into fields from its lowest bit on.
fn fields(words: &Tensor, bits: usize) -> Result<Tensor> {
    let mut values = Vec::new();
    for row in words.to_vec2::<u32>()? {
        let (mut waiting, mut held) = (0u64, 0);
        for word in row {
            (waiting, held) = (waiting | u64::from(word) << held, held + 32);
            while held >= bits.max(1) {
                values.push((waiting % (1 << bits)) as f32);
                (waiting, held) = (waiting >> bits, held - bits.max(1));
            }
        }
    }
    Tensor::from_vec(values, (words.dim(0)?, ()), &Device::Cpu)
}

/// Repeats each place along `axis` so many `times`, up to `length` places.
fn stretched(values: &Tensor, axis: usize, times: usize, length: usize) -> Result<Tensor> {
    values
        .contiguous()?
        .index_select(&Tensor::from_iter((0..length).map(|place| (place / times) as u32), &Device::Cpu)?, axis)
}

/// A sign, an exponent, and a fraction of so many bits.
fn small_float(byte: u8, fraction_bits: u8) -> f32 {
    let (exponent, bias) = (i32::from((byte & 127) >> fraction_bits), (1 << (6 - fraction_bits)) - 1);
    let fraction = f32::from(byte % (1 << fraction_bits)) / f32::from(1u8 << fraction_bits);
    let size = (fraction + f32::from(exponent > 0)) * 2f32.powi(exponent.max(1) - bias);
    if byte < 128 { size } else { -size }
}
