//! The ledger: upstream fixes, and the evidence that each leaves in a binary or in a source.

mod component;
mod entries;
mod fix;
mod hurts;
mod source;
mod trace;
mod waiver;

pub use component::{Component, ComponentBackend, EXECUTORCH, GGML};
pub use entries::{Ledger, MODEL_COMPAT, WITHOUT_RUNTIME};
pub use fix::date;
pub use fix::{Evidence, Fix, Threshold, Traces};
pub use hurts::{FileKind, Hurts, System};
pub use source::{SourceEvidence, SourceTrace};
pub use trace::{Probe, Trace, wildcard_matches};
pub use waiver::Waiver;
