//! A Vulkan delegate's graph as plain values: what the writer takes, the reader finds and the estimate reads.

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    pub calls: Vec<Call>,
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub operator: String,
    /// Indices of values. The result comes last; several results make a list.
    pub arguments: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    Double(f64),
    Bool(bool),
    Text(&'static str),
    Ints(Vec<i64>),
    Doubles(Vec<f64>),
    /// An integer that changes from call to call.
    Symbol,
    /// Indices of earlier values.
    List(Vec<u32>),
    Tensor(Tensor),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: Dtype,
    /// Upper bounds.
    pub dims: Vec<u64>,
    pub storage: Storage,
    /// The dimension, counted from the last, of which a texel holds four elements.
    pub packed: usize,
    pub home: Home,
}

/// With the numbers of `VkDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype(pub i8);

/// With the numbers of `VkStorageType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Buffer = 0,
    Texture3d = 1,
    Texture2d = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// An entry in the graph's table of constants. The operator that reads it chooses its storage.
    Constant(u32),
    /// An allocation for tensors that are never alive together.
    Shared(u32),
    Own,
}

impl Dtype {
    pub const U8: Self = Self(1);
    pub const I8: Self = Self(2);
    pub const I32: Self = Self(3);
    pub const F16: Self = Self(4);
    pub const F32: Self = Self(5);

    const KNOWN: [(&str, u64); 8] =
        [("bool", 1), ("uint8", 1), ("int8", 1), ("int32", 4), ("fp16", 2), ("fp32", 4), ("fp64", 8), ("int64", 8)];

    pub fn name(self) -> &'static str {
        self.known().0
    }

    pub fn bytes(self) -> u64 {
        self.known().1
    }

    fn known(self) -> (&'static str, u64) {
        usize::try_from(self.0).ok().and_then(|number| Self::KNOWN.get(number)).copied().unwrap_or(("unknown", 8))
    }
}

impl Tensor {
    pub fn is_constant(&self) -> bool {
        matches!(self.home, Home::Constant(_))
    }

    /// The size of a dimension, counted from the last, which is 1 if there is no such.
    pub fn size(&self, from_last: usize) -> u64 {
        self.dims.iter().rev().nth(from_last).copied().unwrap_or(1)
    }

    pub fn elements(&self) -> u64 {
        product(self.dims.iter().copied())
    }

    /// The bytes of its elements, as a buffer holds them.
    pub fn dense_bytes(&self) -> u64 {
        self.elements().saturating_mul(self.dtype.bytes())
    }

    /// Width, height and depth in texels. The dimensions before the last three stack along the depth.
    pub fn extents(&self) -> [u64; 3] {
        let [width, height, depth] =
            [0, 1, 2].map(|axis| if axis == self.packed { self.size(axis).div_ceil(4) } else { self.size(axis) });
        [width, height, product(self.dims.iter().rev().skip(3).copied().chain([depth]))]
    }

    /// The bytes that it takes on the GPU. Drivers lay a texture out in tiles, taken to be 8 texels a side.
    pub fn bytes(&self) -> u64 {
        if self.storage == Storage::Buffer {
            return self.dense_bytes();
        }
        let [width, height, depth] = self.extents();
        product([width.div_ceil(8), height.div_ceil(8), depth, 8 * 8 * 4, self.dtype.bytes()])
    }
}

impl Graph {
    pub fn tensor(&self, id: u32) -> Option<&Tensor> {
        match self.values.get(id as usize)? {
            Value::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The indices of a call's arguments, with each list replaced by its items.
    pub fn operands<'a>(&'a self, call: &'a Call) -> impl Iterator<Item = u32> {
        let items = |id: &'a u32| match self.values.get(*id as usize) {
            Some(Value::List(items)) => items.as_slice(),
            _ => std::slice::from_ref(id),
        };
        call.arguments.iter().flat_map(items).copied()
    }

    pub fn tensors_of<'a>(&'a self, call: &'a Call) -> Vec<&'a Tensor> {
        self.operands(call).filter_map(|id| self.tensor(id)).collect()
    }
}

/// Sizes come from the file, so sums and products of them saturate.
pub(super) fn product(factors: impl IntoIterator<Item = u64>) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

pub(super) fn sum(terms: impl IntoIterator<Item = u64>) -> u64 {
    terms.into_iter().fold(0, u64::saturating_add)
}
