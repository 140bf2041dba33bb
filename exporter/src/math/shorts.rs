//! Products of 16-bit integers, of which an x86-64 core does half as many again as of floats.
//!
//! Each run of a row is scaled to a length just within 16 bits, so no sum of products can leave 32. A product is then
//! exact but for that rounding, which is about one part in 5,000.

use std::arch::x86_64::{__m256, __m256i};

use pulp::cast;
use pulp::x86::V3;
use rayon::prelude::*;

use super::matrix::Matrix;
use super::vector::{ROUNDER, dot};
use super::view::View;

/// The rows that lie side by side.
const PANEL: usize = 16;
/// The longest run, and the panels in one piece of parallel work: what the first two caches hold.
const RUN: usize = 384;
const STRIPE: usize = 6;
const LENGTH: f32 = 32_000.0;

/// Two neighbouring columns of a panel.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Pairs([[i16; 2]; PANEL]);

/// One run of a panel's rows.
struct Block {
    pairs: Vec<Pairs>,
    scales: [f32; PANEL],
}

type Tile = [[f32; PANEL]; PANEL];

pub struct Shorts {
    simd: V3,
    rows: usize,
    /// For each run, each panel.
    blocks: Vec<Block>,
}

impl Shorts {
    /// `None` without AVX2.
    pub fn of(view: View) -> Option<Self> {
        let (simd, [rows, depth]) = (V3::try_new()?, view.shape());
        let (panels, runs) = (rows.div_ceil(PANEL), depth.div_ceil(RUN));
        let run = depth.div_ceil(runs).next_multiple_of(2);
        let block = |index: usize| {
            let (row, column) = (index % panels * PANEL, index / panels * run);
            let part = view.get(row..rows.min(row + PANEL), column..depth.min(column + run));
            simd.vectorize(
                #[inline(always)]
                || Block::of(part),
            )
        };
        Some(Self { simd, rows, blocks: (0..runs * panels).into_par_iter().with_min_len(32).map(block).collect() })
    }

    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(|block| size_of_val(&block.pairs[..])).sum()
    }

    /// `self * otherᵀ`, or at least its `lower` triangle.
    pub fn times(&self, other: &Self, lower: bool) -> Matrix {
        let (simd, columns, mut result) = (self.simd, other.rows, Matrix::zeros(self.rows, other.rows));
        let [own, others] = [self, other].map(|it| it.blocks.chunks(it.rows.div_ceil(PANEL)));
        let stripes = result.values_mut().par_chunks_mut(STRIPE * PANEL * columns).enumerate().with_max_len(1);
        stripes.for_each(|(stripe, rows)| {
            for first in (0..if lower { columns.min((stripe + 1) * STRIPE * PANEL) } else { columns }).step_by(PANEL) {
                let mut tiles = [Tile::default(); STRIPE];
                for (own, others) in own.clone().zip(others.clone()) {
                    for (a, tile) in own[stripe * STRIPE..].iter().zip(&mut tiles) {
                        // Six rows are the most for which there are registers.
                        add_product::<0, 6>(simd, a, &others[first / PANEL], tile);
                        add_product::<6, 5>(simd, a, &others[first / PANEL], tile);
                        add_product::<11, 5>(simd, a, &others[first / PANEL], tile);
                    }
                }
                for (row, sums) in rows.chunks_mut(columns).zip(tiles.as_flattened()) {
                    match row[first..].first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => row[first..].copy_from_slice(&sums[..columns - first]),
                    }
                }
            }
        });
        result
    }
}

impl Block {
    #[inline(always)]
    fn of(part: View) -> Self {
        let ([rows, depth], mut scales) = (part.shape(), [0f32; PANEL]);
        let mut pairs = vec![Pairs(Default::default()); depth.div_ceil(2)];
        // What is not finite stays so, through its scale.
        let scale = |energy: f32| (energy + 1e-30).sqrt() / LENGTH;
        if part.is_by_row() {
            let mut levels = [0; RUN];
            for (lane, own) in scales[..rows].iter_mut().enumerate() {
                let row = part.row(lane);
                *own = scale(dot(row, row));
                let inverse = 1.0 / *own;
                levels.iter_mut().zip(row).for_each(|(level, x)| *level = round_to_short(x * inverse));
                pairs.iter_mut().zip(levels.as_chunks::<2>().0).for_each(|(pairs, pair)| pairs.0[lane] = *pair);
            }
        } else {
            let mut columns = [[0.0; PANEL]; RUN];
            for (index, column) in columns[..depth].iter_mut().enumerate() {
                let given = part.transpose().row(index);
                match given.first_chunk() {
                    Some(whole) => *column = *whole,
                    None => column[..rows].copy_from_slice(given),
                }
            }
            for column in &columns[..depth] {
                scales.iter_mut().zip(column).for_each(|(energy, x)| *energy += x * x);
            }
            scales = scales.map(scale);
            let inverses = scales.map(f32::recip);
            for (pairs, [even, odd]) in pairs.iter_mut().zip(columns.as_chunks::<2>().0) {
                for lane in 0..PANEL {
                    pairs.0[lane] =
                        [round_to_short(even[lane] * inverses[lane]), round_to_short(odd[lane] * inverses[lane])];
                }
            }
        }
        Self { pairs, scales }
    }
}

#[inline(always)]
fn round_to_short(x: f32) -> i16 {
    (x + ROUNDER).to_bits() as i16
}

/// Adds so many `ROWS` of `a * bᵀ` to `tile`, from the `FIRST` on.
fn add_product<const FIRST: usize, const ROWS: usize>(simd: V3, a: &Block, b: &Block, tile: &mut Tile) {
    let V3 { avx, avx2, fma, .. } = simd;
    simd.vectorize(
        #[inline(always)]
        || {
            let mut sums = [[avx._mm256_setzero_si256(); 2]; ROWS];
            for (a, b) in a.pairs.iter().zip(&b.pairs) {
                let (a, b): (&[i32], [__m256i; 2]) = (bytemuck::cast_slice(&a.0), cast(b.0));
                for row in 0..ROWS {
                    let a = avx._mm256_set1_epi32(a[FIRST + row]);
                    sums[row][0] = avx2._mm256_add_epi32(sums[row][0], avx2._mm256_madd_epi16(a, b[0]));
                    sums[row][1] = avx2._mm256_add_epi32(sums[row][1], avx2._mm256_madd_epi16(a, b[1]));
                }
            }
            let scales: [__m256; 2] = cast(b.scales);
            for row in 0..ROWS {
                let mut totals: [__m256; 2] = cast(tile[FIRST + row]);
                for half in 0..2 {
                    let scale = avx._mm256_mul_ps(avx._mm256_set1_ps(a.scales[FIRST + row]), scales[half]);
                    totals[half] = fma._mm256_fmadd_ps(avx._mm256_cvtepi32_ps(sums[row][half]), scale, totals[half]);
                }
                tile[FIRST + row] = cast(totals);
            }
        },
    );
}
