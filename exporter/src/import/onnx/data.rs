//! The tensors that a file holds, in itself or in data files beside it.

use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use half::{bf16, f16};
use safetensors::Dtype;

use super::proto::{self, Tensor};
use crate::ir::{Array, Built, Constant, DType, Data, OpenFile, Stored, Unfit};

/// Floats from so many on are left in their file until they are needed.
const STREAMED: usize = 4096;
/// Tied weights share their bytes in a data file, but no more often than this.
const MOST_USES: u64 = 8;

/// The type that an element has in a method. Every float is computed in fp32.
pub fn dtype(element: i64) -> Built<DType> {
    Ok(match stored_as(element)? {
        Dtype::F32 | Dtype::F16 | Dtype::BF16 | Dtype::F64 => DType::F32,
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::U8,
        Dtype::I8 => DType::I8,
        Dtype::I32 => DType::I32,
        _ => DType::I64,
    })
}

/// The same at a graph's edge, where wide unsigned integers would pass for signed ones.
pub fn edge_dtype(element: i64) -> Built<DType> {
    match stored_as(element)? {
        Dtype::U16 | Dtype::U32 | Dtype::U64 => Err("unsigned integers of more than 8 bits are not supported".into()),
        _ => dtype(element),
    }
}

fn stored_as(element: i64) -> Built<Dtype> {
    use Dtype::*;
    let known = [(1, F32), (2, U8), (3, I8), (4, U16), (5, I16), (6, I32), (7, I64), (9, BOOL), (10, F16), (11, F64)];
    let known = known.into_iter().chain([(12, U32), (13, U64), (16, BF16)]).find(|it| it.0 == element);
    let kind = if element == 8 { "strings".to_owned() } else { format!("elements of ONNX's type {element}") };
    known.map(|it| it.1).ok_or_else(|| format!("{kind} are not supported").into())
}

/// Where a tensor's bytes lie, from the model's folder.
pub fn location(tensor: &Tensor) -> Built<PathBuf> {
    let written = proto::lookup(&tensor.external, "location").unwrap_or_default();
    let path = PathBuf::from(written.replace('\\', "/"));
    let parts = Vec::from_iter(path.components().filter(|part| *part != Component::CurDir));
    match !parts.is_empty() && parts.iter().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(PathBuf::from_iter(parts)),
        false => Err(outside(tensor, written)),
    }
}

fn outside(tensor: &Tensor, location: &str) -> Unfit {
    let cause = format!("tensor `{}` has its data in `{location}`, which is outside the model's folder", tensor.name);
    Unfit::from(cause).with_hint("save the model again, with its data file beside it")
}

pub struct DataFiles {
    model: Arc<OpenFile>,
    /// Where the model's bytes start in memory. A tensor's own are a part of them.
    address: usize,
    /// By where they really are.
    open: RefCell<BTreeMap<PathBuf, DataFile>>,
}

struct DataFile {
    shard: Arc<OpenFile>,
    /// The addresses of the tensors that have been read from it, and all their bytes.
    tensors: BTreeSet<usize>,
    claimed: u64,
}

impl DataFiles {
    pub fn new(model: OpenFile, bytes: &[u8]) -> Self {
        Self { model: model.into(), address: bytes.as_ptr().addr(), open: RefCell::default() }
    }

    pub fn constant(&self, tensor: &Tensor) -> Built<Constant> {
        let wrong = |complaint: String| {
            let cause = format!("tensor `{}` of shape {:?} {complaint}", tensor.name, tensor.dims);
            Unfit::from(cause).with_hint("the file is damaged; download or export it again")
        };
        let (stored_as, dtype) = (stored_as(tensor.element.into())?, dtype(tensor.element.into())?);
        let shape: Option<Vec<usize>> =
            tensor.dims.iter().map(|&dim| u32::try_from(dim).ok().map(|it| it as usize)).collect();
        let bytes =
            |shape: &Vec<usize>| shape.iter().try_fold(stored_as.bitsize() / 8, |all, &dim| all.checked_mul(dim));
        let (length, shape) =
            shape.as_ref().and_then(bytes).zip(shape).ok_or_else(|| wrong("cannot exist".to_owned()))?;
        let count = length / (stored_as.bitsize() / 8);

        let place = match tensor.is_external {
            true => Some(self.external(tensor, length)?),
            false if tensor.raw.is_empty() => None,
            false if tensor.raw.len() != length => return Err(wrong(format!("holds {} bytes", tensor.raw.len()))),
            false => Some((self.model.clone(), (tensor.raw.as_ptr().addr() - self.address) as u64)),
        };
        let data = match place {
            Some((shard, offset))
                if count >= STREAMED && matches!(stored_as, Dtype::F32 | Dtype::F16 | Dtype::BF16) =>
            {
                return Ok(Constant::Stored(Stored {
                    derived: None,
                    name: tensor.name.clone(),
                    shard,
                    offset,
                    dtype: stored_as,
                    shape,
                }));
            }
            Some((shard, offset)) if tensor.is_external => {
                let mut bytes = vec![0; length];
                shard
                    .file
                    .read_exact_at(&mut bytes, offset)
                    .map_err(|error| wrong(format!("cannot be read: {error}")))?;
                from_bytes(&bytes, stored_as, &shape)
            }
            Some(_) => from_bytes(&tensor.raw, stored_as, &shape),
            None => from_fields(tensor, stored_as, &shape),
        };
        match data.len() {
            held if held == count => Ok(Constant::Data(dtype, data)),
            held => Err(wrong(format!("holds {held} numbers"))),
        }
    }

