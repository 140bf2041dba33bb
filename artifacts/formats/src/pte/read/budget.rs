//! A bound on the work spent walking FlatBuffers.
//!
//! Offsets can be shared, so a small file can describe an enormous tree. Every list, shape and
//! string therefore goes through here before it is walked or copied.

use std::cell::Cell;

use planus::{Vector, VectorRead};

use super::Fault;
use super::summary::{TensorType, scalar_type};
use crate::tables::program::{Dynamism, TensorRef};

/// Far above real use: a language model has some ten thousand values and calls.
const STEPS: usize = 1 << 23;

pub struct Budget(Cell<usize>);

impl Budget {
    /// The price of a record that is kept, so that memory is bounded as well as time.
    pub const RECORD: usize = 8;

    pub fn new() -> Self {
        Self(Cell::new(STEPS))
    }

    pub fn spend(&self, steps: usize) -> Result<(), Fault> {
        self.0.set(self.0.get().checked_sub(steps).ok_or(Fault::TooLarge("8 million entries"))?);
        Ok(())
    }

    /// A list that is about to be walked. An absent one is empty.
    pub fn list<'a, T>(&self, list: Option<Vector<'a, T>>) -> Result<Vector<'a, T>, Fault> {
        let list = list.unwrap_or(Vector::new_empty());
        self.spend(list.len())?;
        Ok(list)
    }

    pub fn text(&self, text: Option<&str>) -> Result<String, Fault> {
        let text = text.unwrap_or_default();
        self.spend((text.len() / 8).saturating_add(1))?;
        Ok(text.to_owned())
    }

    pub fn tensor_type(&self, tensor: TensorRef) -> Result<TensorType, Fault> {
        Ok(TensorType {
            dtype: scalar_type(tensor.scalar_type()?).0.to_owned(),
            dims: self.dims(tensor.sizes()?)?,
            dynamic: tensor.shape_dynamism()? != Dynamism::Static,
        })
    }

    pub fn dims<'a, T>(&self, dims: Option<Vector<'a, T>>) -> Result<Vec<u64>, Fault>
    where
        T: VectorRead<'a> + TryInto<u64> + 'a,
    {
        let size = |dim: T| dim.try_into().map_err(|_| Fault::damaged("a tensor has a negative size"));
        self.list(dims)?.iter().map(size).collect()
    }
}

/// The entry of `list` that an index from the file names.
pub fn entry<'a, T: VectorRead<'a>>(
    list: Option<Vector<'a, T>>,
    index: impl TryInto<usize>,
    what: &str,
) -> Result<T, Fault> {
    let found = list.zip(index.try_into().ok()).and_then(|(list, index)| list.get(index));
    found.ok_or_else(|| Fault::absent(what))
}
