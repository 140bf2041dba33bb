//! What the XNNPACK and Vulkan blobs share: a header, a graph, and constants found by offset or by key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::budget::Budget;
use super::source::{Source, integer};
use super::{Fault, Usage, Weight};
use crate::fault::part;
use crate::pte::gpu::Needs;

const HEADER_BYTES: u64 = 30;

/// The program's named segments.
pub type NamedData<'a> = HashMap<&'a str, Range<u64>>;

pub struct Blob<'a> {
    pub graph: Vec<u8>,
    pub budget: &'a Budget,
    inline: Range<u64>,
    named: &'a NamedData<'a>,
}

/// What one delegate's graph runs and reads.
#[derive(Default)]
pub struct Graph {
    pub operators: BTreeMap<String, usize>,
    pub weights: Vec<Weight>,
    pub gpu: Option<Needs>,
    pub shaders: BTreeSet<String>,
    pub factors: BTreeSet<usize>,
}

impl Graph {
    pub fn count(&mut self, operator: String) {
        let calls = self.operators.entry(operator).or_default();
        *calls = calls.saturating_add(1);
    }
}

impl<'a> Blob<'a> {
    /// Reads the graph of the blob at `extent`, whose header has `magic`.
    pub fn open(
        source: &mut Source,
        extent: &Range<u64>,
        magic: &[u8; 4],
        named: &'a NamedData<'a>,
        budget: &'a Budget,
    ) -> Result<Self, Fault> {
        let head = source.read(part(extent, 0, HEADER_BYTES, "a delegate's header")?)?;
        let (graph, inline) = if head.get(4..8) == Some(magic) {
            let field = |range| integer(&head, range).unwrap_or_default();
            (
                part(extent, field(10..14), field(14..18), "a delegate's graph")?,
                part(extent, field(18..22), field(22..30), "a delegate's data")?,
            )
        } else {
            // The first exporters wrote the graph alone.
            (extent.clone(), 0..0)
        };
        Ok(Self { graph: source.read(graph)?, budget, inline, named })
    }

    /// Checks the first two letters of the graph's identifier; the others are a version.
    pub fn expect_identifier(&self, letters: &[u8; 2]) -> Result<(), Fault> {
        if self.graph.get(4..6) == Some(letters) {
            return Ok(());
        }
        Err(Fault::damaged("a delegate does not hold a graph for its backend"))
    }

    /// A weight at the place that an entry of the graph's table of constants gives.
    pub fn weight(&self, usage: Usage, dtype: String, dims: Vec<u64>, place: Place) -> Result<Weight, Fault> {
        self.budget.spend(Budget::RECORD)?;
        let (key, extent) = match place.key.filter(|key| !key.is_empty()) {
            Some(key) => (Some(self.budget.text(Some(key))?), self.named.get(key).cloned()),
            None => (None, Some(part(&self.inline, place.offset, place.size, "a delegate's constant")?)),
        };
        Ok(Weight { usage, is_factor: false, dtype, dims, group: None, key, extent, uses: 1 })
    }
}

pub struct Place<'a> {
    pub key: Option<&'a str>,
    pub offset: u64,
    pub size: u64,
}
