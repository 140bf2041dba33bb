//! Every file that people write or read as data, and the words that those files share.

pub mod audit;
mod digest;
pub mod document;
pub mod export;
pub mod fleet;
pub mod gpu;
mod interface;
pub mod ledger;
pub mod lock;
pub mod manifest;
pub mod receipt;
pub mod recipe;
pub mod release;
pub mod runtime;
pub mod schema;
pub mod share;
pub mod smoke;
mod spanned;
mod variant;

pub use digest::{Digest, Hasher};
pub use variant::{Backend, Calibration, Precision};
