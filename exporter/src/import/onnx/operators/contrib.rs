//! The fused operators that ONNX Runtime's optimizer leaves in a file.

use super::attention::{by_head, is_earlier, is_within, joined, scores};
use super::convolution::convolve;
use super::normalization::{by_root_mean_square, standardized};
use super::quantized::{by_range, centred, dequantize, quantize, spread};
use super::reduction::gemm;
use super::table::*;
use crate::ir::{Activation, Op};

pub const OPERATORS: Table = &[
    ("SimplifiedLayerNormalization", |it| {
        one(by_root_mean_square(it.input(0)?, it.axis(-1)?, it.float("epsilon", 1e-5))? * it.input(1)?)
    }),
    ("com.microsoft.Attention", projected_attention),
    ("com.microsoft.BiasGelu", |it| gelu(it, Activation::Gelu)),
    ("com.microsoft.DequantizeLinear", dequantize),
    ("com.microsoft.DynamicQuantizeMatMul", dynamic_product),
    ("com.microsoft.EmbedLayerNormalization", embed),
    ("com.microsoft.FastGelu", |it| gelu(it, Activation::GeluTanh)),
    ("com.microsoft.FusedConv", fused_convolution),
    ("com.microsoft.FusedGemm", fused_gemm),
    ("com.microsoft.FusedMatMul", fused_product),
    ("com.microsoft.Gelu", |it| gelu(it, Activation::Gelu)),
    ("com.microsoft.MatMulIntegerToFloat", integer_product),
    ("com.microsoft.MultiHeadAttention", multi_head_attention),
    ("com.microsoft.QuantizeLinear", quantize),
    ("com.microsoft.QuickGelu", |it| it.inputs().and_then(|[x]| one(x * (x * it.float("alpha", 1.702)).sigmoid()))),
    ("com.microsoft.SkipLayerNormalization", skip_norm),
    ("com.microsoft.SkipSimplifiedLayerNormalization", simplified_skip_norm),
];

fn gelu<'a>(call: &Call<'a, '_>, form: Activation) -> Outputs<'a> {
    one(call.plus(call.input(0)?, 1).then(Op::Activation(form)))
}

fn activated<'a>(call: &Call, x: Expr<'a>, settings: &[f32]) -> Outputs<'a> {
    one(match (call.text("activation", ""), settings) {
        ("", _) => x,
        ("Relu", _) => x.clamp(0.0, f32::INFINITY),
        ("Sigmoid", _) => x.sigmoid(),
        ("Tanh", _) => x.unary(Unary::Tanh),
        ("LeakyRelu", &[slope, ..]) => x.unary(Unary::LeakyRelu(slope)),
        ("Clip", &[low, high]) => x.clamp(low, high),
        ("HardSigmoid", &[slope, offset]) => (x * slope + offset).clamp(0.0, 1.0),
        (other, _) => return unsupported("activation", other),
    })
}

fn fused_convolution<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let sum = call.plus(convolve(call, call.input(0)?, call.input(1)?, call.optional(2))?, 3);
    activated(call, sum, call.attribute("activation_params").map_or(&[], |it| &it.floats))
}

fn fused_gemm<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let settings = ["activation_alpha", "activation_beta"].iter().map_while(|name| Some(call.attribute(name)?.float));
    activated(call, gemm(call)?[0], &Vec::from_iter(settings))
}

fn fused_product<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    if let Some(name) = ["transBatchA", "transBatchB"].into_iter().find(|name| call.flag(name, false)) {
        return unsupported(name, 1);
    }
    let factor = |index: usize, name: &str| {
        let (x, rank) = (call.input(index)?, call.input(index)?.rank()?);
        Ok::<_, Unfit>(if rank > 1 && call.flag(name, false) { x.swap(rank - 2, rank - 1) } else { x })
    };
    one(factor(0, "transA")?.matmul(factor(1, "transB")?) * call.float("alpha", 1.0))
}

fn dynamic_product<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [steps, scale, zero] = by_range(call.input(0)?)?.map(|it| it.cast(DType::F32));
    let sums = (steps - zero).matmul(centred(call, 1, 3, -1)?);
    one(call.plus(sums * spread(call, 2, sums, -1)? * scale, 4))
}

