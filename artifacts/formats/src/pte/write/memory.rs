//! Places tensors in one arena, sharing bytes between those that are never alive together.

use std::cmp::Reverse;

/// A cache line. It is also the slack after the last tensor, which vector kernels may read past.
const ALIGNMENT: u64 = 64;

/// Bytes that are needed from call `first` to call `last`, both included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub bytes: u64,
    pub first: usize,
    pub last: usize,
}

impl Request {
    fn meets(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

pub struct Plan {
    pub offsets: Vec<u64>,
    pub bytes: u64,
}

/// Largest first, each into the lowest gap that is free for its whole life.
pub fn plan(requests: &[Request]) -> Plan {
    let mut order: Vec<usize> = (0..requests.len()).filter(|&index| requests[index].bytes > 0).collect();
    order.sort_by_key(|&index| Reverse(requests[index].bytes));

    let mut plan = Plan { offsets: vec![0; requests.len()], bytes: 0 };
    let mut placed: Vec<(u64, Request)> = Vec::new();
    for index in order {
        let request = requests[index];
        let mut offset = 0;
        for (start, other) in placed.iter().filter(|(_, other)| other.meets(&request)) {
            if offset + request.bytes <= *start {
                break;
            }
            offset = offset.max((start + other.bytes).next_multiple_of(ALIGNMENT));
        }
        placed.insert(placed.partition_point(|(start, _)| *start < offset), (offset, request));
        plan.offsets[index] = offset;
        plan.bytes = plan.bytes.max(offset + request.bytes + ALIGNMENT);
    }
    plan
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_chain_of_calls_needs_two_tensors() {
        let chain: Vec<_> = (0..20).map(|time| Request { bytes: 1024, first: time, last: time + 1 }).collect();
        assert_eq!(plan(&chain).bytes, 2 * 1024 + ALIGNMENT);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn live_tensors_never_share_bytes(spans in prop::collection::vec((1u64..900, 0usize..12, 0usize..5), 1..40)) {
            let requests: Vec<_> =
                spans.iter().map(|&(bytes, first, span)| Request { bytes, first, last: first + span }).collect();
            let plan = plan(&requests);
            let placed: Vec<_> = requests.iter().zip(&plan.offsets).collect();
            for (index, &(a, &at)) in placed.iter().enumerate() {
                prop_assert!(at % ALIGNMENT == 0 && at + a.bytes <= plan.bytes);
                for &(b, &other) in &placed[..index] {
                    prop_assert!(!a.meets(b) || at + a.bytes <= other || other + b.bytes <= at);
                }
            }
        }
    }
}
