//! The documents for people: the report and the model card.

use anyhow::Result;
use modelcut_fleet::Decision;
use modelcut_manifests::release::{CARD, REPORT, Release};

use crate::pages;
use crate::pipeline::Run;

pub fn add(run: &mut Run, release: &Release, decision: &Decision) -> Result<()> {
    run.draft.write(REPORT, pages::report(release, &decision.table, Some(decision))?)?;
    run.draft.write(CARD, pages::card(release, &decision.table))?;
    Ok(())
}
