//! A checkpoint's tensors, by name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use modelcut_artifacts::Error;
use modelcut_runtime::text::read_json;
use serde::Deserialize;

use super::Result;

/// Up to this many weights are widened to fp32 once. A larger model stays as stored and is widened at each use,
/// which is slower and takes half the memory.
const WIDEN_UP_TO: usize = 1_000_000_000;

pub struct Weights {
    tensors: HashMap<String, Tensor>,
    widen: bool,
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
        let mut tensors = HashMap::new();
        for file in files.iter().map(|file| folder.join(file)) {
            let shard = candle_core::safetensors::load(&file, &Device::Cpu)
                .map_err(|error| Error::new(file.display(), error, "download or save the checkpoint again"))?;
            tensors.extend(shard.into_iter().map(|(name, tensor)| (modern_name(&name, prefix), tensor)));
        }
        let widen = tensors.values().map(Tensor::elem_count).sum::<usize>() <= WIDEN_UP_TO;
        Ok(Self { tensors, widen })
    }

    /// Splits off the tensors whose names begin with `prefix`, and drops it from them.
    pub fn take_all(&mut self, prefix: &str) -> Self {
        let taken = self.tensors.extract_if(|name, _| name.starts_with(prefix));
        Self { tensors: taken.map(|(name, tensor)| (modern_name(&name, prefix), tensor)).collect(), widen: self.widen }
    }

    /// Drops `prefix` from the names that have it.
    pub fn drop_prefix(&mut self, prefix: &str) {
        let renamed = self.take_all(prefix);
        self.tensors.extend(renamed.tensors);
    }

    /// As candle's own models take them.
    pub fn into_builder(self) -> VarBuilder<'static> {
        VarBuilder::from_tensors(self.tensors, DType::F32, &Device::Cpu)
    }

    pub fn take_f32(&mut self, name: &str) -> Result<Tensor> {
        self.take(name)?.to_dtype(DType::F32)
    }

    /// A tensor that may still need widening.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        match self.tensors.remove(name) {
            Some(tensor) if self.widen => tensor.to_dtype(DType::F32),
            Some(tensor) => Ok(tensor),
            None => Err(candle_core::Error::CannotFindTensor { path: name.to_owned() }),
        }
    }
}

fn modern_name(name: &str, prefix: &str) -> String {
    let name = name.strip_prefix(prefix).unwrap_or(name);
    name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
}
