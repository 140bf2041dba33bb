//! Finds the layers to spare, so that all the others together lose little enough.
//!
//! What a run of neighbouring layers loses is measured by rounding it alone, and the worst runs are halved until the
//! layers at fault stand alone. That takes a few dozen trials, however many layers there are.

use std::ops::Range;

const FIRST_RUNS: usize = 6;
const MOST_RUNS: usize = 22;
/// A run that loses less than this share of them all is not looked into.
const NEGLIGIBLE: f64 = 0.02;

/// Which layers stay rounded. `costs` are those of sparing each. `loss` estimates a choice, and `passes` decides on it.
/// The result has passed, unless no layer is rounded.
pub fn choose(costs: &[f64], loss: impl Fn(&[bool]) -> f64, passes: impl Fn(&[bool]) -> bool) -> Vec<bool> {
    let count = costs.len();
    if count == 0 || passes(&vec![true; count]) {
        return vec![true; count];
    }
    let base = loss(&vec![false; count]);
    let measured = |run: Range<usize>| {
        let alone = loss(&Vec::from_iter((0..count).map(|layer| run.contains(&layer))));
        (run, (alone - base).clamp(0.0, 1e12))
    };
    let length = count.div_ceil(FIRST_RUNS);
    let mut runs = Vec::from_iter((0..count).step_by(length).map(|start| measured(start..count.min(start + length))));
    while runs.len() < MOST_RUNS {
        // One ruinous layer must not hide those that are merely bad.
        let total: f64 = runs.iter().filter(|it| it.0.len() > 1).map(|it| it.1).sum();
        let open = (0..runs.len()).filter(|&at| runs[at].0.len() > 1 && runs[at].1 > NEGLIGIBLE * total.max(1.0));
        let Some(worst) = open.max_by(|&a, &b| runs[a].1.total_cmp(&runs[b].1)) else { break };
        let Range { start, end } = runs.swap_remove(worst).0;
        runs.extend([start..start.midpoint(end), start.midpoint(end)..end].map(measured));
    }

    // Sparing any layer costs a little, in conversions around it.
    let least = costs.iter().sum::<f64>() / count as f64 / 2.0;
    let gain = |(run, loss): &(Range<usize>, f64)| loss / (least + costs[run.clone()].iter().sum::<f64>());
    runs.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
    let sparing =
        |first: usize| Vec::from_iter((0..count).map(|layer| !runs[..first].iter().any(|it| it.0.contains(&layer))));
    let (mut failed, mut passed) = (0, runs.len());
    while passed - failed > 1 {
        let middle = failed.midpoint(passed);
        if passes(&sparing(middle)) { passed = middle } else { failed = middle }
    }
    sparing(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_few_layers_at_fault_are_found_among_many() {
        let own = |layer: usize| {
            [(17, 40.0), (90, 0.9), (91, f64::INFINITY)].into_iter().find(|it| it.0 == layer).map_or(0.004, |it| it.1)
        };
        let loss = |rounded: &[bool]| (0..120).filter(|&layer| rounded[layer]).map(own).sum::<f64>();
        let rounded = choose(&[1.0; 120], loss, |rounded| loss(rounded) <= 1.0);
        assert_eq!(Vec::from_iter((0..120).filter(|&layer| !rounded[layer])), [17, 90, 91]);
    }
}
