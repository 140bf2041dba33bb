//! A model's named tensors, read from their files a range at a time.
//!
//! Nothing is mapped: mapped pages count as resident memory, and one table can be gigabytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::tensor::Dtype;

use crate::error::{Error, Result, refusal};
use crate::math::{self, Matrix};

const FLOATS: [Dtype; 3] = [Dtype::F32, Dtype::F16, Dtype::BF16];

const DAMAGED: &str = "the checkpoint is damaged; download or train it again";

/// Every tensor of a checkpoint, by name, and a note of which ones were asked for.
pub struct Tensors {
    folder: PathBuf,
    stored: BTreeMap<String, Stored>,
    taken: Mutex<BTreeSet<String>>,
}

impl Tensors {
    pub fn new(folder: &Path, stored: BTreeMap<String, Stored>) -> Self {
        Self { folder: folder.to_owned(), stored, taken: Mutex::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.stored.contains_key(name)
    }

    pub fn has_under(&self, prefix: &str) -> bool {
        self.stored.keys().any(|name| name.starts_with(prefix))
    }

    /// The name and shape of each tensor that can be taken.
    pub fn of_floats(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let floats = self.stored.values().filter(|tensor| tensor.is_float());
        floats.map(|tensor| (&*tensor.name, &*tensor.shape))
    }

    pub fn take(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        let mismatch = "check that config.json belongs to these weights";
        let missing = || refusal(&self.folder, format!("the checkpoint has no tensor `{name}`"), mismatch);
        let tensor = self.stored.get(name).ok_or_else(missing)?;
        if tensor.shape != shape {
            return Err(tensor.error(&format!("has shape {:?}, not {shape:?}", tensor.shape), mismatch));
        }
        if !tensor.is_float() {
            return Err(tensor.error(&format!("is {}", tensor.dtype), "use a checkpoint in f32, f16 or bf16"));
        }
        self.taken.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned());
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
        let taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        match self.stored.values().find(|tensor| matters(&tensor.name) && !taken.contains(&tensor.name)) {
            Some(tensor) => Err(tensor.error(
                "has no place in the model that config.json describes",
                "leaving it out would export a different model; check that config.json belongs to these weights",
            )),
            None => Ok(()),
        }
    }
}

pub struct OpenFile {
    pub path: PathBuf,
    pub file: File,
}

/// A matrix that no file holds as it is: one that was packed, or that an adapter changes.
pub trait Derived: Send + Sync {
    fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>>;
}

/// Where one tensor lies.
#[derive(Clone)]
pub struct Stored {
    pub name: String,
    pub shard: Arc<OpenFile>,
    pub offset: u64,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// If it has one, `offset` counts in what this gives, and the shard is only named in errors.
    pub derived: Option<Arc<dyn Derived>>,
}

impl Stored {
    /// The matrix `name` that is made from this tensor.
    pub fn derive(&self, name: String, shape: [usize; 2], derived: impl Derived + 'static) -> Self {
        let (shard, derived) = (self.shard.clone(), Some(Arc::new(derived) as _));
        Self { name, shard, offset: 0, dtype: Dtype::F32, shape: shape.into(), derived }
    }

    pub fn is_float(&self) -> bool {
        FLOATS.contains(&self.dtype)
    }

    /// What follows its first `elements`.
    pub fn after(&self, elements: usize) -> Self {
        Self { offset: self.offset + (elements * self.dtype.bitsize() / 8) as u64, ..self.clone() }
    }

    /// Reads a range of elements as finite `f32`s.
    pub fn read(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        math::vectorized!({
            let values = self.read_any(elements)?;
            // A fold, because a search that can stop early is not vectorized.
            let is_finite = values.iter().fold(true, |finite, value| finite & value.is_finite());
            if is_finite { Ok(values) } else { Err(self.error("holds NaN or infinity", DAMAGED)) }
        })
    }

    #[inline(always)]
    pub fn read_any(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        if let Some(derived) = &self.derived {
            let (start, width) = (self.offset as usize / size_of::<f32>() + elements.start, self.shape[1]);
            let rows = derived.rows(start / width..(start + elements.len()).div_ceil(width))?;
            return Ok(rows[start % width..][..elements.len()].to_vec());
        }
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

    /// Its bytes as they lie in the file, counted in `T`s.
    pub fn read_as<T: bytemuck::Pod>(&self, elements: Range<usize>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); elements.len()];
        let offset = self.offset + (elements.start * size_of::<T>()) as u64;
        let read = self.shard.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset);
        read.map_err(|error| self.error(&format!("cannot be read: {error}"), "check the disk, then try again"))?;
        Ok(values)
    }

    pub fn error(&self, complaint: &str, hint: &str) -> Error {
        refusal(&self.shard.path, format!("tensor `{}` {complaint}", self.name), hint)
    }
}
