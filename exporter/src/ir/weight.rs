//! Handles to matrices. Their values are read when needed, a block of rows at a time.

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use modelcut_manifests::export::WeightRole;

use crate::error::{Error, Result};
use crate::import::hf::checkpoint::Stored;
use crate::math::Matrix;

/// Elements in a block of rows: enough to keep a core busy, few enough to stay in its cache.
pub const BLOCK_ELEMENTS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WeightId(usize);

#[derive(Default)]
pub struct Weights(Vec<Weight>);

impl Weights {
    pub fn add(&mut self, weight: Weight) -> WeightId {
        self.0.push(weight);
        WeightId(self.0.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WeightId, &Weight)> {
        self.0.iter().enumerate().map(|(index, weight)| (WeightId(index), weight))
    }
}

impl Index<WeightId> for Weights {
    type Output = Weight;

    fn index(&self, id: WeightId) -> &Weight {
        &self.0[id.0]
    }
}

impl IndexMut<WeightId> for Weights {
    fn index_mut(&mut self, id: WeightId) -> &mut Weight {
        &mut self.0[id.0]
    }
}

/// A matrix with a row for each output.
pub struct Weight {
    /// The layer's name in the checkpoint, or our own for a matrix that we add.
    pub name: String,
    pub role: WeightRole,
    pub rows: usize,
    pub columns: usize,
    source: Source,
    edits: Vec<Edit>,
}

enum Source {
    Stored(Stored),
    /// A square tensor whose columns are the rows.
    Transposed(Stored),
    /// A tensor of this shape, with zeros below it and to its right.
    Padded(Stored, [usize; 2]),
    Computed(Matrix),
}

/// A change that is applied whenever a weight is read.
pub enum Edit {
    ScaleColumns(Vec<f32>),
    ScaleRows(Vec<f32>),
    /// The layer now reads `rotation * x` where it read `x`.
    RotateInput(Arc<Matrix>),
    /// The layer now writes `rotation * y` where it wrote `y`.
    RotateOutput(Arc<Matrix>),
}

impl Weight {
    pub fn stored(name: &str, role: WeightRole, tensor: Stored, [rows, columns]: [usize; 2]) -> Self {
        Self { name: name.to_owned(), role, rows, columns, source: Source::Stored(tensor), edits: Vec::new() }
    }

    pub fn transposed(name: &str, tensor: Stored, side: usize) -> Self {
        let (role, source) = (WeightRole::Layer, Source::Transposed(tensor));
        Self { name: name.to_owned(), role, rows: side, columns: side, source, edits: Vec::new() }
    }

    pub fn padded(name: &str, tensor: Stored, stored: [usize; 2], shape: [usize; 2]) -> Self {
        let plain = Self::stored(name, WeightRole::Layer, tensor.clone(), shape);
        if stored == shape { plain } else { Self { source: Source::Padded(tensor, stored), ..plain } }
    }

    pub fn auxiliary(name: &str, values: Matrix) -> Self {
        let (rows, columns, role) = (values.rows(), values.columns(), WeightRole::Auxiliary);
        Self { name: name.to_owned(), role, rows, columns, source: Source::Computed(values), edits: Vec::new() }
    }

    pub fn edit(&mut self, edit: Edit) {
        self.edits.push(edit);
    }

    pub fn count(&self) -> u64 {
        (self.rows * self.columns) as u64
    }

    /// The ranges of rows in which to read the whole matrix.
    pub fn blocks(&self) -> Vec<Range<usize>> {
        let step =
            if self.mixes_rows() { self.rows } else { (BLOCK_ELEMENTS / self.columns).next_multiple_of(16).max(16) };
        (0..self.rows).step_by(step).map(|start| start..self.rows.min(start + step)).collect()
    }

    pub fn read_all(&self) -> Result<Matrix> {
        self.read(0..self.rows)
    }

    pub fn read(&self, rows: Range<usize>) -> Result<Matrix> {
        if self.mixes_rows() && rows.len() < self.rows {
            return Ok(self.read_all()?.slice(rows));
        }
        let mut block = match &self.source {
            Source::Stored(tensor) => {
                Matrix::new(self.columns, tensor.read(rows.start * self.columns..rows.end * self.columns)?)
            }
            Source::Transposed(tensor) => {
                let stored = Matrix::new(self.rows, tensor.read(0..self.rows * self.columns)?);
                Matrix::from_fn(self.rows, self.columns, |row, column| stored.row(column)[row])
            }
            &Source::Padded(ref tensor, [height, width]) => {
                let stored = tensor.read(rows.start.min(height) * width..rows.end.min(height) * width)?;
                let mut block = Matrix::zeros(rows.len(), self.columns);
                block
                    .iter_rows_mut()
                    .zip(stored.chunks(width))
                    .for_each(|(row, stored)| row[..width].copy_from_slice(stored));
                block
            }
            Source::Computed(values) => values.slice(rows.clone()),
        };
        for edit in &self.edits {
            match edit {
                Edit::ScaleColumns(factors) => block.scale_columns(factors),
                Edit::ScaleRows(factors) => {
                    let rows = block.iter_rows_mut().zip(&factors[rows.clone()]);
                    rows.for_each(|(row, factor)| row.iter_mut().for_each(|weight| *weight *= factor));
                }
                Edit::RotateInput(rotation) => block = Matrix::product(block.view(), rotation.view().transpose()),
                Edit::RotateOutput(rotation) => block = Matrix::product(rotation.view(), block.view()),
            }
        }
        Ok(block)
    }

    /// An error that names the file that the weight came from.
    pub fn error(&self, complaint: &str, hint: &str) -> Error {
        match &self.source {
            Source::Stored(tensor) | Source::Transposed(tensor) | Source::Padded(tensor, _) => {
                tensor.error(complaint, hint)
            }
            Source::Computed(_) => Error::new(self.name.as_ref(), complaint, hint),
        }
    }

    fn mixes_rows(&self) -> bool {
        matches!(self.source, Source::Transposed(_))
            || self.edits.iter().any(|edit| matches!(edit, Edit::RotateOutput(_)))
    }
}
