//! Finds the tensors in a folder's safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use modelcut_io::disk::stays_inside;
use modelcut_text::read_json;
use safetensors::tensor::Metadata;
use serde::Deserialize;

use crate::error::{Result, refusal};
use crate::ir::{OpenFile, Stored, Tensors};

/// The limit of the format's reference reader.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// By name.
pub type Listing = BTreeMap<String, Stored>;

pub fn read_tensors(folder: &Path) -> Result<Tensors> {
    Ok(Tensors::new(folder, list(folder)?))
}

pub fn list(folder: &Path) -> Result<Listing> {
    let mut stored = BTreeMap::new();
    for path in shard_paths(folder)? {
        for tensor in read_shard(&path)? {
            if let Some(twin) = stored.insert(tensor.name.clone(), tensor) {
                let cause = format!("`{}` is in {} too", twin.name, twin.shard.path.display());
                return Err(refusal(&path, cause, "save the model again into an empty folder"));
            }
        }
    }
    Ok(stored)
}

fn shard_paths(folder: &Path) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, PathBuf>,
    }

    let (single, index) = (folder.join("model.safetensors"), folder.join("model.safetensors.index.json"));
    if single.exists() {
        return Ok(vec![single]);
    }
    if !index.exists() {
        let cause = "there is no model.safetensors and no model.safetensors.index.json";
        return Err(refusal(folder, cause, "save the model as safetensors; pickled weights are not read"));
    }
    let names: BTreeSet<PathBuf> = read_json::<Index>(&index)?.weight_map.into_values().collect();
    names.iter().map(|name| inside(folder, name, &index)).collect()
}

/// Joins a path that the file `source` gave, which may not lead out of `folder`.
pub fn inside(folder: &Path, relative: &Path, source: &Path) -> Result<PathBuf> {
    if relative.to_str().is_some_and(|path| matches!(path, "" | ".") || stays_inside(path)) {
        return Ok(folder.join(relative));
    }
    let cause = format!("`{}` lies outside the checkpoint", relative.display());
    Err(refusal(source, cause, "give a path within the checkpoint's folder"))
}

pub fn read_shard(path: &Path) -> Result<Vec<Stored>> {
    let read = || -> io::Result<_> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix).map_err(|_| io::Error::other("it is empty"))?;
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > MAX_HEADER_BYTES.min(length) {
            return Err(io::Error::other("it has no safetensors header (a Git LFS pointer looks like this)"));
        }
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header)?;
        let metadata: Metadata = serde_json::from_slice(&header)?;
        let start = 8 + header_bytes;
        let expected = start.saturating_add(metadata.data_len() as u64);
        if length != expected {
            return Err(io::Error::other(format!("it has {length} bytes, and its header promises {expected}")));
        }
        Ok((file, metadata, start))
    };
    let (file, metadata, start) = read()
        .map_err(|error| refusal(path, format!("cannot read the weights: {error}"), "download or save them again"))?;

    let shard = Arc::new(OpenFile { path: path.to_owned(), file });
    let tensors = metadata.tensors().into_iter().map(|(name, info)| Stored {
        name,
        shard: shard.clone(),
        offset: start + info.data_offsets.0 as u64,
        dtype: info.dtype,
        shape: info.shape.clone(),
        derived: None,
    });
    Ok(tensors.collect())
}
