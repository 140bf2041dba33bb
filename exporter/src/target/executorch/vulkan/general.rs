//! The nodes of a graph of any shape. A tensor has the shape of its value, in the kind that `layouts` chooses.

use modelcut_formats::pte::gpu::{TEXTURE_2D, TEXTURE_3D};
use modelcut_formats::pte::write::Element;
use modelcut_manifests::Precision;

use super::delegate::Lowering;
use super::filter;
use super::kind::Kind;
use super::layouts::Layouts;
use super::spatial::UNBOUNDED;
use super::tiles::{SIDE, bands};
use crate::ir::{Activation, Constant, Data, Node, Op, TensorOp, Value};
use crate::target::executorch::{Declined, Shards, Shared, Tensor};

impl Lowering<'_, '_> {
    pub(super) fn general(
        &mut self,
        layouts: &Layouts,
        value: Value,
        inputs: &mut [Shards],
    ) -> Result<Shards, Declined> {
        let node = &self.graph[value];
        if let Some(Constant::Data(_, Data::Floats(floats))) = node.constant().filter(|_| node.ty.elements() > 0) {
            let blob = self.store.floats(&floats.values);
            return Ok(vec![self.stored_constant(blob, &self.shape_of(node))]);
        }
        inputs.iter_mut().flatten().for_each(|x| *x = self.in_texture(*x));
        let made = inputs.iter().zip(&node.inputs).filter(|(shards, _)| !self.is_outside(shards[0]));
        let given = made.max_by_key(|(_, input)| self.graph[**input].ty.elements()).map(|(it, _)| self.kind(it[0]));
        let kind = layouts.choose(self.graph, value, given);
        let is_arithmetic = kind.is_some() && matches!(node.tensor_op(), Some(TensorOp::Binary(_)));
        if !is_arithmetic || node.ty.shape.len() > 4 {
            inputs.iter_mut().flatten().for_each(|x| *x = self.in_method(*x));
        }
        let kind = kind.ok_or_else(|| self.obstacle(node))?;
        // Where the weights prove that fp16 holds it, a layer reads it so.
        let narrowest = if kind == Kind::Texture { self.backend.kinds[value.0] } else { kind };

        if let Op::Linear { weight, bias } = &node.op {
            if self.store.quantized.plan.of(*weight) >= Precision::Int8 && !node.ty.shape[0].is_one() {
                return Err(Declined::Limit(format!("a rounded layer takes at most {TEXTURE_3D} rows")));
            }
            let x = self.in_bands(&inputs[0]);
            return Ok(self.linear(&x, *weight, bias.as_deref()));
        }
        let given = match node.tensor_op() {
            Some(TensorOp::Reshape(_)) if kind != Kind::Large => {
                let textures = given.filter(|it| *it != Kind::Large).into_iter().chain([kind, Kind::Texture]);
                textures.into_iter().find(|it| it.holds(&self.graph[node.inputs[0]].ty)).unwrap_or(Kind::Image)
            }
            _ => kind,
        };
        let inputs = Vec::from_iter(inputs.iter().map(|shards| self.gathered(given, shards)));
        let (x, shape) = (inputs[0], self.shape_of(node));
        Ok(vec![match &node.op {
            _ if node.inputs.first().is_some_and(|&input| self.bounds_after(input).is_some()) => x,
            Op::Conv { weight, bias, conv } => {
                if !filter::fits(conv, &self.store.quantized.model.weights[*weight]) {
                    return Err(Declined::Limit(format!(
                        "a filter needs a texture of more than {TEXTURE_2D} texels a side"
                    )));
                }
                let bounds = self.bounds_after(value).unwrap_or(UNBOUNDED);
                self.convolution(x, (*weight, bias, conv), bounds, &shape)
            }
            Op::Norm(norm) => self.norm(x, norm, narrowest),
            Op::Attention(attention) => self.attention(attention, &inputs, value, narrowest),
            &Op::Activation(function) => self.activation(x, function, narrowest),
            &Op::Clamp { low, high } => self.clamp(x, low, Some(high)),
            _ => node.tensor_op().and_then(|op| self.tensor(op, &inputs, kind, node)).ok_or(Declined::NoOperator)?,
        }])
    }

