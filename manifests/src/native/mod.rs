//! Native runtimes: the pin of an SDK, the recipe of a source build, and the receipt that a build leaves.

mod litert;
pub mod receipt;
pub mod recipe;
pub mod runtime;
pub(crate) mod wheels;
