//! Audits a shipped package against the ledger.
//!
//! [`Package::scan`] reads the target once and keeps only facts about each binary.
//! [`Package::audit`] turns them into verdicts, and the verdicts into a status.

pub mod binary;
mod clashes;
pub mod compat;
mod contents;
mod exposure;
mod facts;
mod gate;
mod install;
mod judge;
mod metadata;
mod package;
mod project;
mod receipts;
mod scan;
mod search;
mod shipped;
mod target;

pub use compat::{EXECUTORCH, Loader, Model};
pub use exposure::{Exposure, GGML};
pub use facts::Facts;
pub use gate::Policy;
pub use package::Package;
pub use project::relative;
pub use project::{App, AppPackage, is_project, repository};
pub use scan::Sources;
pub use shipped::ShippedRuntime;
pub use target::Target;
