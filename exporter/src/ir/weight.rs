//! Handles to matrices. Their values are read when needed, a block of rows at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use modelcut_io::{Digest, Hasher};
use modelcut_manifests::export::WeightRole;

use super::{Derived, Stored};
use crate::error::{Error, Result, refusal};
use crate::math::{self, Matrix, quick_product};

/// Elements in a block of rows: enough to keep a core busy, few enough to stay in its cache.
pub const BLOCK_ELEMENTS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WeightId(pub usize);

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

    /// All that decides their values, besides the files in which they are stored.
    pub fn describe(&self, hasher: &mut Hasher) {
        let floats = |values: &[f32]| Digest::of(bytemuck::cast_slice::<_, u8>(values));
        let place = |tensor: &Stored| format!("{:?}", (&tensor.name, tensor.offset, &tensor.shape));
        // One rotation serves most layers.
        let mut rotations = BTreeMap::new();
        let mut turn = |it: &Arc<Matrix>| *rotations.entry(Arc::as_ptr(it)).or_insert_with(|| floats(it.values()));
        for Weight { name, role, rows, columns, storage, edits, .. } in &self.0 {
            hasher.update(format!("{:?}", (name, role, rows, columns, discriminant(storage))));
            hasher.update(match storage {
                Storage::Stored(it) | Storage::Transposed(it) | Storage::Padded(it, _) | Storage::Extended(it) => {
                    place(it)
                }
                Storage::Computed(values) => floats(values.values()).to_string(),
                Storage::Zeros => String::new(),
                Storage::Derived(it) => format!("{:p}", Arc::as_ptr(it)),
            });
            for edit in edits {
                let operand = match edit {
                    Edit::ScaleColumns(factors) | Edit::ScaleRows(factors) => floats(factors),
                    Edit::RotateInput(rotation) | Edit::RotateOutput(rotation) => turn(rotation),
                    Edit::ChannelsLast(channels) => Digest::of(channels.to_ne_bytes()),
                };
                hasher.update(format!("{:?}{operand}", discriminant(edit)));
            }
        }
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
    /// Whether its values are those that its precision can hold, so that any edit or refitting would only lose.
    pub is_on_grid: bool,
    /// Whether it is a table that holds an embedding for each layer.
    pub is_per_layer: bool,
    storage: Storage,
    edits: Vec<Edit>,
}

pub enum Storage {
    Stored(Stored),
    /// A tensor whose columns are the rows.
    Transposed(Stored),
    /// A tensor of this shape, with zeros below it and to its right.
    Padded(Stored, [usize; 2]),
    /// A table whose first row also stands for each row that it lacks.
    Extended(Stored),
    Computed(Matrix),
    Zeros,
    /// Only in a model that tuning makes for a moment, and that shares nothing.
    Derived(Arc<dyn Derived>),
}

/// A change that is applied whenever a weight is read.
pub enum Edit {
    ScaleColumns(Vec<f32>),
    ScaleRows(Vec<f32>),
    /// Each row is now `rotation * row`. If that is orthogonal, the layer reads `rotation * x` where it read `x`.
    RotateInput(Arc<Matrix>),
    /// The layer now writes `rotation * y` where it wrote `y`.
    RotateOutput(Arc<Matrix>),
    /// A filter of so many channels now has them after the places of its window.
    ChannelsLast(usize),
}

impl Weight {
    pub fn new(name: &str, role: WeightRole, storage: Storage, [rows, columns]: [usize; 2]) -> Self {
        Self {
            name: name.to_owned(),
            role,
            rows,
            columns,
            is_on_grid: false,
            is_per_layer: false,
            storage,
            edits: Vec::new(),
        }
    }

    pub fn stored(name: &str, role: WeightRole, tensor: Stored, shape: [usize; 2]) -> Self {
        Self::new(name, role, Storage::Stored(tensor), shape)
    }

    pub fn auxiliary(name: &str, values: Matrix) -> Self {
        let shape = [values.rows(), values.columns()];
        Self::new(name, WeightRole::Auxiliary, Storage::Computed(values), shape)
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

    /// The same, in pieces that are large enough to share among cores.
    pub fn stretches(&self) -> Vec<Range<usize>> {
        self.blocks().chunks(64).map(|blocks| blocks[0].start..blocks[blocks.len() - 1].end).collect()
    }

    pub fn read_all(&self) -> Result<Matrix> {
        self.read(0..self.rows)
    }

    /// As [`Self::read_all`], without a copy if it is at hand.
    pub fn whole(&self) -> Result<Cow<'_, Matrix>> {
        match &self.storage {
            Storage::Computed(values) if self.edits.is_empty() => Ok(Cow::Borrowed(values)),
            _ => self.read_all().map(Cow::Owned),
        }
    }

