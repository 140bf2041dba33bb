//! Tensors in safetensors files, read a range at a time.
//!
//! Nothing is mapped: mapped pages count as resident memory, and one table can be gigabytes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use modelcut_io::disk::stays_inside;
use safetensors::tensor::{Dtype, Metadata};
use serde::Deserialize;

use super::read_json;
use crate::error::{Error, Result};
use crate::math::{self, Matrix};

/// The limit of the format's reference reader.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const FLOATS: [Dtype; 3] = [Dtype::F32, Dtype::F16, Dtype::BF16];

const DAMAGED: &str = "the checkpoint is damaged; download or train it again";

/// Every tensor of a checkpoint, by name, and a note of which ones were asked for.
pub struct Tensors {
    folder: PathBuf,
    stored: BTreeMap<String, Stored>,
    taken: RefCell<BTreeSet<String>>,
}

impl Tensors {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for path in shard_paths(folder)? {
            for tensor in read_shard(&path)? {
                if let Some(twin) = stored.insert(tensor.name.clone(), tensor) {
                    let cause = format!("`{}` is in {} too", twin.name, twin.shard.path.display());
                    return Err(Error::new(&path, cause, "save the model again into an empty folder"));
                }
            }
        }
        Ok(Self { folder: folder.to_owned(), stored, taken: RefCell::default() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.stored.contains_key(name)
    }

    pub fn has_under(&self, prefix: &str) -> bool {
        self.stored.keys().any(|name| name.starts_with(prefix))
    }

    /// The name and shape of each tensor that can be taken.
    pub fn of_floats(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let floats = self.stored.values().filter(|tensor| FLOATS.contains(&tensor.dtype));
        floats.map(|tensor| (&*tensor.name, &*tensor.shape))
    }

    pub fn take(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        let mismatch = "check that config.json belongs to these weights";
        let missing = || Error::new(&self.folder, format!("the checkpoint has no tensor `{name}`"), mismatch);
        let tensor = self.stored.get(name).ok_or_else(missing)?;
        if tensor.shape != shape {
            return Err(tensor.error(&format!("has shape {:?}, not {shape:?}", tensor.shape), mismatch));
        }
        if !FLOATS.contains(&tensor.dtype) {
            return Err(tensor.error(&format!("is {}", tensor.dtype), "use a checkpoint in f32, f16 or bf16"));
        }
        self.taken.borrow_mut().insert(name.to_owned());
        Ok(tensor.clone())
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        self.values(name, &[length])
    }

    /// All of a small tensor.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.take(name, shape)?.read(0..shape.iter().product())
    }

    /// One number, which may be infinite for no bound at all.
    pub fn bound(&self, name: &str) -> Result<f32> {
        let tensor = self.take(name, &[])?;
        match tensor.read_any(0..1)?[0] {
            bound if bound.is_nan() => Err(tensor.error("is NaN", DAMAGED)),
            bound => Ok(bound.clamp(f32::MIN, f32::MAX)),
        }
    }

    /// A small tensor, with a row for each place along its first dimension.
    pub fn matrix(&self, name: &str, shape: &[usize]) -> Result<Matrix> {
        Ok(Matrix::new(shape[1..].iter().product(), self.values(name, shape)?))
    }

    /// Refuses a tensor that `matters` and that nothing took: the model does something that we do not.
    pub fn check_all_taken(&self, matters: impl Fn(&str) -> bool) -> Result<()> {
        let taken = self.taken.borrow();
        match self.stored.values().find(|tensor| matters(&tensor.name) && !taken.contains(&tensor.name)) {
            Some(tensor) => Err(tensor.error(
                "has no place in the model that config.json describes",
                "leaving it out would export a different model; check that config.json belongs to these weights",
            )),
            None => Ok(()),
        }
    }
}

struct Shard {
    path: PathBuf,
    file: File,
}

/// Where one tensor lies.
#[derive(Clone)]
pub struct Stored {
    name: String,
    shard: Arc<Shard>,
    offset: u64,
    dtype: Dtype,
    shape: Vec<usize>,
}

impl Stored {
    /// What follows its first `elements`.
    pub fn after(&self, elements: usize) -> Self {
        Self { offset: self.offset + (elements * self.dtype.bitsize() / 8) as u64, ..self.clone() }
    }

    /// Reads a range of elements as finite `f32`s.
    pub fn read(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        math::vectorized(
            #[inline(always)]
            || self.read_finite(elements),
        )
    }

    #[inline(always)]
    fn read_any(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        Ok(match self.dtype {
            Dtype::F16 => self.read_as::<f16>(elements)?.to_f32_vec(),
            Dtype::BF16 => {
                let mut values = Vec::new();
                values.extend(self.read_as::<bf16>(elements)?.iter().copied().map(math::widen));
                values
            }
            _ => self.read_as::<f32>(elements)?,
        })
    }

    #[inline(always)]
    fn read_finite(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        let values = self.read_any(elements)?;
        // A fold, because a search that can stop early is not vectorized.
        if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            Ok(values)
        } else {
            Err(self.error("holds NaN or infinity", DAMAGED))
        }
    }

    fn read_as<T: bytemuck::Pod>(&self, elements: Range<usize>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); elements.len()];
        let offset = self.offset + (elements.start * size_of::<T>()) as u64;
        let read = self.shard.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset);
        read.map_err(|error| self.error(&format!("cannot be read: {error}"), "check the disk, then try again"))?;
        Ok(values)
    }

    pub fn error(&self, complaint: &str, hint: &str) -> Error {
        Error::new(&self.shard.path, format!("tensor `{}` {complaint}", self.name), hint)
    }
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
        return Err(Error::new(folder, cause, "save the model as safetensors; pickled weights are not read"));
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
    Err(Error::new(source, cause, "give a path within the checkpoint's folder"))
}

fn read_shard(path: &Path) -> Result<Vec<Stored>> {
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
    let (file, metadata, start) = read().map_err(|error| {
        Error::new(path, format!("cannot read the weights: {error}"), "download or save them again")
    })?;

    let shard = Arc::new(Shard { path: path.to_owned(), file });
    let tensors = metadata.tensors().into_iter().map(|(name, info)| Stored {
        name,
        shard: shard.clone(),
        offset: start + info.data_offsets.0 as u64,
        dtype: info.dtype,
        shape: info.shape.clone(),
    });
    Ok(tensors.collect())
}
