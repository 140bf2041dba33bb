//! Audits a shipped package against the ledger.
//!
//! [`Package::scan`] reads the target once and keeps only facts about each binary.
//! [`Package::audit`] turns them into verdicts, and the verdicts into a status.

mod clashes;
mod contents;
pub mod diff;
mod facts;
mod gate;
mod install;
mod judge;
mod lockfile;
mod metadata;
mod package;
mod receipts;
mod scan;
pub(crate) mod search;
mod target;

pub(crate) use facts::Facts;
pub use gate::Policy;
pub(crate) use metadata::folder_of;
pub use package::Package;
pub use scan::Sources;
pub use target::Target;

pub use crate::compat::{EXECUTORCH, Loader, Model};
