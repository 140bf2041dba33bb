//! How a command ends.

use std::process::ExitCode;

use modelcut_bundle::OpenError;
use modelcut_manifests::audit;
use schemars::JsonSchema;
use serde::Serialize;

pub const HELP: &str = "Exit status: 0 passed, 1 a check failed, 2 could not run, 3 could not decide.";

const COULD_NOT_RUN: u8 = 2;

/// The verdict of a command that ran, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub enum Status {
    #[serde(rename = "pass")]
    Passed,
    #[serde(rename = "undecided")]
    Undecided,
    #[serde(rename = "fail")]
    Failed,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(match status {
            Status::Passed => 0,
            Status::Failed => 1,
            Status::Undecided => 3,
        })
    }
}

impl From<audit::Status> for Status {
    fn from(status: audit::Status) -> Self {
        match status {
            audit::Status::Pass => Self::Passed,
            audit::Status::Undecided => Self::Undecided,
            audit::Status::Fail => Self::Failed,
        }
    }
}

/// A wrong hash stops a command as an error does, but it is a check that failed.
pub fn of_error(error: &anyhow::Error) -> ExitCode {
    match error.downcast_ref() {
        Some(OpenError::Damaged(_)) => Status::Failed.into(),
        _ => COULD_NOT_RUN.into(),
    }
}
