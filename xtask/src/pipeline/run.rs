//! What the stages of one release work on.

use anyhow::Result;
use modelcut_artifacts::bundle::Draft;
use modelcut_artifacts::fetch::{Cache, Fetcher};
use modelcut_manifests::lock::Lock;

use super::steps::Steps;
use super::{Decision, Outcome, Plan, lock};
use crate::terminal::Terminal;

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub fetcher: &'a Fetcher<'a>,
    pub steps: &'a Steps<'a>,
    pub terminal: &'a Terminal,
    /// The bundle so far, in a hidden folder that goes when the run ends.
    pub draft: Draft,
    /// Empty until the inputs are settled.
    pub lock: &'a mut Lock,
    pub outcome: &'a mut Outcome,
}

impl Run<'_> {
    /// Runs `stages`, and tells a gate's refusal from an error.
    pub fn perform(
        plan: &Plan,
        cache: &Cache,
        terminal: &Terminal,
        stages: impl FnOnce(Run) -> Result<Decision>,
    ) -> Result<Outcome> {
        let (fetcher, steps) = (&Fetcher::new(cache, terminal), &Steps::new(cache, terminal)?);
        let (mut outcome, mut settled) = (Outcome::new(plan), Lock::new(lock::TOOL));
        let draft = Draft::within(&plan.destination.out)?;
        let ending = stages(Run { plan, fetcher, steps, terminal, draft, lock: &mut settled, outcome: &mut outcome });
        outcome.conclude(ending)?;
        lock::save(plan, &settled, &mut outcome, terminal);
        Ok(outcome)
    }
}
