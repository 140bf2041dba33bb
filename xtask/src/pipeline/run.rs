//! What the stages of one release work on.

use anyhow::Result;
use modelcut_bundle::Draft;
use modelcut_fetch::{Cache, Fetcher};

use super::steps::Steps;
use super::{Outcome, Plan};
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