    /// Brings the inputs of an operation on sequences into the kind that it takes, or else that kernels do.
    pub(super) fn as_sequences(&mut self, node: &Node, inputs: &mut [Shards]) -> Result<(), Declined> {
        inputs.iter_mut().flatten().for_each(|x| *x = self.in_method(*x));
        for (shards, &input) in inputs.iter_mut().zip(&node.inputs) {
            if let [x] = &mut shards[..]
                && matches!(self.kind(*x), Kind::Image | Kind::Large)
            {
                let fits = Kind::Texture.holds(&self.graph[input].ty);
                *x = fits.then(|| self.held_as(Kind::Texture, *x)).ok_or_else(|| self.obstacle(node))?;
            }
        }
        Ok(())
    }

    /// Why the GPU does not take a node, which matters if the CPU does not either.
    fn obstacle(&self, node: &Node) -> Declined {
        let types = || node.inputs.iter().map(|&input| &self.graph[input].ty).chain([&node.ty]);
        match node.op {
            Op::Tensor(_) => Declined::NoOperator,
            _ if types().any(|ty| ty.can_be_empty()) => Declined::Limit("a layer's input can be empty".to_owned()),
            _ => Declined::Limit(format!("a layer needs a texture of more than {TEXTURE_3D} texels a side")),
        }
    }

    /// If `value` is a convolution that only a clamp reads, the bounds that it applies itself.
    fn bounds_after(&self, value: Value) -> Option<[f32; 2]> {
        let (Op::Conv { .. }, &[reader]) = (&self.graph[value].op, &self.backend.readers[value.0][..]) else {
            return None;
        };
        match self.graph[reader].op {
            Op::Clamp { low, high } => Some([low.max(f32::MIN), high.min(f32::MAX)]),
            Op::Activation(Activation::Relu) => Some([0.0, f32::MAX]),
            _ => None,
        }
    }

    /// Only arithmetic, on up to four axes, takes constants of the delegate. Kernels and other calls get one of the method.
    fn in_method(&mut self, x: Tensor) -> Tensor {
        let (Kind::Constant(blob, _), shape) = (self.kind(x), self.shape(x)) else { return x };
        self.once(Shared::Rearranged(x), |this| {
            let slot = this.method.constant(Element::F32, &shape, blob);
            this.outside(&shape, slot)
        })
    }

    /// The same value in another kind, which costs a call unless it enters the delegate here.
    fn held_as(&mut self, kind: Kind, x: Tensor) -> Tensor {
        match self.kind(x) {
            own if own == kind || (own, kind) == (Kind::Half, Kind::Texture) => x,
            Kind::Constant(..) => x,
            _ => self.once(Shared::Held(x, kind == Kind::Large, kind.packed()), |this| {
                if this.in_open_delegate(x) { this.stored_as(kind, x) } else { this.taken_as(kind, x) }
            }),
        }
    }

    /// A value in one tensor.
    fn gathered(&mut self, kind: Kind, shards: &Shards) -> Tensor {
        let parts = Vec::from_iter(shards.iter().map(|&shard| self.held_as(kind, shard)));
        if let [only] = parts[..] { only } else { self.joined_along(self.shape(parts[0]).len() - 1, &parts) }
    }

    /// A value in the bands of columns that a layer takes.
    fn in_bands(&mut self, shards: &Shards) -> Shards {
        let parts = match shards[..] {
            [x] if self.width(x) > SIDE => Vec::from_iter(bands(self.width(x)).map(|band| {
                if self.is_outside(x) { self.columns(x, band) } else { self.slice(x, self.shape(x).len() - 1, band) }
            })),
            _ => shards.clone(),
        };
        parts.into_iter().map(|part| self.held_as(Kind::Texture, part)).collect()
    }
}
