//! The loops that candle runs on one thread or in several passes, and in which the reference would spend its time.

use std::num::NonZeroUsize;
use std::{env, thread};

use candle_core::{CpuStorage, CustomOp1, CustomOp2, DType, InplaceOp2, Layout, Shape, Tensor, bail};
use half::bf16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::config::Result;

/// Up to so many rows, reading a matrix costs more than multiplying by it.
const FEW_ROWS: usize = 8;
/// The elements in one piece of parallel work.
const PIECE: usize = 1 << 16;
/// The most elements of a matrix that are widened at once.
const WIDENED: usize = 1 << 22;
/// Partial sums, which the compiler keeps in vectors.
const LANES: usize = 16;

/// Tells candle how many threads to use, unless the user has. A program calls this before it starts a thread.
///
/// Left alone, it reads `/proc/cpuinfo` for every product, overlooks a container's limit, and keeps a second pool of
/// threads that spin while rayon's work.
#[allow(unsafe_code)]
pub fn count_threads() {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    for (name, threads) in [("RAYON_NUM_THREADS", cores), ("CANDLE_NUM_THREADS", 1)] {
        if env::var_os(name).is_none() {
            // SAFETY: only `main` calls this, while it has one thread.
            unsafe { env::set_var(name, threads.to_string()) }
        }
    }
}

/// `x` times the transpose of `weight`, in fp32 whatever that is stored as.
pub fn project(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let (outputs, inputs) = weight.dims2()?;
    if x.dims2()?.0 <= FEW_ROWS {
        return x.contiguous()?.apply_op2_no_bwd(&weight.contiguous()?, &Dots);
    } else if weight.dtype() == DType::F32 {
        return x.matmul(&weight.t()?);
    }
    let parts = weight.chunk((outputs * inputs).div_ceil(WIDENED), 0)?;
    let multiply = |part: &Tensor| x.matmul(&part.contiguous()?.apply_op1_no_bwd(&Widen)?.t()?);
    Tensor::cat(&parts.iter().map(multiply).collect::<Result<Vec<_>>>()?, 1)?.contiguous()
}

/// A function of each element, on every core.
pub fn map(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> Result<Tensor> {
    if x.elem_count() <= PIECE {
        return function(x);
    }
    let pieces = x.flatten_all()?.chunk(x.elem_count().div_ceil(PIECE), 0)?;
    Tensor::cat(&pieces.par_iter().map(&function).collect::<Result<Vec<_>>>()?, 0)?.reshape(x.shape())
}

/// Adds to each row of `scores` the next row of `mask`, round and round, and turns the sums into chances.
pub fn softmax(scores: &Tensor, mask: &Tensor) -> Result<()> {
    scores.inplace_op2(&mask.contiguous()?, &Softmax)
}

struct Dots;

impl CustomOp2 for Dots {
    fn name(&self) -> &'static str {
        "dots"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        of_x: &Layout,
        weight: &CpuStorage,
        of_weight: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let ((rows, inputs), (outputs, columns)) = (of_x.shape().dims2()?, of_weight.shape().dims2()?);
        if inputs != columns || inputs == 0 {
            bail!("a layer of {columns} inputs gets {inputs}");
        }
        let (x, each) = (floats(x, of_x)?, PIECE.div_ceil(inputs));
        let mut by_output = vec![0.0; outputs * rows];
        by_output.par_chunks_mut(each * rows.max(1)).enumerate().try_for_each(|(piece, results)| {
            let mut room = vec![0.0; inputs];
            for (results, output) in results.chunks_mut(rows).zip(piece * each..) {
                let (start, results) =
                    (of_weight.start_offset() + output * inputs, results.iter_mut().zip(x.chunks(inputs)));
                match weight {
                    CpuStorage::F32(all) => results.for_each(|(it, x)| *it = dot(x, &all[start..][..inputs], |it| it)),
                    CpuStorage::BF16(all) => results.for_each(|(it, x)| *it = dot(x, &all[start..][..inputs], shifted)),
                    _ => {
                        widen(weight, start, &mut room)?;
                        results.for_each(|(it, x)| *it = dot(x, &room, |it| it));
                    }
                }
            }
            Result::<_>::Ok(())
        })?;
        let by_row = (0..rows).flat_map(|row| by_output.iter().skip(row).step_by(rows).copied());
        Ok((CpuStorage::F32(by_row.collect()), (rows, outputs).into()))
    }
}

struct Widen;

impl CustomOp1 for Widen {
    fn name(&self) -> &'static str {
        "widen"
    }

    fn cpu_fwd(&self, stored: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let mut wide = vec![0.0; layout.shape().elem_count()];
        let pieces = wide.par_chunks_mut(PIECE).enumerate();
        pieces.try_for_each(|(piece, wide)| widen(stored, layout.start_offset() + piece * PIECE, wide))?;
        Ok((CpuStorage::F32(wide), layout.shape().clone()))
    }
}

struct Softmax;

impl InplaceOp2 for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn cpu_fwd(&self, scores: &mut CpuStorage, of_scores: &Layout, mask: &CpuStorage, of_mask: &Layout) -> Result<()> {
        let (CpuStorage::F32(scores), Some((start, end)), Some(&keys @ 1..)) =
            (scores, of_scores.contiguous_offsets(), of_scores.dims().last())
        else {
            bail!("the scores are no rows of floats");
        };
        if !of_scores.dims().ends_with(of_mask.dims()) {
            bail!("a mask of {:?} does not fit scores of {:?}", of_mask.shape(), of_scores.shape());
        }
        let mask = floats(mask, of_mask)?;
        scores[start..end].par_chunks_mut(keys).with_min_len(PIECE / 8 / keys).enumerate().for_each(|(index, row)| {
            row.iter_mut().zip(&mask[index * keys % mask.len()..]).for_each(|(score, mask)| *score += mask);
            let peak = fold(row, f32::NEG_INFINITY, |a, b| if b > a { b } else { a });
            row.iter_mut().for_each(|score| *score = (*score - peak).exp());
            let total = fold(row, 0.0, |a, b| a + b);
            row.iter_mut().for_each(|chance| *chance /= total);
        });
        Ok(())
    }
}

/// Those of a contiguous tensor.
fn floats<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    Ok(&storage.as_slice()?[layout.start_offset()..][..layout.shape().elem_count()])
}

/// Fills `wide` with the elements from `start` on.
fn widen(stored: &CpuStorage, start: usize, wide: &mut [f32]) -> Result<()> {
    let range = start..start + wide.len();
    match stored {
        CpuStorage::F16(all) => all[range].convert_to_f32_slice(wide),
        CpuStorage::BF16(all) => wide.iter_mut().zip(&all[range]).for_each(|(to, &it)| *to = shifted(it)),
        _ => wide.copy_from_slice(&stored.as_slice()?[range]),
    }
    Ok(())
}

/// Unlike the library's conversion, it has no branch.
fn shifted(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

fn dot<T: Copy>(a: &[f32], b: &[T], wide: impl Fn(T) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), [0.0; LANES]);
    for (a, b) in a.iter().zip(b) {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), &b)| *sum += a * wide(b));
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, &b)| a * wide(b))).sum()
}

fn fold(values: &[f32], first: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let ((runs, rest), mut lanes) = (values.as_chunks::<LANES>(), [first; LANES]);
    for run in runs {
        lanes.iter_mut().zip(run).for_each(|(lane, &value)| *lane = join(*lane, value));
    }
    lanes.into_iter().chain(rest.iter().copied()).fold(first, join)
}
