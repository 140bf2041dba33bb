//! Filters in the forms that the backend computes rightly. It checks none, so any other is filled out with zeros.

use modelcut_formats::pte::gpu::{BUFFER_BYTES, TEXTURE_2D};

use super::kind::{Kind, THREADS_IN_LINE};
use crate::ir::{Built, Conv, Expr, Op, Storage, Unfit, Weight, WeightId, Window};
use crate::math::Matrix;

/// The convolution, whose weights it may replace.
pub fn in_sound_form<'a>(mut x: Expr<'a>, weight: WeightId, bias: &[f32], given: Conv) -> Built<Expr<'a>> {
    let layer = |x: Expr<'a>, conv| x.then(Op::Conv { weight, bias: bias.to_vec(), conv });
    let (mut inputs, outputs) = (x.length(1)?.bound(), bias.len());
    let threads: usize = layer(x, given).node(|node| Kind::Image.texels(&node.ty).iter().product())?;
    let has_shader =
        is_tiled(&given) || (given.windows.iter().all(|it| it.stride == it.dilation) && threads <= THREADS_IN_LINE);
    let conv = match given.transposed {
        // That shader knows no groups and no dilation.
        Some(_) => {
            Conv { windows: given.windows.map(|it| Window { size: it.span(), dilation: 1, ..it }), groups: 1, ..given }
        }
        None if is_depthwise(&given, inputs, outputs) && has_shader => given,
        // A second channel keeps the backend from taking it to be depthwise.
        None if [inputs, outputs] == [1; 2] => {
            (x, inputs) = (x.pad(&[[0.into(), 1.into()], Default::default(), Default::default()], 0.0), 2);
            given
        }
        // The pointwise shader knows no groups, and the general one counts them in whole texels.
        None => {
            let fills_texels = |groups: usize| [inputs, outputs].iter().all(|it| it.is_multiple_of(4 * groups));
            let is_sound = |&groups: &usize| given.groups.is_multiple_of(groups) && fills_texels(groups);
            Conv { groups: (1..=given.groups).rfind(is_sound).filter(|_| places(&given) > 1).unwrap_or(1), ..given }
        }
    };
    fill_out(&mut x.builder.weights()[weight], &given, &conv, inputs / conv.groups)?;
    Ok(layer(x, conv))
}

/// Makes the filter of `given` one for `conv`, each of whose groups has so many `inputs`.
fn fill_out(weight: &mut Weight, given: &Conv, conv: &Conv, inputs: usize) -> Built<()> {
    let shape @ [rows, columns] = [weight.rows, inputs.saturating_mul(places(conv))];
    if columns == weight.columns {
        return Ok(());
    } else if rows.saturating_mul(columns) as u64 > BUFFER_BYTES / 4 {
        let cause = format!("Vulkan lacks the form of `{}`, and its filter is too large to fill out", weight.name);
        return Err(Unfit::from(cause).with_hint("use the xnnpack backend for this model"));
    }
    let (old, own, width) =
        (weight.read_all().map_err(Unfit::unreadable)?, weight.columns / places(given), conv.windows[1].size);
    let source = |row: usize, column: usize| {
        let (input, place) = (row / (rows / conv.groups) * inputs + column / places(conv), column % places(conv));
        let channel = (input / own == row / (rows / given.groups)).then_some(input % own)?;
        [place / width, place % width].into_iter().enumerate().try_fold(channel, |outer, (axis, at)| {
            let step = given.windows[axis].dilation / conv.windows[axis].dilation;
            at.is_multiple_of(step).then_some(outer * given.windows[axis].size + at / step)
        })
    };
    let filled = Matrix::from_fn(rows, columns, |row, column| source(row, column).map_or(0.0, |at| old.row(row)[at]));
    *weight = Weight::new(&weight.name, weight.role, Storage::Computed(filled), shape);
    Ok(())
}

pub fn places(conv: &Conv) -> usize {
    conv.windows.iter().map(|it| it.size).product()
}

pub fn is_depthwise(conv: &Conv, inputs: usize, outputs: usize) -> bool {
    conv.transposed.is_none() && [inputs, outputs] == [conv.groups; 2]
}

/// Whether, if it is depthwise, it has a shader for its size.
pub fn is_tiled(conv: &Conv) -> bool {
    matches!(conv.windows.map(|it| it.size), [3, 3] | [5, 5])
}

/// Whether the 2-D texture that any of the shaders makes of it fits.
pub fn fits(conv: &Conv, weight: &Weight) -> bool {
    let [height, width] = conv.windows.map(|it| it.size);
    let [inputs, outputs] = [weight.columns / places(conv), weight.rows].map(|channels| channels.div_ceil(4));
    let sides = [4 * inputs * width, outputs * height, 4 * outputs, inputs * height * width];
    sides.iter().all(|&side| side as u64 <= TEXTURE_2D)
}
