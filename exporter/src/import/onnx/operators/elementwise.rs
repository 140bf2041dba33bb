//! Arithmetic, comparisons, activations and casts.

use super::table::*;
use crate::import::onnx::data;
use crate::ir::{Activation, Op};

pub const OPERATORS: Table = &[
    ("Abs", |it| unary(it, Unary::Abs)),
    ("Acos", |it| unary(it, Unary::Acos)),
    ("Acosh", |it| unary(it, Unary::Acosh)),
    ("Add", |it| binary(it, Binary::Add)),
    ("And", |it| binary(it, Binary::And)),
    ("Asin", |it| unary(it, Unary::Asin)),
    ("Asinh", |it| unary(it, Unary::Asinh)),
    ("Atan", |it| unary(it, Unary::Atan)),
    ("Atanh", |it| unary(it, Unary::Atanh)),
    ("BitShift", shift),
    ("BitwiseAnd", |it| binary(it, Binary::And)),
    ("BitwiseNot", |it| one(-it.input(0)? - 1.0)),
    ("BitwiseOr", |it| binary(it, Binary::Or)),
    ("BitwiseXor", |it| binary(it, Binary::Xor)),
    ("Cast", |it| cast(it, data::dtype(it.required("to")?.int)?)),
    ("CastLike", |it| cast(it, it.given(1).ok_or("input 1 is missing")?.dtype())),
    ("Ceil", |it| unary(it, Unary::Ceil)),
    ("Celu", |it| one((it.input(0)? / it.float("alpha", 1.0)).unary(Unary::Elu(1.0)) * it.float("alpha", 1.0))),
    ("Clip", clip),
    ("Cos", |it| unary(it, Unary::Cos)),
    ("Cosh", |it| unary(it, Unary::Cosh)),
    ("Div", |it| binary(it, Binary::Div)),
    ("Dropout", dropout),
    ("Elu", |it| unary(it, Unary::Elu(it.float("alpha", 1.0)))),
    ("Equal", |it| binary(it, Binary::Equal)),
    ("Erf", |it| unary(it, Unary::Erf)),
    ("Exp", |it| unary(it, Unary::Exp)),
    ("Floor", |it| unary(it, Unary::Floor)),
    ("Gelu", gelu),
    ("Greater", |it| one(it.input(1)?.less(it.input(0)?))),
    ("GreaterOrEqual", |it| one(it.input(1)?.binary(Binary::LessEqual, it.input(0)?))),
    ("HardSigmoid", |it| one((it.input(0)? * it.float("alpha", 0.2) + it.float("beta", 0.5)).clamp(0.0, 1.0))),
    ("HardSwish", |it| unary(it, Unary::Hardswish)),
    ("Identity", |it| it.given(0).map_or_else(|| it.all_inputs(), one)),
    ("IsInf", is_infinite),
    ("IsNaN", |it| unary(it, Unary::IsNan)),
    ("LeakyRelu", |it| unary(it, Unary::LeakyRelu(it.float("alpha", 0.01)))),
    ("Less", |it| binary(it, Binary::Less)),
    ("LessOrEqual", |it| binary(it, Binary::LessEqual)),
    ("Log", |it| unary(it, Unary::Log)),
    ("Max", |it| binary(it, Binary::Max)),
    ("Mean", |it| one(binary(it, Binary::Add)?[0] / it.inputs.len() as f32)),
    ("Min", |it| binary(it, Binary::Min)),
    ("Mish", |it| one(it.input(0)? * softplus(it.input(0)?).unary(Unary::Tanh))),
    ("Mod", |it| binary(it, if it.flag("fmod", false) { Binary::Fmod } else { Binary::Mod })),
    ("Mul", |it| binary(it, Binary::Mul)),
    ("Neg", |it| unary(it, Unary::Neg)),
    ("Not", |it| unary(it, Unary::Not)),
    ("Or", |it| binary(it, Binary::Or)),
    ("PRelu", |it| it.inputs().and_then(|[x, slope]| one(x.max(0.0) + x.min(0.0) * slope))),
    ("Pow", pow),
    ("Reciprocal", |it| it.inputs().and_then(|[x]| one(x.like(1.0) / x))),
    ("Relu", |it| one(it.input(0)?.clamp(0.0, f32::INFINITY))),
    ("Round", |it| unary(it, Unary::Round)),
    ("Selu", |it| one(it.input(0)?.unary(Unary::Elu(it.float("alpha", 1.673_263_2))) * it.float("gamma", 1.050_701))),
    ("Shrink", shrink),
    ("Sigmoid", |it| unary(it, Unary::Sigmoid)),
    ("Sign", |it| unary(it, Unary::Sign)),
    ("Sin", |it| unary(it, Unary::Sin)),
    ("Sinh", |it| unary(it, Unary::Sinh)),
    ("Softplus", |it| one(softplus(it.input(0)?))),
    ("Softsign", |it| it.inputs().and_then(|[x]| one(x / (x.abs() + 1.0)))),
    ("Sqrt", |it| unary(it, Unary::Sqrt)),
    ("Sub", |it| binary(it, Binary::Sub)),
    ("Sum", |it| binary(it, Binary::Add)),
    ("Swish", |it| it.inputs().and_then(|[x]| one(x * (x * it.float("alpha", 1.0)).sigmoid()))),
    ("Tan", |it| unary(it, Unary::Tan)),
    ("Tanh", |it| unary(it, Unary::Tanh)),
    ("ThresholdedRelu", |it| it.inputs().and_then(|[x]| one(x.only_if(x.greater(it.float("alpha", 1.0)), 0.0)))),
    ("Where", |it| it.inputs().and_then(|[condition, a, b]| one(a.only_if(condition, b)))),
    ("Xor", |it| binary(it, Binary::Xor)),
];

