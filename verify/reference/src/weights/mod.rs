//! A checkpoint's tensors, by name. Each is read when it is taken, so a part that is not needed costs no memory.

mod files;
mod lora;
mod quantized;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use candle_core::{DType, Tensor};
use modelcut_io::Error;
use modelcut_text::read_json;
use serde::Deserialize;

use self::files::Pending;
use super::config::Result;

/// Up to this many weights are widened to fp32 once. A larger model stays in 16 bits and is widened at each use,
/// which takes half the memory.
const WIDEN_UP_TO: usize = 1_000_000_000;

pub struct Weights {
    tensors: HashMap<String, Pending>,
    is_small: bool,
    /// Whether the tensors that are stored, and not computed, are widened.
    widens_stored: bool,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Weights {
    /// Reads `folder`, and drops `prefix` from the names that have it.
    pub fn read(folder: &Path, prefix: &str) -> Result<Self, Error> {
        let (single, index) = ("model.safetensors", folder.join("model.safetensors.index.json"));
        let files: BTreeSet<String> = if index.exists() && !folder.join(single).exists() {
            read_json::<Index>(&index)?.weight_map.into_values().collect()
        } else {
            [single.to_owned()].into()
        };
        let mut stored = HashMap::new();
        for file in files {
            stored.extend(files::list(&folder.join(file))?);
        }
        let tensors = quantized::unpacked(&read_json(&folder.join("config.json"))?, stored);
        let mut tensors = tensors.into_iter().map(|(name, tensor)| (modern_name(&name, ""), tensor)).collect();
        lora::merge(folder, &mut tensors)?;
        let is_small = tensors.values().map(|tensor| tensor.count).sum::<usize>() <= WIDEN_UP_TO;
        let tensors = tensors.into_iter().map(|(name, tensor)| (modern_name(&name, prefix), tensor)).collect();
        Ok(Self { tensors, is_small, widens_stored: is_small })
    }

    /// For a model that reads one token at a time, and so spends its time fetching weights.
    pub fn unwidened(self) -> Self {
        Self { widens_stored: false, ..self }
    }

    /// Once all are taken, and while the largest is read.
    pub fn bytes(&self) -> u64 {
        let width = |it: &Pending| self.dtype(it).map_or(it.width, |dtype| dtype.size_in_bytes());
        let held: usize = self.tensors.values().map(|it| it.count * width(it)).sum();
        (held + self.tensors.values().map(|it| it.count * it.width).max().unwrap_or(0)) as u64
    }

    /// Splits off the tensors whose names begin with `prefix`, and drops it from them.
    pub fn take_all(&mut self, prefix: &str) -> Self {
        let taken = self.tensors.extract_if(|name, _| name.starts_with(prefix));
        Self { tensors: taken.map(|(name, tensor)| (modern_name(&name, prefix), tensor)).collect(), ..*self }
    }

    /// Drops `prefix` from the names that have it.
    pub fn drop_prefix(&mut self, prefix: &str) {
        let renamed = self.take_all(prefix);
        self.tensors.extend(renamed.tensors);
    }

    pub fn take_f32(&mut self, name: &str) -> Result<Tensor> {
        self.take(name)?.to_dtype(DType::F32)
    }

    /// A tensor that may still need widening.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let missing = || candle_core::Error::CannotFindTensor { path: name.to_owned() };
        let pending = self.tensors.remove(name).ok_or_else(missing)?;
        let tensor = (pending.load)()?;
        tensor.to_dtype(self.dtype(&pending).unwrap_or(tensor.dtype()))
    }

    /// What it is held as, if not as it is stored.
    fn dtype(&self, tensor: &Pending) -> Option<DType> {
        match tensor.is_computed {
            true => Some(if self.is_small { DType::F32 } else { DType::F16 }),
            false => self.widens_stored.then_some(DType::F32),
        }
    }
}

fn modern_name(name: &str, prefix: &str) -> String {
    let name = name.strip_prefix(prefix).unwrap_or(name);
    name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
}
