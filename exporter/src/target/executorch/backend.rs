//! The tensors of a method in the making, and how a backend sees them.

use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_formats::pte::write::{Delegate, Element};

use crate::ir::{DType, Dim};

/// What lowering must know of a backend.
pub trait Backend {
    /// What the file holds of one call of it.
    type Graph: Delegate + 'static;
    type Node;
    /// How a delegate holds a tensor.
    type Kind: Copy;
    /// The kind of a tensor of floats that comes from outside.
    const FLOAT: Self::Kind;

    /// What the method holds a tensor in while it passes from one delegate to another.
    fn element(_kind: Self::Kind) -> Element {
        Element::F32
    }

    /// Those of the `tensors` that are arguments come in the order of the arguments.
    fn delegate(&mut self, nodes: Vec<Self::Node>, tensors: &[Member<Self::Kind>]) -> Self::Graph;
}

/// A tensor as one delegate sees it.
pub struct Member<'a, Kind> {
    pub tensor: Tensor,
    pub kind: Kind,
    pub shape: &'a [Extent],
    pub argument: Option<Argument>,
}

/// A tensor's place among a delegate's arguments.
#[derive(Clone, Copy)]
pub struct Argument {
    pub position: u32,
    pub is_output: bool,
}

/// Its number is unique in the method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tensor(pub u32);

/// With no symbol larger than a `chunk`.
pub fn extents(shape: &[Dim], chunk: Option<usize>) -> Vec<Extent> {
    let bound = |dim: &Dim| chunk.map_or_else(|| dim.bound(), |chunk| dim.at(&|symbol| symbol.max.min(chunk)));
    shape.iter().map(|dim| dim.constant().map_or_else(|| UpTo(bound(dim)), Fixed)).collect()
}

pub fn element(dtype: DType) -> Element {
    match dtype {
        DType::F32 => Element::F32,
        DType::I64 => Element::I64,
        DType::Bool => Element::Bool,
        DType::I32 => Element::I32,
        DType::I8 => Element::I8,
        DType::U8 => Element::U8,
    }
}

pub fn with_width(mut shape: Vec<Extent>, width: usize) -> Vec<Extent> {
    shape.pop();
    shape.push(Fixed(width));
    shape
}

/// The shape of an element-wise result.
pub fn broadcast(a: &[Extent], b: &[Extent]) -> Vec<Extent> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == Fixed(1) {
            *extent = other;
        }
    }
    shape
}