    /// The file that holds so many bytes of it, and where they start.
    fn external(&self, tensor: &Tensor, length: usize) -> Built<(Arc<OpenFile>, u64)> {
        let name = location(tensor)?;
        let unfit = |complaint: String| {
            let cause = format!("tensor `{}` has its data in `{}`, which {complaint}", tensor.name, name.display());
            Unfit::from(cause).with_hint("put the whole data file beside the model")
        };
        let path = self.model.path.with_file_name(&name);
        let unopened = |error| unfit(format!("cannot be opened: {error}"));
        let mut open = self.open.borrow_mut();
        let data = match open.entry(path.canonicalize().map_err(unopened)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(real) => {
                // The Hub's cache links the model and its data alike into one other folder.
                let folders = [
                    self.model.path.with_file_name(".").canonicalize(),
                    self.model.path.canonicalize().map(|it| it.with_file_name("")),
                ];
                if !folders.iter().flatten().any(|folder| real.key().starts_with(folder)) {
                    return Err(outside(tensor, &name.to_string_lossy()));
                } else if !real.key().is_file() {
                    return Err(unfit("is no file".to_owned()));
                }
                let shard = OpenFile { file: File::open(&path).map_err(unopened)?, path }.into();
                real.insert(DataFile { shard, tensors: BTreeSet::new(), claimed: 0 })
            }
        };
        let offset = proto::lookup(&tensor.external, "offset").map_or(Some(0), |it| it.parse::<u64>().ok());
        let size = data.shard.file.metadata().map_or(0, |it| it.len());
        let is_inside = |offset: &u64| offset.saturating_add(length as u64) <= size;
        let offset = offset.filter(is_inside).ok_or_else(|| unfit(format!("ends too soon, at {size} bytes")))?;
        if data.tensors.insert(std::ptr::from_ref(tensor).addr()) {
            data.claimed += length as u64;
        }
        match data.claimed <= MOST_USES * size.max(1 << 20) {
            true => Ok((data.shard.clone(), offset)),
            false => Err(unfit("is far smaller than all the tensors that name it".to_owned())),
        }
    }
}

fn from_bytes(bytes: &[u8], dtype: Dtype, shape: &[usize]) -> Data {
    fn each<const N: usize, T>(bytes: &[u8], shape: &[usize], read: impl Fn([u8; N]) -> T) -> Array<T> {
        Array::new(shape, bytes.as_chunks().0.iter().copied().map(read))
    }
    match dtype {
        Dtype::F32 => Data::Floats(each(bytes, shape, f32::from_le_bytes)),
        Dtype::F16 => Data::Floats(each(bytes, shape, |it| f16::from_le_bytes(it).into())),
        Dtype::BF16 => Data::Floats(each(bytes, shape, |it| bf16::from_le_bytes(it).into())),
        Dtype::F64 => Data::Floats(each(bytes, shape, |it| f64::from_le_bytes(it) as f32)),
        Dtype::BOOL => Data::Ints(each(bytes, shape, |[it]| (it != 0).into())),
        Dtype::U8 => Data::Ints(each(bytes, shape, |[it]| it.into())),
        Dtype::I8 => Data::Ints(each(bytes, shape, |[it]| (it as i8).into())),
        Dtype::U16 => Data::Ints(each(bytes, shape, |it| u16::from_le_bytes(it).into())),
        Dtype::I16 => Data::Ints(each(bytes, shape, |it| i16::from_le_bytes(it).into())),
        Dtype::U32 => Data::Ints(each(bytes, shape, |it| u32::from_le_bytes(it).into())),
        Dtype::I32 => Data::Ints(each(bytes, shape, |it| i32::from_le_bytes(it).into())),
        _ => Data::Ints(each(bytes, shape, i64::from_le_bytes)),
    }
}

fn from_fields(tensor: &Tensor, dtype: Dtype, shape: &[usize]) -> Data {
    let bits = tensor.int32s.iter().map(|&it| it as u16);
    match dtype {
        Dtype::F32 => Data::Floats(Array::new(shape, tensor.floats.clone())),
        Dtype::F16 => Data::Floats(Array::new(shape, bits.map(|it| f16::from_bits(it).into()))),
        Dtype::BF16 => Data::Floats(Array::new(shape, bits.map(|it| bf16::from_bits(it).into()))),
        Dtype::F64 => Data::Floats(Array::new(shape, tensor.doubles.iter().map(|&it| it as f32))),
        Dtype::I64 => Data::Ints(Array::new(shape, tensor.int64s.clone())),
        Dtype::U32 | Dtype::U64 => Data::Ints(Array::new(shape, tensor.uint64s.iter().map(|&it| it as i64))),
        _ => Data::Ints(Array::new(shape, tensor.int32s.iter().map(|&it| it.into()))),
    }
}
