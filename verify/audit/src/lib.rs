//! Audits a shipped package against the ledger.
//!
//! [`Package::scan`] reads the target once and keeps only facts about each binary.
//! [`Package::audit`] turns them into verdicts, and the verdicts into a status.

pub mod binary;
pub mod compat;
mod contents;
mod duplicates;
mod exposure;
mod facts;
mod gate;
mod install;
mod judge;
mod metadata;
mod model;
mod open;
mod package;
mod paths;
mod project;
mod receipts;
mod scan;
mod shipped;
mod spec;

pub use exposure::Exposure;
pub use facts::Facts;
pub use gate::Policy;
pub use install::Sources;
pub use model::{Loader, Model};
pub use modelcut_manifests::ledger::{EXECUTORCH, GGML};
pub use package::Package;
pub use paths::{relative, repository};
pub use project::{App, AppPackage, is_project};
pub use shipped::ShippedRuntime;
pub use spec::PackageSpec;
