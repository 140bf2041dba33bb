//! How a command ends.

use std::process::ExitCode;

use modelcut_bundle::OpenError;
pub use modelcut_manifests::audit::Status;

pub const HELP: &str = "Exit status: 0 passed, 1 a check failed, 2 could not run, 3 could not decide.";

const COULD_NOT_RUN: u8 = 2;

pub fn exit_code(status: Status) -> ExitCode {
    ExitCode::from(match status {
        Status::Pass => 0,
        Status::Fail => 1,
        Status::Undecided => 3,
    })
}

/// A wrong hash stops a command as an error does, but it is a check that failed.
pub fn of_error(error: &anyhow::Error) -> ExitCode {
    match error.downcast_ref() {
        Some(OpenError::Damaged(_)) => exit_code(Status::Fail),
        _ => COULD_NOT_RUN.into(),
    }
}
