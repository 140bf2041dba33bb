//! What a smoke test asks of an artifact, the cases that it runs, and what it found.

mod cases;
mod gpu;
mod pictures;
mod prebuilt;
mod result;
mod settings;

pub use cases::{CASES_VERSION, Cases, Conversation, Expected, Input, Media, UserCase};
pub use gpu::{GpuDevice, GpuResult};
pub use pictures::{Picture, SideBySide};
pub use prebuilt::{Array, Exchange, Operand, PrebuiltCase, PrebuiltCases, STORED_TENSORS};
pub use result::{Check, Cost, Outcome, Quality, Score, SmokeResult};
pub use settings::{Floors, Limits, Metric, Metrics};
