//! A checkpoint's tensors, by name. Each is read when it is taken, so a part that is not needed costs no memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use modelcut_io::Error;
use modelcut_text::read_json;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::config::Result;

/// Up to this many weights are widened to fp32 once. A larger model stays as stored and is widened at each use,
/// which is slower and takes half the memory.
const WIDEN_UP_TO: usize = 1_000_000_000;

pub struct Weights {
    tensors: HashMap<String, Stored>,
    widen: bool,
}

struct Stored {
    file: Arc<File>,
    /// Where the file's header ends.
    base: u64,
    info: TensorInfo,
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
            let shard = list(&file)
                .map_err(|error| Error::new(file.display(), error, "download or save the checkpoint again"))?;
            tensors.extend(shard.into_iter().map(|(name, tensor)| (modern_name(&name, prefix), tensor)));
        }
        let widen =
            tensors.values().map(|stored| stored.info.shape.iter().product::<usize>()).sum::<usize>() <= WIDEN_UP_TO;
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

    pub fn take_f32(&mut self, name: &str) -> Result<Tensor> {
        self.take(name)?.to_dtype(DType::F32)
    }

    /// A tensor that may still need widening.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let missing = || candle_core::Error::CannotFindTensor { path: name.to_owned() };
        let Stored { file, base, info } = self.tensors.remove(name).ok_or_else(missing)?;
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        file.read_exact_at(&mut bytes, base + start as u64)?;
        let tensor = Tensor::from_raw_buffer(&bytes, info.dtype.try_into()?, &info.shape, &Device::Cpu)?;
        drop(bytes);
        if self.widen { tensor.to_dtype(DType::F32) } else { Ok(tensor) }
    }
}

/// The tensors of one safetensors file: a length, a header of that length, and the data.
fn list(path: &Path) -> io::Result<Vec<(String, Stored)>> {
    let (file, mut length) = (Arc::new(File::open(path)?), [0; 8]);
    (&*file).read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let header: Metadata = serde_json::from_reader(io::BufReader::new((&*file).take(length)))?;
    let base = length.saturating_add(8);
    if file.metadata()?.len() != base.saturating_add(header.data_len() as u64) {
        return Err(io::Error::other("its length is not the one that its header implies"));
    }
    let stored = |(name, info): (String, &TensorInfo)| (name, Stored { file: file.clone(), base, info: info.clone() });
    Ok(header.tensors().into_iter().map(stored).collect())
}

fn modern_name(name: &str, prefix: &str) -> String {
    let name = name.strip_prefix(prefix).unwrap_or(name);
    name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
}
