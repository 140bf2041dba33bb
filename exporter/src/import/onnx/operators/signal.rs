//! Fourier transforms, as a product with their basis, and windows.

use std::f64::consts::TAU;

use super::table::*;
use crate::math::Matrix;

pub const OPERATORS: Table = &[
    ("BlackmanWindow", |it| window(it, [0.42, 0.5, 0.08])),
    ("DFT", whole),
    ("HammingWindow", |it| window(it, [25.0 / 46.0, 21.0 / 46.0, 0.0])),
    ("HannWindow", |it| window(it, [0.5, 0.5, 0.0])),
    ("STFT", in_frames),
];

/// The basis grows with its square.
const LONGEST: usize = 4096;

fn window<'a>(call: &Call<'a, '_>, [level, first, second]: [f32; 3]) -> Outputs<'a> {
    let size = call.size(0, "size")?;
    let period = size.clone() - usize::from(!call.flag("periodic", true)).into();
    let angles = call.builder.range(&size).cast(DType::F32) * TAU as f32 / &period;
    one(angles.unary(Unary::Cos) * -first + (angles * 2.0).unary(Unary::Cos) * second + level)
}

fn whole<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, rank) = (call.input(0)?, call.input(0)?.rank()?);
    let written = call.ints(2, "")?.and_then(|it| it.first().copied());
    let axis = axis(written.unwrap_or(call.int("axis", if call.opset < 20 { 1 } else { -2 })), rank)?;
    let last =
        rank.checked_sub(2).filter(|&last| axis <= last).ok_or("its last axis must be that of complex numbers")?;
    let length = if call.given(1).is_some() { call.size(1, "dft_length")? } else { x.length(axis)? };
    one(transformed(call, x.swap(axis, last), &length, call.flag("onesided", false))?.swap(axis, last))
}

fn in_frames<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.input(0)?;
    // PyTorch leaves out the axis of complex numbers.
    let x = if x.rank()? == 2 { x.unsqueeze(2) } else { x };
    let length = call.optional(2).map_or_else(|| call.size(3, "frame_length"), |window| window.length(0))?;
    let hop = fixed(&call.size(1, "frame_step")?, "its step")?;
    let spare = x.dims::<3>()?[1].clone() - length.clone();
    if hop == 0 || spare.range().0 < 0 {
        return Err(Unfit::from(format!("frames of {length}, every {hop}, do not fit its signal")).about(&spare));
    }
    let starts = call.builder.range(&(spare / hop + 1.into())) * &Dim::from(hop);
    let frames = x.select(1, starts.unsqueeze(1) + call.builder.range(&length));
    let frames = call.optional(2).map_or(frames, |window| frames * window.unsqueeze(1));
    one(transformed(call, frames, &length, call.flag("onesided", true))?)
}

/// `[.., samples, 1 or 2]` to `[.., bins, 2]`. The samples are cut or padded to `length`.
fn transformed<'a>(call: &Call, x: Expr<'a>, length: &Dim, is_onesided: bool) -> Built<Expr<'a>> {
    let (last, is_inverse) = (x.rank()? - 2, call.flag("inverse", false));
    let (length, parts) = (fixed(length, "its length")?, fixed(&x.length(last + 1)?, "its last axis")?);
    if !(1..=LONGEST).contains(&length) || !(1..=2).contains(&parts) {
        return Err(format!("a transform of {length} numbers of {parts} parts is not supported").into());
    } else if is_inverse && is_onesided {
        return unsupported("onesided", "1, for an inverse,");
    }
    let bins = if is_onesided { length / 2 + 1 } else { length };
    call.builder.allow(2 * bins * length * parts)?;
    // Whole quarters of a turn are exact, so that a real signal's first bin has no imaginary part.
    let snapped = |it: f64| if it.abs() < 1e-12 { 0.0 } else { it as f32 };
    let (sign, scale) = if is_inverse { (1.0, 1.0 / length as f64) } else { (-1.0, 1.0) };
    let turn = |step: usize| libm::sincos(sign * TAU * step as f64 / length as f64);
    let roots = Vec::from_iter((0..length).map(turn).map(|(sin, cos)| [cos, sin, -sin].map(|it| snapped(it * scale))));
    let basis = Matrix::from_fn(2 * bins, length * parts, |row, column| {
        let [cos, sin, minus_sin] = roots[row / 2 * (column / parts) % length];
        [[cos, minus_sin], [sin, cos]][row % 2][column % parts]
    });
    let samples = x.pad_axis(last, [0.into(), Dim::from(length) - x.length(last)?]).flatten(last, last + 2);
    // At such lengths ONNX Runtime leaves noise in that part, whose sign decides between the angles π and -π where a
    // graph spells out `atan2`. A trace above 0 gives π, which PyTorch gave in training.
    let is_real = |bin: usize| parts == 1 && !length.is_power_of_two() && (2 * bin).is_multiple_of(length);
    let traces = x.builder.floats(&[2 * bins], (0..bins).flat_map(|bin| [0.0, f32::from(is_real(bin)) * 1e-30]));
    let spectrum = samples.exact_linear(call.node.label(), basis) + traces;
    Ok(spectrum.reshape_axes(last, last + 1, &[bins.into(), 2.into()]))
}
