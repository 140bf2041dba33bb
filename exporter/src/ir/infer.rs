//! Shape inference: the type of each operation's result, from those of its inputs.

use super::DType::{F32, I64};
use super::{Attention, AttentionMask, Dim, Gather, Op, TensorType, Weights};

/// `None` if the operation cannot take such inputs.
pub fn infer(op: &Op, inputs: &[&TensorType], weights: &Weights) -> Option<TensorType> {
    if let Op::Tensor(op) = op {
        return op.infer(inputs);
    }
    let Some(&x) = inputs.first() else {
        return match op {
            Op::Input(_, declared) => Some(declared.clone()),
            Op::Indices(indices) => Some(I64.of([indices.len()])),
            _ => None,
        };
    };
    let (width, one) = (x.width(), || Dim::from(1));
    let with_width = |width: usize| F32.of(x.outer().iter().cloned().chain([width.into()]));
    let with_rows = |rows: Dim| F32.of([one(), rows, width.into()]);
    let same_if = |holds: bool| holds.then(|| x.clone());
    // Some operations treat each row by itself, at any rank. Others take one sequence, of `[1, rows, width]`.
    let sequence = |ty: &TensorType| (ty.shape.len() == 3 && ty.shape[0] == one()).then(|| ty.rows());
    let has_one_for_each_row = |integers: &TensorType| sequence(x).as_ref() == integers.shape.last();
    let fits = |bias: &Option<Vec<f32>>, length| bias.as_ref().is_none_or(|bias| bias.len() == length);

    match (op, &Vec::from_iter(inputs.iter().map(|input| input.dtype))[..]) {
        (Op::Output, [_]) | (Op::Activation(_) | Op::Clamp { .. }, [F32]) => Some(x.clone()),
        (Op::WithSpecialTokens(special), [I64, I64]) if x == inputs[1] && x.outer() == [one()] => {
            let added = special.opening.len() + special.prompt.len() + special.closing.len();
            Some(I64.of([one(), Dim::symbol("text", added.max(1), special.longest)]))
        }
        (Op::RowsFor(_), [F32, I64]) => sequence(x).and(inputs[1].shape.last().cloned()).map(with_rows),
        (Op::Positions, [_] | [_, I64]) => Some(I64.of([x.shape.get(1)?.clone()])),
        (Op::PositionsAfterPadding(..), [I64]) => same_if(x.outer() == [one()]),
        (Op::Embedding(table), [I64]) => Some(F32.of(x.shape.iter().cloned().chain([weights[*table].columns.into()]))),
        (Op::Conv { weight, bias, conv }, [F32]) => {
            let (weight, places) = (&weights[*weight], conv.windows.iter().map(|it| it.size).product::<usize>());
            let ty = conv.infer(x, weight.columns / places * conv.groups, weight.rows)?;
            (bias.len() == weight.rows).then_some(ty)
        }
        // The others read a last dimension of fixed size.
        _ if x.shape.last()?.constant().is_none() && !matches!(op, Op::Frames { .. }) => None,
        (Op::Linear { weight, bias }, [F32]) => {
            let weight = &weights[*weight];
            (weight.columns == width && fits(bias, weight.rows)).then(|| with_width(weight.rows))
        }
        (Op::Norm(norm), [F32]) => same_if(width.is_multiple_of(norm.gain.len()) && fits(&norm.bias, norm.gain.len())),
        (Op::Normalize | Op::LogScale | Op::Sqrt, [F32]) => Some(x.clone()),
        (Op::Add | Op::Multiply, [F32, F32]) => {
            same_if(x.shape.ends_with(&inputs[1].shape) && x.rows() == inputs[1].rows() || *inputs[1] == with_width(1))
        }
        (Op::AddTable(table), [F32]) => {
            let table = &weights[*table];
            same_if(table.columns == width && [one(), x.rows()].contains(&table.rows.into()))
        }
        (Op::Scale(factors), [F32]) => same_if([1, width].contains(&factors.len())),
        (Op::TokenShift(shift), [F32, I64]) => same_if(has_one_for_each_row(inputs[1]) && shift.steps <= shift.reach),
        (Op::Rope { frequencies, head }, [F32, I64]) => {
            same_if(has_one_for_each_row(inputs[1]) && width.is_multiple_of(*head) && 2 * frequencies.len() <= *head)
        }
        (Op::Attention(it @ Attention { mask: AttentionMask::Added, bias: None, .. }), [F32, F32, F32, F32]) => {
            let unmasked = Op::Attention(Attention { mask: AttentionMask::None, ..it.clone() });
            let [heads, queries, keys] = &inputs[3].shape[..] else { return None };
            let fits = [one(), it.heads.into()].contains(heads) && [one(), sequence(x)?].contains(queries);
            infer(&unmasked, &inputs[..3], weights).filter(|_| fits && *keys == inputs[1].rows())
        }
        (Op::Attention(Attention { mask: AttentionMask::Added, .. }), _) => None,
        (Op::Attention(Attention { heads, key_heads, mask, bias }), [F32, F32, F32] | [F32, F32, F32, I64]) => {
            let (rows, keys) = (sequence(x)?, sequence(inputs[1])?);
            let is_split = width.is_multiple_of(*heads) && heads.is_multiple_of(*key_heads);
            let is_placed = keys == rows && inputs.get(3).is_some_and(|places| has_one_for_each_row(places));
            let needs_places = *mask != AttentionMask::None || bias.is_some();
            let has_keys = inputs[1] == inputs[2] && inputs[1].width() * heads == width * key_heads;
            same_if(is_split && has_keys && (is_placed || !needs_places))
        }
        (&Op::SplitHeads(heads), [F32]) if width.is_multiple_of(heads) => Some(with_rows(sequence(x)? * &heads.into())),
        (&Op::JoinHeads(heads), [F32]) if width.is_multiple_of(heads) => Some(with_rows(sequence(x)? / heads)),
        (Op::LastToken, [F32]) => sequence(x).map(|_| F32.of([1, width])),
        (Op::Pool(_) | Op::EndRow(..), [F32, I64]) => has_one_for_each_row(inputs[1]).then(|| F32.of([1, width])),
        (Op::Concatenate, _) if inputs.iter().all(|part| **part == with_width(part.width())) => {
            Some(with_width(inputs.iter().map(|part| part.width()).sum()))
        }
        (Op::Columns(columns), [F32]) => (columns.end <= width).then(|| with_width(columns.len())),
        (Op::Append(columns), [F32]) => sequence(x)?.constant().map(|_| with_width(width + columns.len())),
        (Op::Gather(Gather { run, picks, shape }), [F32]) => {
            let runs = (x.rows().constant()? * width).checked_div(*run)?;
            let are_there = picks.iter().flatten().all(|&pick| (pick as usize) < runs);
            (are_there && picks.len() * run == shape.iter().product::<usize>()).then(|| F32.of(shape.iter().copied()))
        }
        (&Op::Frames { hop, window }, [F32]) if x.shape.len() == 1 => {
            Some(F32.of([1, width.checked_div(hop)?, window]))
        }
        _ => None,
    }
}