fn integer_product<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let sums = centred(call, 0, 4, -2)?.matmul(centred(call, 1, 5, -1)?);
    one(call.plus(sums * spread(call, 3, sums, -1)? * spread(call, 2, sums, -2)?, 6))
}

/// Over the last axis. The input of this `index` is the gain, and the next the bias.
fn normalized<'a>(call: &Call<'a, '_>, x: Expr<'a>, index: usize) -> Built<[Expr<'a>; 3]> {
    let [normal, mean, deviation] = standardized(x, axis(-1, x.rank()?)?, call.float("epsilon", 1e-12))?;
    Ok([call.plus(normal * call.input(index)?, index + 1), mean, deviation.like(1.0) / deviation])
}

fn skip_norm<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let sum = call.plus(call.input(0)?, 4) + call.input(1)?;
    Ok([&normalized(call, sum, 2)?[..], &[sum]].concat())
}

/// Its second and third outputs are for training.
fn simplified_skip_norm<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    if call.gives(1) || call.gives(2) {
        return Err("its mean and deviation are not supported".into());
    }
    let sum = call.plus(call.input(0)?, 3) + call.input(1)?;
    let normal = by_root_mean_square(sum, axis(-1, sum.rank()?)?, call.float("epsilon", 1e-12))?;
    Ok(vec![normal * call.input(2)?, sum, sum, sum])
}

fn embed<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (ids, [batch, tokens]) = (call.input(0)?, call.input(0)?.dims()?);
    let places = call.optional(8).unwrap_or(call.builder.range(&tokens));
    let mut sum = call.input(2)?.select(0, ids) + call.input(3)?.select(0, places);
    if let (Some(segments), Some(table)) = (call.optional(1), call.optional(4)) {
        sum = sum + table.select(0, segments);
    }
    let none = ids.like(0.0).expand(&[batch]);
    let lengths = call.optional(7).map_or(none, |mask| mask.reduce(Reduction::Sum, [1]).squeeze(1));
    Ok(vec![normalized(call, sum, 5)?[0], lengths, sum])
}

fn projected_attention<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, weights] = call.inputs()?;
    let widths = call.sizes(usize::MAX, "qkv_hidden_sizes")?.unwrap_or(vec![weights.length(1)? / 3; 3]);
    let parts = Vec::from_iter(weights.split(1, widths).into_iter().map(|weights| x.matmul(weights)));
    attend(call, &parts, [2, 3, 5, 4])
}

fn multi_head_attention<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    attend(call, &call.inputs::<3>()?, [3, 4, 5, 6])
}

/// `parts` are the queries, keys and values. Which inputs hold their biases, the mask, a bias for the scores and the past.
fn attend<'a>(call: &Call<'a, '_>, parts: &[Expr<'a>], [biases, mask, added, past]: [usize; 4]) -> Outputs<'a> {
    if call.given(past).is_some() || call.flag("do_rotary", false) {
        return Err("a past and rotary embedding are not supported".into());
    }
    let widths = parts.iter().map(|part| Ok(part.dims::<3>()?[2].clone())).collect::<Built<Vec<_>>>()?;
    let biases = call.optional(biases).map(|all| all.split(0, widths));
    let part = |at: usize| {
        let part = *parts.get(at).ok_or("it lacks queries, keys or values")?;
        by_head(call, biases.as_ref().map_or(part, |biases| part + biases[at]), "num_heads")
    };
    let product = scores(call, part(0)?, part(1)?)?;
    let mut seen = Vec::new();
    if let Some(mask) = call.optional(mask) {
        seen.push(match &mask.shape()?[..] {
            [batch] if *batch == product.length(0)? => is_within(product, mask)?,
            [_, _] => mask.greater(0.0).reshape_axes(1, 1, &[1.into(), 1.into()]),
            _ => return Err("its mask is neither `[batch, keys]` nor lengths".into()),
        });
    }
    if call.flag("unidirectional", false) {
        seen.push(is_earlier(product, &0.into())?);
    }
    let hiding = |is_seen| product.like(0.0).only_if(is_seen, call.float("mask_filter_value", -10000.0));
    let bias = seen.into_iter().map(hiding).chain(call.optional(added)).reduce(|sum, bias| sum + bias);
    one(joined(bias.map_or(product, |bias| product + bias).softmax(3).matmul(part(2)?), parts[0])?)
}
