//! A smoke test as a list of named steps on one loaded program.

use std::time::Duration;

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::smoke::{Check, Cost, Floors, Outcome, Quality, SmokeResult};
use modelcut_runtime::{Failure, Session};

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

    pub fn named(self, name: &str) -> Check {
        Check { name: name.to_owned(), outcome: self.outcome, detail: self.detail }
    }
}

/// A failure after which no later step can run.
pub struct Halt(pub String);

impl Halt {
    pub fn on(input: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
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

pub type Step<T> = (&'static str, fn(&mut T) -> Result<Finding, Halt>);

pub trait SmokeTest: Sized {
    /// In order: a step may use what an earlier one measured.
    fn steps() -> Vec<Step<Self>>;

    fn quality(&self) -> Option<Quality>;

    fn cost(&self) -> Option<Cost>;
}

/// Adds checks to a result, and runs none after one has halted.
pub struct Recorder<'a> {
    result: &'a mut SmokeResult,
    label: &'a str,
    progress: &'a dyn Progress,
    halted_at: Option<String>,
}

impl<'a> Recorder<'a> {
    pub fn new(result: &'a mut SmokeResult, label: &'a str, progress: &'a dyn Progress) -> Self {
        Self { result, label, progress, halted_at: None }
    }

    pub fn floors(&self) -> Floors {
        self.result.floors
    }

    pub fn run<T: SmokeTest>(&mut self, test: &mut T) {
        let steps = T::steps();
        let task = self.progress.start(self.label, Some(steps.len() as u64), Unit::Steps);
        for (name, step) in steps {
            self.check(name, || step(test));
            task.advance(1);
        }
        self.measure(test);
    }

    pub fn measure(&mut self, test: &impl SmokeTest) {
        (self.result.quality, self.result.cost) = (test.quality(), test.cost());
    }

    pub fn check(&mut self, name: &str, step: impl FnOnce() -> Result<Finding, Halt>) {
        let finding = match &self.halted_at {
            Some(earlier) => Finding::not_run(format!("the test ended at `{earlier}`")),
            None => step().unwrap_or_else(|Halt(cause)| {
                self.halted_at = Some(name.to_owned());
                Finding::fail(cause)
            }),
        };
        self.result.checks.push(finding.named(name));
    }
}

/// Sums up a session in which calls of `tokens` tokens, or of none, took `times`.
pub fn cost(session: &Session, tokens: usize, times: &[Duration]) -> Option<Cost> {
    let mut times = times.to_vec();
    times.sort();
    let milliseconds = |time: &Duration| time.as_micros() as f64 / 1000.0;
    Some(Cost {
        load_ms: milliseconds(&session.load_time),
        latency_ms: milliseconds(times.get(times.len() / 2)?),
        tokens,
        threads: session.threads,
        peak_memory_bytes: session.peak_memory(),
    })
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
