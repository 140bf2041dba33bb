//! Many inputs, which a graph is run on at once.

use std::ops::Range;
use std::sync::Arc;

use super::sample::{Sample, Sizes};
use crate::ir::TensorType;
use crate::math::Matrix;

/// Inputs laid end to end, with no padding.
#[derive(Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    pub texts: Vec<Range<usize>>,
    /// The position of each text's first token.
    pub start: usize,
    /// The method's argument of floats. Where it holds fewer inputs than there are texts, the texts take turns.
    pub floats: Option<Arc<Matrix>>,
    /// A graph of tensor operations has these, in place of all the above.
    pub samples: Vec<Sample>,
}

impl Batch {
    pub fn new(texts: &[Vec<u32>], start: usize) -> Self {
        let mut batch = Self { start, ..Self::default() };
        for text in texts {
            batch.texts.push(batch.tokens.len()..batch.tokens.len() + text.len());
            batch.tokens.extend(text);
        }
        batch
    }

    pub fn of(samples: impl IntoIterator<Item = Sample>) -> Self {
        Self { samples: samples.into_iter().collect(), ..Self::default() }
    }

    pub fn with(self, floats: impl Into<Arc<Matrix>>) -> Self {
        Self { floats: Some(floats.into()), ..self }
    }

    /// Which of the `total` rows of a value of this type belong to each input.
    pub fn spans(&self, ty: &TensorType, total: usize, sizes: &[Sizes]) -> Vec<Range<usize>> {
        let rows = ty.rows();
        let lengths = match rows.constant() {
            Some(each) => vec![each; total / each],
            None if self.texts.is_empty() => sizes.iter().map(|sizes| rows.at(&|symbol| sizes.of(symbol))).collect(),
            None => self.texts.iter().map(|text| rows.at(&|_| text.len())).collect(),
        };
        lengths.into_iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect()
    }

    /// As if the first quarter of each text were a query.
    pub fn token_types(&self) -> Vec<u32> {
        self.texts.iter().flat_map(|text| (0..text.len()).map(|at| u32::from(at > text.len() / 4))).collect()
    }

    /// RoBERTa's.
    pub fn positions_after_padding(&self, padding: u32) -> Vec<u32> {
        let positions = |text: &Range<usize>| {
            self.tokens[text.clone()].iter().scan(padding, move |position, &token| {
                *position += u32::from(token != padding);
                Some(if token == padding { padding } else { *position })
            })
        };
        self.texts.iter().flat_map(positions).collect()
    }

    /// In each text, the first `token` or else the last of all.
    pub fn ends(&self, token: u32) -> impl Iterator<Item = usize> {
        self.texts.iter().map(move |text| text.clone().find(|&at| self.tokens[at] == token).unwrap_or(text.end - 1))
    }
}
