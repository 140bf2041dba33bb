//! What one check finds, and what ends a test early.

use std::fmt::Display;

use modelcut_io::Error;
use modelcut_manifests::check::CheckName;
use modelcut_manifests::smoke::{Check, Outcome};
use modelcut_runtime::Failure;
use serde::{Deserialize, Serialize};

/// What went right, or else what went wrong without ending the runner.
pub type Verdict = Result<String, String>;

pub fn verdict_of(passed: bool, detail: String) -> Verdict {
    if passed { Ok(detail) } else { Err(detail) }
}

pub struct Finding {
    outcome: Outcome,
    detail: String,
}

impl Finding {
    pub fn pass(detail: impl Into<String>) -> Self {
        Self::judge(true, detail)
    }

    pub fn fail(detail: impl Into<String>) -> Self {
        Self::judge(false, detail)
    }

    pub fn judge(passed: bool, detail: impl Into<String>) -> Self {
        Self { outcome: if passed { Outcome::Pass } else { Outcome::Fail }, detail: detail.into() }
    }

    pub fn not_run(reason: impl Into<String>) -> Self {
        Self { outcome: Outcome::NotRun, detail: reason.into() }
    }

    /// This finding, or else the failure that follows a pass.
    pub fn unless(self, next: Self) -> Self {
        if self.outcome == Outcome::Pass && next.outcome == Outcome::Fail { next } else { self }
    }

    pub fn has_passed(&self) -> bool {
        self.outcome == Outcome::Pass
    }

    pub fn named(self, name: CheckName) -> Check {
        Check { name, outcome: self.outcome, detail: self.detail }
    }
}

impl From<Verdict> for Finding {
    fn from(verdict: Verdict) -> Self {
        verdict.map_or_else(Self::fail, Self::pass)
    }
}

/// A failure after which no later step can run.
pub struct Halt(pub String);

impl Halt {
    pub fn on(input: impl Display, cause: impl Display) -> Self {
        Self(format!("on {input}: {cause}"))
    }

    pub fn no_cases() -> Self {
        Self("the bundle's stored cases are incomplete".to_owned())
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self(failure.to_string())
    }
}

/// Names the input on which a call failed.
pub trait On<T> {
    fn on(self, input: impl Display) -> Result<T, Halt>;
}

impl<T, E: Into<Halt>> On<T> for Result<T, E> {
    fn on(self, input: impl Display) -> Result<T, Halt> {
        self.map_err(|cause| Halt::on(input, cause.into().0))
    }
}

/// A stored case that is fair only if the reference itself passes it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trial<T> {
    Fair(T),
    Unfair { reason: String },
}

impl<T> Trial<T> {
    pub fn unfair(reason: impl Into<String>) -> Self {
        Self::Unfair { reason: reason.into() }
    }

    pub fn judge(&self, step: impl FnOnce(&T) -> Result<Finding, Halt>) -> Result<Finding, Halt> {
        match self {
            Self::Fair(case) => step(case),
            Self::Unfair { reason } => Ok(Finding::not_run(reason)),
        }
    }
}

/// Runs `input` again, `repeats` times. `passed` lists what has been shown to repeat before this.
pub fn repeat(
    input: &str,
    first: &[f32],
    repeats: usize,
    passed: &[String],
    mut run: impl FnMut() -> Result<Vec<f32>, Halt>,
) -> Result<Finding, Halt> {
    let mut others = 0;
    for _ in 0..repeats {
        others += usize::from(!same_bits(&run()?, first));
    }
    let passed: String = passed.iter().map(|shown| format!("for {shown}, ")).collect();
    Ok(match others {
        0 => Finding::pass(format!("the same bits {passed}in {repeats} repeats of {input}")),
        _ => Finding::fail(format!("{others} of {repeats} repeats of {input} give other bits than the first run")),
    })
}

pub fn same_bits(a: &[f32], b: &[f32]) -> bool {
    a.iter().map(|value| value.to_bits()).eq(b.iter().map(|value| value.to_bits()))
}
