//! What `inspect` says of a native package.

use modelcut_manifests::audit::{Audit, Binary, Gap, LedgerRecord, TargetRecord};
use modelcut_report::Section;
use schemars::JsonSchema;
use serde::Serialize;

use crate::terminal::{Table, bytes};

#[derive(Serialize, JsonSchema)]
pub struct Inventory<'a> {
    target: &'a TargetRecord,
    ledger: &'a LedgerRecord,
    binaries: &'a [Binary],
    gaps: &'a [Gap],
}

impl<'a> Inventory<'a> {
    pub fn of(Audit { target, ledger, binaries, gaps, .. }: &'a Audit) -> Self {
        Self { target, ledger, binaries, gaps }
    }
}

pub fn sections(audit: &Audit) -> Vec<Section> {
    let mut binaries = Vec::from_iter(&audit.binaries);
    binaries.sort_by_key(|binary| (&binary.abi, binary.components.is_empty(), &binary.path));
    let heading = [format!("sha256 {}", audit.target.sha256), format!("binaries: {}", binaries.len())];
    let mut sections = vec![Section::new(&audit.target.name, heading)];
    let is_one_file = is_one_file(audit);
    for group in binaries.chunk_by(|a, b| a.abi == b.abi) {
        let mut table = Table::new(["size", "format", "holds", "path"]).right([0]);
        for binary in group {
            // The outermost file is the target itself.
            let path =
                binary.path.split_once('!').filter(|_| is_one_file).map_or(binary.path.as_str(), |(_, inner)| inner);
            table.row([bytes(binary.bytes), binary.format.clone(), holds(binary), path.to_owned()]);
        }
        sections.extend(group.first().map(|binary| Section::of_table(&binary.abi, &table)));
    }
    sections.push(Section::new("Left unread", audit.target.skipped.iter().cloned()));
    sections.push(Section::new("Could not be read", audit.gaps.iter().map(ToString::to_string)));
    sections
}

fn is_one_file(audit: &Audit) -> bool {
    audit.binaries.windows(2).all(|pair| matches!(pair, [a, b] if a.path.split('!').next() == b.path.split('!').next()))
}

/// As in `ggml 0.29.0 fe3e594 (vulkan)`.
fn holds(binary: &Binary) -> String {
    let describe = |component: &String| match binary.backends_of(component).collect::<Vec<_>>().as_slice() {
        [] => binary.release_of(component),
        backends => format!("{} ({})", binary.release_of(component), backends.join(", ")),
    };
    binary.components.keys().map(describe).collect::<Vec<_>>().join("; ")
}