fn unary<'a>(call: &Call<'a, '_>, op: Unary) -> Outputs<'a> {
    one(call.input(0)?.unary(op))
}

/// Of any number of inputs.
fn binary<'a>(call: &Call<'a, '_>, op: Binary) -> Outputs<'a> {
    Ok(Vec::from_iter(call.all_inputs()?.into_iter().reduce(|a, b| a.binary(op, b))))
}

/// Sizes stay sizes in 32 bits too, which is how TensorFlow and Paddle count them.
fn cast<'a>(call: &Call<'a, '_>, to: DType) -> Outputs<'a> {
    one(call.given(0).ok_or("input 0 is missing")?.cast(if to == DType::I32 { DType::I64 } else { to }))
}

fn clip<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.input(0)?;
    let bound = |index, name, none| call.optional(index).unwrap_or_else(|| x.like(call.float(name, none)));
    let (low, high) = (bound(1, "min", f32::NEG_INFINITY), bound(2, "max", f32::INFINITY));
    one(match (low.scalar(), high.scalar(), x.dtype()) {
        (Some(low), Some(high), DType::F32) => x.clamp(low as f32, high as f32),
        _ => x.max(low).min(high),
    })
}

fn dropout<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [is_idle, is_inference] = [1, 2].map(|index| call.optional(index).map(|it| it.scalar() == Some(0.0)));
    if is_inference == Some(false) && is_idle != Some(true) {
        return unsupported("training_mode", true);
    }
    let x = call.input(0)?;
    Ok(vec![x, x.like(1.0).cast(DType::Bool).expand(&x.shape()?)])
}

fn gelu<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let function = if call.text("approximate", "none") == "tanh" { Activation::GeluTanh } else { Activation::Gelu };
    one(call.input(0)?.then(Op::Activation(function)))
}

fn is_infinite<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    // Nothing equals NaN.
    let sought = |name, infinity| if call.flag(name, true) { infinity } else { f32::NAN };
    let x = call.input(0)?;
    one(x.equal(sought("detect_positive", f32::INFINITY)) | x.equal(sought("detect_negative", f32::NEG_INFINITY)))
}

/// Small powers are products, for which every delegate has a kernel.
fn pow<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, exponent] = call.inputs()?;
    let [float, power] = [x, exponent].map(|it| it.cast(DType::F32));
    one(match exponent.scalar().filter(|_| exponent.rank().ok() <= x.rank().ok()) {
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        Some(0.5) => float.sqrt().cast(x.dtype()),
        Some(-0.5) => (float.like(1.0) / float.sqrt()).cast(x.dtype()),
        _ => float.binary(Binary::Pow, power).cast(x.dtype()),
    })
}

fn shift<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, bits] = call.inputs()?;
    let factor = call.builder.ints(&[63], (0..63).map(|bits| 1 << bits)).select(0, bits);
    one(if call.text("direction", "") == "LEFT" { x * factor } else { x / factor })
}

fn shrink<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.as_float(0)?;
    let shrunk = x - x.unary(Unary::Sign) * call.float("bias", 0.0);
    one(shrunk.only_if(x.abs().greater(call.float("lambd", 0.5)), 0.0).cast(call.input(0)?.dtype()))
}

/// In the form that does not overflow.
fn softplus(x: Expr<'_>) -> Expr<'_> {
    x.max(0.0) + ((-x.abs()).unary(Unary::Exp) + 1.0).unary(Unary::Log)
}
