//! The ways in which a delegate holds a tensor, and how much each can hold.

use modelcut_formats::pte::gpu::{self, Dtype, Home, Storage, TEXTURE_3D};
use modelcut_formats::pte::write::{Blob, Extent};

use crate::ir::{DType, TensorType};
use crate::target::executorch::backend::extents;

/// The most workgroups along one axis of a dispatch that Vulkan guarantees, and that Adreno has.
pub const WORKGROUPS: usize = 65_535;
/// For a shader that lines all its threads up along one axis.
pub const THREADS_IN_LINE: usize = 64 * WORKGROUPS;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A texel holds four neighbours along the last axis, as products want them.
    Texture,
    /// A texture of fp16.
    Half,
    /// A texel holds four channels of a pixel, as convolutions want them.
    Image,
    /// A buffer, for a value that is too long for a texture or has too many axes.
    Large,
    /// For attention over a cache, which can be longer than a texture.
    Buffer,
    /// One of fp16, for a window's cache.
    HalfBuffer,
    /// A buffer that keeps its contents from call to call.
    Cache(Dtype),
    /// A texture that is filled once, at load.
    Table,
    /// A texture of bytes.
    ZeroPoints,
    /// An integer that the method passes in a tensor, which older backends insist on.
    Position,
    Constant(Blob, Dtype),
}

impl Kind {
    /// As the estimate sees such a tensor. Its place among the constants, or its allocation, comes later.
    pub fn describe(self, shape: &[Extent]) -> Option<gpu::Tensor> {
        let (dtype, storage, home) = match self {
            Self::Texture | Self::Image => (Dtype::F32, Storage::Texture3d, Home::Shared(0)),
            Self::Half => (Dtype::F16, Storage::Texture3d, Home::Shared(0)),
            Self::Buffer | Self::Large => (Dtype::F32, Storage::Buffer, Home::Shared(0)),
            Self::HalfBuffer => (Dtype::F16, Storage::Buffer, Home::Shared(0)),
            Self::Cache(dtype) => (dtype, Storage::Buffer, Home::Own),
            Self::Table => (Dtype::F32, Storage::Texture3d, Home::Own),
            Self::ZeroPoints => (Dtype::I8, Storage::Texture3d, Home::Shared(0)),
            Self::Constant(_, dtype) => (dtype, Storage::Texture3d, Home::Constant(0)),
            Self::Position => return None,
        };
        let dims = shape.iter().map(|extent| extent.bound() as u64).collect();
        Some(gpu::Tensor { dtype, dims, storage, packed: self.packed(), home })
    }

    /// The axis, counted from the last, of which a texel holds four elements.
    pub fn packed(self) -> usize {
        if self == Self::Image { 2 } else { 0 }
    }

    /// Whether every phone can hold such a value so.
    pub fn holds(self, ty: &TensorType) -> bool {
        let fits = match self {
            Self::Large => ty.shape.len() <= 8 && ty.elements() <= THREADS_IN_LINE,
            _ => ty.shape.len() <= 4 && self.texels(ty).iter().all(|&side| side as u64 <= TEXTURE_3D),
        };
        fits && ty.dtype == DType::F32 && !ty.can_be_empty()
    }

    /// The sides of its texture.
    pub fn texels(self, ty: &TensorType) -> [usize; 3] {
        self.describe(&extents(&ty.shape, None)).map_or([0; 3], |it| it.extents().map(|side| side as usize))
    }
}
