//! A decision, for a terminal.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_fleet::rules::Rules;
use modelcut_fleet::{Comparison, Decision, Side, Winner, milliseconds};
use modelcut_report::{self as report, Section};

use crate::terminal::Table;

/// More than this many rows that were set aside are left to the JSON and the page.
const MOST_LISTED: usize = 20;

/// The table, then what qualifies it, and last the flips, which stay on the screen.
pub fn report(decision: &Decision, rules: &Rules) -> String {
    let Decision { band, comparisons, failures, set_aside, doubts, flip_details, table, .. } = decision;
    let failures = failures.iter().map(|it| format!("{} {} on {}: {}", it.model, it.variant, it.device, it.error));
    let unlisted =
        set_aside.len().checked_sub(MOST_LISTED + 1).map(|more| format!("and {} more; see --format json", more + 1));
    let set_aside =
        set_aside.iter().take(MOST_LISTED).map(|row| format!("{}: {}: {}", row.origin, row.subject, row.why));

    let limits = table.models.iter().flat_map(|model| model.limits.iter().map(move |limit| (&model.name, limit)));
    let at_work =
        BTreeSet::from_iter(comparisons.iter().flat_map(|it| it.held_back_by.iter().map(|rule| (&it.model, rule))));
    let limits = limits.filter(|(model, limit)| at_work.contains(&(model, &limit.rule)));
    // A limit has one variant's figures, which would not hold for the others.
    let reason = |id| rules.rules.iter().find(|rule| rule.id == id).map(|rule| &rule.why);
    let rules = BTreeMap::from_iter(limits.map(|(_, it)| (&it.rule, reason(&*it.rule).unwrap_or(&it.why))));
    let rules = rules.iter().map(|(id, why)| format!("{id}: {why}"));

    let flips = flip_details.iter().map(|flip| format!("{}, between {}", flip.model, flip.between()));
    let verdict = match flip_details.len() {
        _ if comparisons.is_empty() => "UNDECIDED: every result was set aside.\n".to_owned(),
        0 => format!("No model flips between the CPU and the GPU, with ratios within {band} as ties.\n"),
        count => {
            let title = format!("Flips: {count} of {} models, with ratios within {band} as ties", table.models.len());
            report::plain(&[Section::new(title, flips)])
        }
    };
    let remarks = report::plain(&[
        Section::new("Held back, where a fact matches or is unknown; `modelcut select` explains one device", rules),
        Section::new("Failed, and so never chosen on that device", failures),
        Section::new("Set aside", set_aside.chain(unlisted)),
        Section::new("Misspelt?", doubts.iter().cloned()),
    ]);
    let rows = if comparisons.is_empty() { String::new() } else { rows(comparisons) };
    Vec::from_iter([rows, remarks, verdict].into_iter().filter(|part| !part.is_empty())).join("\n")
}

fn rows(comparisons: &[Comparison]) -> String {
    let mut table =
        Table::new(["model", "device", "CPU baseline", "", "GPU", "", "GPU/CPU", "faster", "default"]).right([3, 5, 6]);
    for row in comparisons {
        let name = |side: &Option<Side>| side.as_ref().map_or("-", |side| &side.variant).to_owned();
        let time = |side: &Option<Side>| side.as_ref().map(|side| milliseconds(side.median_ms)).unwrap_or_default();
        let winner = row.winner.map_or("-", |winner| match winner {
            Winner::Cpu => "CPU",
            Winner::Gpu => "GPU",
            Winner::Tie => "tie",
        });
        let held_back =
            row.held_back_by.iter().cloned().reduce(|a, b| format!("{a}, {b}")).map(|rules| format!(" ({rules})"));
        table.row([
            row.length.map_or_else(|| row.model.clone(), |length| format!("{} @{length}", row.model)),
            row.device.clone(),
            name(&row.baseline),
            time(&row.baseline),
            name(&row.gpu),
            time(&row.gpu),
            row.ratio.map_or_else(|| "-".to_owned(), |ratio| format!("{ratio:.3}")),
            winner.to_owned(),
            format!("{}{}", row.default.as_deref().unwrap_or("NONE"), held_back.unwrap_or_default()),
        ]);
    }
    table.to_string()
}
