//! From a decoder's operations to TFLite's. Each value is `[1, tokens, width]`.

use modelcut_formats::litert::write::{Operator, Tensor};

use super::attention::Past;
use super::tensors::Tensors;
use crate::ir::{Activation, AttentionMask, Norm, Op};

/// `None` for an operation that no decoder has.
pub fn lower_node(t: &mut Tensors, past: &mut Past, op: &Op, inputs: &[Tensor]) -> Option<Tensor> {
    let x = *inputs.first()?;
    Some(match op {
        Op::Output => x,
        &Op::Embedding(table) => t.look_up(x, table),
        Op::Linear { weight, bias } => t.linear(x, *weight, bias.as_deref()),
        Op::Norm(norm) => normalize(t, x, norm),
        &Op::Activation(activation) => activate(t, x, activation),
        Op::Sqrt => t.each(Operator::Sqrt, &[x]),
        Op::Add => t.each(Operator::Add, inputs),
        Op::Multiply => t.each(Operator::Mul, inputs),
        &Op::AddTable(table) => {
            let table = t.matrix(table);
            t.each(Operator::Add, &[x, table])
        }
        Op::Scale(factors) => t.scale(x, factors),
        &Op::Clamp { low, high } => {
            let raised = t.with(Operator::Maximum, x, &[low]);
            t.with(Operator::Minimum, raised, &[high])
        }
        Op::Rope { frequencies, head } => past.rope(t, x, frequencies, *head),
        Op::Attention(it) if let AttentionMask::Causal { window, .. } = it.mask => {
            past.attend(t, [x, inputs[1], inputs[2]], [it.heads, it.key_heads], window)
        }
        Op::TokenShift(shift) => past.earlier(t, x, shift.steps),
        Op::LastToken => t.slice(x, 1, t.shape(x)[1] - 1..t.shape(x)[1]),
        Op::Concatenate => t.concatenate(inputs, 2),
        Op::Columns(columns) => t.slice(x, 2, columns.clone()),
        _ => return None,
    })
}

fn normalize(t: &mut Tensors, x: Tensor, Norm { centred, gain, bias, epsilon }: &Norm) -> Tensor {
    let shape = t.shape(x);
    let mut runs = if gain.len() == shape[2] { x } else { t.in_heads(x, gain.len()) };
    if *centred {
        let mean = t.mean(runs);
        runs = t.each(Operator::Sub, &[runs, mean]);
    }
    let squares = t.each(Operator::Mul, &[runs, runs]);
    let variance = t.mean(squares);
    let variance = t.with(Operator::Add, variance, &[*epsilon]);
    let factor = t.each(Operator::Rsqrt, &[variance]);
    let normed = t.each(Operator::Mul, &[runs, factor]);
    let scaled = t.scale(normed, gain);
    let shifted = bias.as_ref().map_or(scaled, |bias| t.with(Operator::Add, scaled, bias));
    t.reshape(shifted, &shape)
}

fn activate(t: &mut Tensors, x: Tensor, activation: Activation) -> Tensor {
    let gated = |t: &mut Tensors, slope: f32| {
        let gate = t.scale(x, &[slope]);
        let gate = t.each(Operator::Logistic, &[gate]);
        t.each(Operator::Mul, &[x, gate])
    };
    match activation {
        Activation::Gelu => t.each(Operator::Gelu { approximate: false }, &[x]),
        Activation::GeluTanh => t.each(Operator::Gelu { approximate: true }, &[x]),
        Activation::QuickGelu => gated(t, Activation::QUICK_SLOPE),
        Activation::Relu => t.each(Operator::Relu, &[x]),
        Activation::Silu => gated(t, 1.0),
        Activation::Tanh => t.each(Operator::Tanh, &[x]),
    }
}
