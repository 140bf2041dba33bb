//! Why a program gave no answer.

/// The caller knows the file and the input, and names them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// This one says nothing about the program.
    #[error("cannot start the runner: {0}")]
    CannotStart(String),
    /// Nor does this one.
    #[error("the runner cannot open a backend library{stderr}")]
    BadLibrary { stderr: String },
    /// Nor this one.
    #[error("the runtime has no Vulkan backend, or finds no device for it")]
    NoDevice,
    #[error("the runner crashed ({status}){stderr}")]
    Crashed { status: String, stderr: String },
    #[error("the runtime refused it{stderr}")]
    Refused { stderr: String },
    #[error("the runner was stopped at the deadline of {seconds} s (`{setting}`){stderr}")]
    Hung { seconds: u64, setting: &'static str, stderr: String },
    #[error("the runner was stopped at {used_mb} MB of memory, over the cap of {cap_mb} MB (`memory_mb`)")]
    OverMemory { used_mb: u64, cap_mb: u64 },
    /// The program, or the call, breaks the contract of its task.
    #[error("{0}")]
    Contract(String),
}
