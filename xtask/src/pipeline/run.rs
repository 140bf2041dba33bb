//! What the stages of one release work on.

use anyhow::Result;
use modelcut_bundle::Draft;
use modelcut_fetch::{Cache, Fetcher};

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
    pub outcome: &'a mut Outcome,
}

impl Run<'_> {
    /// Runs `stages` to a decision, and then brings the lock beside the manifest up to date.
    pub fn perform(
        plan: &Plan,
        cache: &Cache,
        terminal: &Terminal,
        stages: impl FnOnce(Run) -> Result<Decision>,
    ) -> Result<Outcome> {
        let (decision, mut outcome) = Self::attempt(plan, cache, terminal, stages)?;
        outcome.decision = decision.unwrap_or(Decision::Refused);
        lock::save(plan, &mut outcome, terminal);
        Ok(outcome)
    }

    /// What `stages` come to, or `None` if a gate refused.
    pub fn attempt<T>(
        plan: &Plan,
        cache: &Cache,
        terminal: &Terminal,
        stages: impl FnOnce(Run) -> Result<T>,
    ) -> Result<(Option<T>, Outcome)> {
        let (fetcher, steps) = (&Fetcher::new(cache, terminal), &Steps::new(cache, terminal)?);
        let (draft, mut outcome) = (Draft::within(&plan.destination.out)?, Outcome::new(plan, steps.build));
        let ending = stages(Run { plan, fetcher, steps, terminal, draft, outcome: &mut outcome });
        Ok((outcome.conclude(ending)?, outcome))
    }
}
