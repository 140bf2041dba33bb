//! What each kind of operator costs, from its name and its tensors in the order of its arguments.

use super::graph::{Dtype, Storage, Tensor, product, sum};

/// The most that a convolution writes out at once: 16 MiB of floats.
const WINDOW_ELEMENTS: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Copies a constant to the GPU, once, at load.
    Upload,
    Lookup,
    /// A product with a matrix that has a row for each output.
    Linear,
    /// A product of the last two tensors before the result.
    Product,
    Convolution,
    /// Queries `[1, n, heads, size]` over a cache `[1, context, key heads, size]`.
    CachedAttention,
    /// Queries `[batch, heads, n, size]` over keys `[batch, heads, m, size]`.
    Attention,
    Other,
}

impl Family {
    pub fn of(operator: &str) -> Self {
        let has = |part| operator.contains(part);
        match operator {
            "et_vk.prepack.default" => Self::Upload,
            "aten.embedding.default" => Self::Lookup,
            "aten.mm.default" | "aten.bmm.default" | "aten.addmm.default" => Self::Product,
            "et_vk.sdpa.default" => Self::Attention,
            _ if has("sdpa") => Self::CachedAttention,
            _ if has("conv") => Self::Convolution,
            _ if (has("linear") && !has("bilinear")) || has("pack_mm") => Self::Linear,
            _ => Self::Other,
        }
    }
}

/// Floating-point operations, a multiply-add being two. What only moves or maps data counts one an element.
pub fn work(operator: &str, tensors: &[&Tensor]) -> u64 {
    let [first, .., result] = tensors else { return 0 };
    match Family::of(operator) {
        Family::Upload => 0,
        Family::Linear => product([2, result.elements(), first.size(0)]),
        Family::Product => {
            product([2, result.elements(), tensors.iter().rev().nth(1).map_or(1, |right| right.size(1))])
        }
        Family::Convolution => {
            let filter = tensors.iter().filter(|tensor| tensor.is_constant()).map(|tensor| tensor.elements()).max();
            // A transposed one applies its filter to each pixel of its input, which is then the smaller.
            product([2, pixels(result).min(pixels(first)), filter.unwrap_or(1)])
        }
        family @ (Family::CachedAttention | Family::Attention) => product([4, first.elements(), keys(family, tensors)]),
        Family::Lookup => result.elements(),
        Family::Other if operator == "update_cache.default" => first.elements(),
        Family::Other => sum(tensors.iter().map(|tensor| tensor.elements())),
    }
}

fn pixels(image: &Tensor) -> u64 {
    image.elements().checked_div(image.size(if image.dims.len() == 3 { 1 } else { 2 })).unwrap_or(0)
}

fn filter<'a>(tensors: &[&'a Tensor]) -> Option<&'a Tensor> {
    tensors.iter().copied().find(|tensor| tensor.is_constant() && tensor.dims.len() == 4)
}

/// The bytes of a call's constants once it has packed them. Each call packs its own copy.
pub fn weight_bytes(operator: &str, tensors: &[&Tensor]) -> u64 {
    let constants = tensors.iter().filter(|tensor| tensor.is_constant());
    let bytes = sum(constants.clone().map(|tensor| tensor.dense_bytes()));
    let padded = |matrix, height| sum([bytes, padding(matrix, height)]);
    match (Family::of(operator), constants.into_iter().find(|tensor| tensor.dims.len() >= 2)) {
        // An upload's copy is its result, which the file lists.
        (Family::Upload, _) => 0,
        (Family::Linear, Some(matrix)) if matrix.dtype == Dtype::U8 => padded(matrix, matrix.size(1).div_ceil(8)),
        (Family::Linear, Some(matrix)) => padded(matrix, matrix.size(0).div_ceil(4)),
        (Family::Product, Some(matrix)) => padded(matrix, product([matrix.size(2), matrix.size(1).div_ceil(4)])),
        _ => bytes,
    }
}

/// A matrix becomes a 2-D texture, whose height drivers round up: to 128 texels, or a power of two below that.
fn padding(matrix: &Tensor, height: u64) -> u64 {
    let padded = if height < 128 { height.next_power_of_two() } else { rounded_up(height, 128) };
    product([matrix.dense_bytes().checked_div(height).unwrap_or(0), padded.saturating_sub(height)])
}

fn rounded_up(size: u64, step: u64) -> u64 {
    size.div_ceil(step).saturating_mul(step)
}

/// The tensors that the backend adds for one call, which the file does not list.
pub fn temporaries(operator: &str, tensors: &[&Tensor]) -> Vec<Tensor> {
    let Some(&first) = tensors.first() else { return Vec::new() };
    let scores = |heads, queries, family| {
        let dims = vec![first.size(3), heads, queries, rounded_up(keys(family, tensors), 4)];
        // One before the softmax, and one after it.
        vec![Tensor { dims, ..first.clone() }; 2]
    };
    match Family::of(operator) {
        family @ Family::CachedAttention => scores(first.size(1), rounded_up(first.size(2), 4), family),
        family @ Family::Attention => scores(first.size(2), first.size(1), family),
        Family::Linear if operator.contains("q8ca") || operator.contains("q8ta") => {
            vec![Tensor { dtype: Dtype::I8, storage: Storage::Buffer, ..first.clone() }]
        }
        // Newer backends write an image's windows out, some rows at a time.
        Family::Convolution
            if let Some((filter, result)) = filter(tensors).zip(tensors.last())
                && filter.size(2) == first.size(2)
                && product([filter.size(0), filter.size(1)]) > 1 =>
        {
            let elements = product([pixels(result), rounded_up(filter.size(2), 4), filter.size(1), filter.size(0)]);
            vec![Tensor { dims: vec![elements.min(WINDOW_ELEMENTS)], storage: Storage::Buffer, ..first.clone() }]
        }
        _ => Vec::new(),
    }
}

/// The most keys that a query attends to.
fn keys(family: Family, tensors: &[&Tensor]) -> u64 {
    let axis = if family == Family::Attention { 1 } else { 2 };
    tensors.iter().map(|tensor| tensor.size(axis)).max().unwrap_or(1)
}
