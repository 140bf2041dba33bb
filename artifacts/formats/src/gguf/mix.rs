//! The type that llama.cpp's own quantizer gives each matrix of a dense model under a label (`llama-quant.cpp`).

use modelcut_manifests::Precision::{self, Fp16, Iq4Nl, Q4K, Q4KM, Q5_0, Q5_1, Q5K, Q5KM, Q6K, Q8_0};

use super::tensor_type::TensorType;

/// Parts of the names of small matrices that it leaves as they are.
const SPARED: [&str; 3] = ["per_layer_model_proj", "altup", "laurel"];

pub struct Mix {
    pub label: Precision,
    /// Without an importance matrix, `iq4_nl` gives more bits to the first blocks.
    pub has_importance: bool,
    /// Whether four or more heads of the first block share their values, which `iq4_nl` then gives more bits.
    pub shares_values: bool,
}

impl Mix {
    /// For all of a model's matrices, each given by its name and the length of its rows.
    pub fn types(&self, matrices: &[(&str, u64)]) -> Vec<Precision> {
        let block = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<u32>().ok();
        let has_values = |name: &str| name.ends_with("attn_v.weight") || name.ends_with("attn_qkv.weight");
        let names = || matrices.iter().map(|&(name, _)| name);
        let blocks = names().filter_map(block).max().map_or(0, |last| last.saturating_add(1)) as usize;
        let mut with_values = Vec::from_iter(names().filter(|name| has_values(name)).filter_map(block));
        with_values.sort_unstable();
        let is_tied = names().all(|name| name != "output.weight");

        let wanted = |name: &str| {
            let (index, is_down) = (block(name).unwrap_or(0), name.contains("ffn_down"));
            let among_values = with_values.partition_point(|&other| other < index);
            match self.label {
                _ if self.label <= Q8_0 => self.label,
                _ if name == "output.weight" || is_tied && name.ends_with("token_embd.weight") => Q6K,
                _ if SPARED.iter().any(|part| name.contains(part)) && self.label.is_mix() => Fp16,
                Q4KM | Q5KM if has_values(name) && is_favoured(among_values, with_values.len()) => Q6K,
                Q4KM | Q5KM if is_down && is_favoured(index as usize, blocks) => Q6K,
                Iq4Nl if has_values(name) && self.shares_values => Q5K,
                Iq4Nl if is_down && !self.has_importance && (index as usize) < blocks / 8 => Q5K,
                label => label.main_type(),
            }
        };
        matrices.iter().map(|&(name, columns)| fitting(wanted(name), columns)).collect()
    }
}

/// The first and the last eighth, and every third between them.
fn is_favoured(index: usize, count: usize) -> bool {
    index.checked_sub(count / 8).is_none_or(|later| later % 3 == 2) || index >= count.saturating_mul(7) / 8
}

/// `wanted`, or the type with blocks of 32 that stands in for it if rows of this length are not whole blocks of 256.
pub fn fitting(wanted: Precision, columns: u64) -> Precision {
    match wanted {
        _ if TensorType::of(wanted).is_some_and(|dtype| dtype.fits(columns)) => wanted,
        Q4K => Q5_0,
        Q5K => Q5_1,
        Q6K => Q8_0,
        _ => wanted,
    }
}
