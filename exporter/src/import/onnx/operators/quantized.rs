//! Quantized operators. They round as the file says, and compute on whole numbers in floats.

use super::convolution::convolve;
use super::table::*;

pub const OPERATORS: Table = &[
    ("ConvInteger", |it| one(convolve(it, centred(it, 0, 2, 1)?, centred(it, 1, 3, 0)?, None)?.cast(DType::I64))),
    ("DequantizeLinear", dequantize),
    ("DynamicQuantizeLinear", |it| Ok(by_range(it.input(0)?)?.to_vec())),
    ("MatMulInteger", |it| one(centred(it, 0, 2, -2)?.matmul(centred(it, 1, 3, -1)?).cast(DType::I64))),
    ("QLinearConv", convolution),
    ("QLinearMatMul", product),
    ("QuantizeLinear", quantize),
];

/// A scale or a zero point, so that it broadcasts with `x`: for all of it, along this axis, or in blocks.
pub fn spread<'a>(call: &Call<'a, '_>, index: usize, x: Expr<'a>, written: i64) -> Built<Expr<'a>> {
    let setting = call.given(index).map_or(x.builder.floats(&[], [0.0]), |it| it.cast(DType::F32));
    let along = || axis(written, x.rank()?);
    Ok(match setting.rank()? {
        _ if setting.node(|node| node.ty.elements())? == 1 => setting.reshape(&[]),
        _ if call.int("block_size", 0) > 0 => {
            setting.repeat(along()?, call.count("block_size", 0)?.into()).slice(along()?, 0, x.length(along()?)?)
        }
        1 => setting.along(along()?, x.rank()?),
        _ => setting,
    })
}

/// One input, less the zero point that another is.
pub fn centred<'a>(call: &Call<'a, '_>, index: usize, zero: usize, axis: i64) -> Built<Expr<'a>> {
    let x = call.as_float(index)?;
    Ok(x - spread(call, zero, x, axis)?)
}

fn rounded<'a>(steps: Expr<'a>, zero: Expr<'a>, dtype: DType) -> Built<Expr<'a>> {
    let low = match dtype {
        DType::U8 => 0.0,
        DType::I8 => -128.0,
        _ => return Err("only int8 and uint8 are supported".into()),
    };
    Ok((steps.unary(Unary::Round) + zero).clamp(low, low + 255.0).cast(dtype))
}

pub fn quantize<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, axis) = (call.as_float(0)?, call.int("axis", 1));
    let dtype = match (call.given(2), call.int("output_dtype", 0)) {
        (Some(zero), _) => zero.dtype(),
        (_, 0) => DType::U8,
        (_, element) => crate::import::onnx::data::dtype(element)?,
    };
    call.input(1)?;
    one(rounded(x / spread(call, 1, x, axis)?, spread(call, 2, x, axis)?, dtype)?)
}

pub fn dequantize<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, axis) = (call.given(0).ok_or("input 0 is missing")?, call.int("axis", 1));
    call.input(1)?;
    let (scale, zero) = (spread(call, 1, x, axis)?, spread(call, 2, x, axis)?);
    let real = |x: Expr<'a>| (x.cast(DType::F32) - zero) * scale;
    // Rows of a table are rather looked up in the table of floats, which is then an embedding like any other.
    let mut rows = x;
    while let Some((TensorOp::Cast(_) | TensorOp::Reshape(_), source)) = rows.source() {
        rows = source;
    }
    if let Some((TensorOp::Select(0), table)) = rows.source()
        && table.is_constant()
        && table.dtype() == x.dtype()
        && scale.scalar().and(zero.scalar()).is_some()
    {
        let ids = call.builder.at(rows.node(|node| node.inputs[1])?);
        return one(real(table).select(0, ids).reshape(&x.shape()?));
    }
    one(real(x))
}

/// The bytes, the scale and the zero point.
pub fn by_range(x: Expr<'_>) -> Built<[Expr<'_>; 3]> {
    let all = 0..x.rank()?;
    let [least, most] = [Reduction::Min, Reduction::Max].map(|kind| x.reduce(kind, all.clone()).reshape(&[]));
    let (least, most) = (least.min(0.0), most.max(0.0));
    let scale = x.like(1.0).only_if(least.equal(most), (most - least) / 255.0);
    let zero = rounded(-least / scale, x.like(0.0), DType::U8)?;
    Ok([rounded(x / scale, zero.cast(DType::F32), DType::U8)?, scale, zero])
}

/// Sums of products in the steps of the output, whose scale and zero point are inputs 6 and 7.
fn requantized<'a>(call: &Call<'a, '_>, sums: Expr<'a>, [first, second]: [i64; 2]) -> Outputs<'a> {
    let dtype = call.given(7).ok_or("input 7 is missing")?.dtype();
    let factor = spread(call, 1, sums, first)? * spread(call, 4, sums, second)? / spread(call, 6, sums, first)?;
    one(rounded(sums * factor, spread(call, 7, sums, first)?, dtype)?)
}

fn convolution<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let bias = call.given(8).map(|bias| bias.cast(DType::F32));
    requantized(call, convolve(call, centred(call, 0, 2, 1)?, centred(call, 3, 5, 0)?, bias)?, [1, 1])
}

fn product<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    requantized(call, centred(call, 0, 2, -2)?.matmul(centred(call, 3, 5, -1)?), [-2, -1])
}
