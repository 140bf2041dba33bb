//! Turns the calls and tensors of one delegate into the backend's graph.

use std::collections::BTreeMap;
use std::rc::Rc;

use modelcut_formats::pte::gpu::{self, Needs, Value};
use modelcut_formats::pte::write::{Blob, Element, VulkanGraph};

use super::kind::Kind;
use super::layouts::Layouts;
use super::tiles::Tiles;
use crate::ir::{self, WeightId};
use crate::target::executorch::{self, Backend, Member, Tensor};

#[derive(Default)]
pub struct Vulkan {
    /// The most work that the GPU may be given at once.
    pub submission_flop: u64,
    /// A delegate with more work than so many full submissions ends at its next one.
    pub cut_after: u64,
    pub economy: Economy,
    /// How each value of the method in hand is stored.
    pub kinds: Vec<Kind>,
    pub readers: Vec<Vec<ir::Value>>,
    /// Of that method, unless it is made of sequences alone.
    pub layouts: Option<Rc<Layouts>>,
    /// Whether the weights are rounded so far that fp16 is enough for a cache.
    pub has_narrow_caches: bool,
    /// Whether that method's GELU is worth six more calls.
    pub has_fine_gelu: bool,
    /// The matrices that follow each other in one blob, by the first.
    pub stacked: BTreeMap<WeightId, Blob>,
    /// Those that have their inputs first.
    pub transposed: BTreeMap<WeightId, Blob>,
    /// Of the matrices that are repacked.
    pub tiles: BTreeMap<WeightId, Tiles>,
    /// Of each delegate that has been built.
    pub needs: Vec<Needs>,
}

/// What a model gives up to fit the GPU's memory.
#[derive(Clone, Copy, Default)]
pub struct Economy {
    /// Whether 4-bit layers multiply floats, which spares them the sums that rounded inputs need.
    pub has_no_sums: bool,
    /// The layer of a decoder from which XNNPACK takes over.
    pub cpu_from: Option<WeightId>,
}

pub type Lowering<'a, 'b> = executorch::Lowering<'a, 'b, Vulkan>;

pub struct Call {
    pub operator: &'static str,
    pub arguments: Vec<Argument>,
    pub work: u64,
}

#[derive(Clone)]
pub enum Argument {
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    Plain(Value),
}

impl Backend for Vulkan {
    type Graph = VulkanGraph;
    type Node = Call;
    type Kind = Kind;
    const FLOAT: Kind = Kind::Texture;

    fn element(kind: Kind) -> Element {
        if matches!(kind, Kind::Half | Kind::HalfBuffer) { Element::F16 } else { Element::F32 }
    }

    fn delegate(&mut self, calls: Vec<Call>, tensors: &[Member<Kind>]) -> VulkanGraph {
        let mut built = VulkanGraph::default();
        let mut ids = BTreeMap::new();
        for member in tensors {
            let mut tensor = member.kind.describe(member.shape);
            if let (Kind::Constant(blob, _), Some(tensor)) = (member.kind, &mut tensor) {
                tensor.home = built.constant(blob, tensor.dense_bytes());
            }
            let id = built.value(tensor.map_or(Value::Symbol, Value::Tensor));
            ids.insert(member.tensor, id);
            match member.argument {
                Some(argument) if argument.is_output => built.graph.outputs.push(id),
                Some(_) => built.graph.inputs.push(id),
                None => {}
            }
        }
        for Call { operator, arguments, .. } in calls {
            let id = |argument| match argument {
                Argument::Tensor(tensor) => ids[&tensor],
                Argument::Tensors(items) => built.value(Value::List(items.iter().map(|item| ids[item]).collect())),
                Argument::Plain(value) => built.value(value),
            };
            let arguments = arguments.into_iter().map(id).collect();
            built.graph.calls.push(gpu::Call { operator: operator.to_owned(), arguments });
        }
        built.share_memory();
        self.needs.push(Needs::of(&built.graph));
        built
    }
}

impl Argument {
    pub const NULL: Self = Self::Plain(Value::Null);

    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Tensors(tensors) => tensors,
            Self::Plain(_) => &[],
        }
    }
}

macro_rules! argument_from {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Argument {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

argument_from! {
    Tensor => Self::Tensor,
    Option<Tensor> => |tensor: Option<_>| tensor.map_or(Self::NULL, Self::Tensor),
    i64 => |value| Self::Plain(Value::Int(value)),
    f32 => |value| Self::Plain(Value::Double(f64::from(value))),
    bool => |value| Self::Plain(Value::Bool(value)),
    Vec<i64> => |values| Self::Plain(Value::Ints(values)),
}