    /// Holds only a block at a time.
    pub fn for_each_row(&self, mut visit: impl FnMut(&[f32])) -> Result<()> {
        self.blocks().into_iter().try_for_each(|rows| self.read(rows).map(|it| it.iter_rows().for_each(&mut visit)))
    }

    /// Each column's share of a row's energy, summed over the rows. They count alike, since each has its own scale.
    pub fn column_energies(&self) -> Result<Vec<f32>> {
        let mut energies = vec![0.0; self.columns];
        self.for_each_row(|row| {
            math::vectorized!({
                let share = math::dot(row, row).max(1e-20).recip();
                energies.iter_mut().zip(row).for_each(|(energy, x)| *energy += share * x * x);
            });
        })?;
        Ok(energies)
    }

    pub fn pick_rows(&self, rows: impl IntoIterator<Item = usize>) -> Result<Matrix> {
        let (rows, whole) = (Vec::from_iter(rows), self.mixes_rows().then(|| self.read_all()).transpose()?);
        let row =
            |&row: &usize| whole.as_ref().map_or_else(|| self.unedited(row..row + 1), |it| Ok(it.slice(row..row + 1)));
        let block = Matrix::stacked(self.columns, rows.iter().map(row).collect::<Result<_>>()?);
        Ok(if whole.is_some() { block } else { self.edited(block, rows.into_iter()) })
    }

    pub fn read(&self, rows: Range<usize>) -> Result<Matrix> {
        if self.mixes_rows() && rows.len() < self.rows {
            return Ok(self.read_all()?.slice(rows));
        }
        Ok(self.edited(self.unedited(rows.clone())?, rows))
    }

    fn unedited(&self, rows: Range<usize>) -> Result<Matrix> {
        Ok(match &self.storage {
            Storage::Stored(tensor) => {
                Matrix::new(self.columns, tensor.read(rows.start * self.columns..rows.end * self.columns)?)
            }
            Storage::Transposed(tensor) => {
                let stored = Matrix::new(self.rows, tensor.read(0..self.rows * self.columns)?);
                Matrix::from_fn(self.rows, self.columns, |row, column| stored.row(column)[row])
            }
            &Storage::Padded(ref tensor, [height, width]) => {
                let stored = tensor.read(rows.start.min(height) * width..rows.end.min(height) * width)?;
                let mut block = Matrix::zeros(rows.len(), self.columns);
                block.iter_rows_mut().zip(stored.chunks(width)).for_each(|(to, row)| to[..width].copy_from_slice(row));
                block
            }
            Storage::Extended(tensor) => {
                let [start, end] = [rows.start, rows.end].map(|row| row.min(tensor.shape[0]));
                let mut values = tensor.read(start * self.columns..end * self.columns)?;
                if end < rows.end {
                    values.extend(tensor.read(0..self.columns)?.repeat(rows.len() - (end - start)));
                }
                Matrix::new(self.columns, values)
            }
            Storage::Computed(values) => values.slice(rows),
            Storage::Zeros => Matrix::zeros(rows.len(), self.columns),
            Storage::Derived(it) => Matrix::new(self.columns, it.rows(rows)?),
        })
    }

    fn edited(&self, mut block: Matrix, rows: impl Iterator<Item = usize> + Clone) -> Matrix {
        for edit in &self.edits {
            match edit {
                Edit::ScaleColumns(factors) => block.scale_columns(factors),
                Edit::ScaleRows(factors) => {
                    let rows = block.iter_rows_mut().zip(rows.clone().map(|row| factors[row]));
                    rows.for_each(|(row, factor)| row.iter_mut().for_each(|weight| *weight *= factor));
                }
                &Edit::ChannelsLast(channels) => {
                    let places = self.columns / channels;
                    let moved = |row, column| block.row(row)[column % channels * places + column / channels];
                    if places > 1 && channels > 1 {
                        block = Matrix::from_fn(block.rows(), self.columns, moved);
                    }
                }
                Edit::RotateInput(rotation) => block = quick_product(block.view(), rotation.view().transpose()),
                Edit::RotateOutput(rotation) => block = quick_product(rotation.view(), block.view()),
            }
        }
        block
    }

    /// An error that names the file that the weight came from.
    pub fn error(&self, complaint: &str, hint: &str) -> Error {
        match &self.storage {
            Storage::Stored(it) | Storage::Transposed(it) | Storage::Padded(it, _) | Storage::Extended(it) => {
                it.error(complaint, hint)
            }
            Storage::Computed(_) | Storage::Zeros | Storage::Derived(_) => refusal(self.name.as_ref(), complaint, hint),
        }
    }

    pub fn overflow(&self) -> Error {
        self.error("gets inputs that overflow in fp32", "check that the checkpoint runs in transformers")
    }

    fn mixes_rows(&self) -> bool {
        matches!(self.storage, Storage::Transposed(_))
            || self.edits.iter().any(|edit| matches!(edit, Edit::RotateOutput(_)))
    }
}
