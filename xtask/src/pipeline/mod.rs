//! The order of a release's stages. Each is a file in `stages`, and a gate that refuses ends the run.
//!
//! Whatever can fail in a moment runs before whatever takes minutes, and nothing is compiled against a runtime, or
//! run on it, before its audit has passed.

mod calibrations;
mod executors;
mod input;
pub mod libraries;
mod machine;
mod memory;
mod outcome;
mod parallel;
mod plan;
pub mod preflight;
mod run;
mod stages;
mod steps;
pub mod tuning;

use std::path::PathBuf;

use anyhow::{Context, Result};
use modelcut_bundle::Bundle;
use modelcut_fetch::Cache;
use modelcut_manifests::runtime::RuntimeRecord;

pub use self::executors::Executors;
pub use self::input::Input;
pub use self::memory::Work;
pub use self::outcome::{Decision, Outcome};
pub use self::parallel::Budget;
pub use self::plan::{Options, Plan};
use self::run::Run;
use self::stages::fetch::Inputs;
use self::stages::native_code::NativeCode;
pub use self::stages::reports::public_pages;
pub use self::stages::reproduce::{Likeness, Reproduction};
use self::stages::shares::Shares;
pub use self::stages::smoke::smoke_test;
use self::stages::tag::Existing;
// The commands that do a part of a release by themselves call these too.
pub use self::stages::{builds, defaults, fetch, lock, prebuilt, tune};
use self::stages::{export, reports, reproduce, runtimes, shares, smoke, tag};
pub use self::steps::Steps;
use crate::terminal::Terminal;

/// Makes the tag, or the plan's share of it. A refusal is an `Outcome`; an error means that it could not run.
pub fn release(plan: &Plan, cache: &Cache, terminal: &Terminal) -> Result<Outcome> {
    decide(plan, cache, terminal, |mut run| {
        let (held, is_needed) = (plan.lock.as_ref(), |model| plan.builds_model(model));
        let models = fetch::models(&plan.manifest, held, is_needed, terminal)?;
        export::require_memory(&run, &models)?;
        let inputs = Inputs::fetch(&plan.manifest, &plan.ships, held, models, run.fetcher)?;
        lock::settle(&mut run, inputs.lock)?;
        if plan.options.locked || plan.share.is_some() {
            tune::require_choices(&mut run)?;
        }
        let native = NativeCode::audit(&mut run, inputs.packages)?;
        let (executors, runtime) = runtimes::build(&mut run, &native)?;
        tune::variants(&mut run, &inputs.models, &executors)?;
        lock::add_to_bundle(&mut run)?;
        prebuilt::variants(&mut run)?;
        export::variants(&mut run, &inputs.models, export::reader(native.shipped().map(|it| it.0)))?;
        builds::add_to_bundle(&mut run, &native.builds, &runtime)?;
        let existing = tag::compare(&mut run)?;
        native.judge(&mut run)?;
        smoke::variants(&mut run, &executors, existing.is_some())?;
        lock::confirm(&run)?;
        match plan.share {
            Some(share) => shares::save(&mut run, share, runtime),
            None => finish(run, runtime, existing),
        }
    })
}

/// Makes the tag of the shares in `folders`, which have done the exports and the smoke tests.
pub fn merge(plan: &Plan, folders: &[PathBuf], cache: &Cache, terminal: &Terminal) -> Result<Outcome> {
    decide(plan, cache, terminal, |mut run| {
        let shares = Shares::find(&mut run, folders)?;
        let held = plan.lock.as_ref().or(shares.lock());
        let models = fetch::models(&plan.manifest, held, |_| false, terminal)?;
        let inputs = Inputs::fetch(&plan.manifest, &plan.ships, held, models, run.fetcher)?;
        shares.require_lock(&mut run, &inputs.lock)?;
        lock::settle(&mut run, inputs.lock)?;
        tune::require_choices(&mut run)?;
        lock::add_to_bundle(&mut run)?;
        let native = NativeCode::audit(&mut run, inputs.packages)?;
        let runtime = shares.unite(&mut run)?;
        builds::add_to_bundle(&mut run, &native.builds, &runtime)?;
        let existing = tag::compare(&mut run)?;
        native.judge(&mut run)?;
        finish(run, runtime, existing)
    })
}

/// Makes the files of `bundle` again, at the commits of its own lock, and compares them. It tests nothing.
pub fn reproduce(plan: &Plan, bundle: &Bundle, cache: &Cache, terminal: &Terminal) -> Result<Reproduction> {
    let held = reproduce::lock_of(bundle)?;
    let (files, outcome) = Run::attempt(plan, cache, terminal, |mut run| {
        let models = fetch::models(&plan.manifest, held.as_ref(), |_| true, terminal)?;
        export::require_memory(&run, &models)?;
        run.outcome.lock = lock::of(&plan.manifest, &models, &[], None)?;
        // Even of inputs that have moved, so that the files can be compared.
        run.outcome.lock.tuned = held.as_ref().map(|held| held.tuned.clone()).unwrap_or_default();
        tune::require_choices(&mut run)?;
        prebuilt::variants(&mut run)?;
        export::variants(&mut run, &models, reproduce::reader_of(bundle))?;
        builds::reproduce(&mut run)?;
        Ok(run.draft.files().clone())
    })?;
    let files = files.with_context(|| reproduce::refusal(&outcome))?;
    Ok(Reproduction::of(bundle.release(), held.as_ref(), &files, &outcome))
}

/// Runs `stages` to a decision, and then brings the lock beside the manifest up to date.
fn decide(
    plan: &Plan,
    cache: &Cache,
    terminal: &Terminal,
    stages: impl FnOnce(Run) -> Result<Decision>,
) -> Result<Outcome> {
    let (decision, mut outcome) = Run::attempt(plan, cache, terminal, stages)?;
    outcome.decision = decision.unwrap_or(Decision::Refused);
    lock::save(plan, &mut outcome, terminal);
    Ok(outcome)
}

/// What needs every variant's results.
fn finish(mut run: Run, runtime: RuntimeRecord, existing: Option<Existing>) -> Result<Decision> {
    let release = tag::record(&run, runtime)?;
    let decision = defaults::add(&mut run, &release)?;
    if let Some(existing) = existing {
        return existing.keep(run.plan, run.draft.files(), run.outcome, run.terminal);
    }
    reports::add(&mut run, &release, &decision)?;
    tag::create(run, release)
}
