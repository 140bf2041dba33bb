//! The documents for people: the report and the model card, and the public edition of both.

use anyhow::Result;
use modelcut_fleet::Decision;
use modelcut_io::Error;
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{CARD, REPORT, Release};

use crate::pages;
use crate::pipeline::Run;

pub fn add(run: &mut Run, release: &Release, decision: &Decision) -> Result<()> {
    run.draft.write(REPORT, pages::report(release, &decision.table, Some(decision))?)?;
    run.draft.write(CARD, pages::card(release, &decision.table)?)?;
    Ok(run.draft.add_public_edition(release, run.plan.options.key.as_ref(), public_pages)?)
}

/// They leave out the benchmark results.
pub fn public_pages(release: &Release, table: &Table) -> Result<[(&'static str, String); 2], Error> {
    Ok([(REPORT, pages::report(release, table, None)?), (CARD, pages::card(release, table)?)])
}
