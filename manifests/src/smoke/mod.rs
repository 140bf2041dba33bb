//! What a smoke test asks of an artifact, the cases that it runs, and what it found.

mod cases;
mod favourites;
mod gpu;
mod pictures;
mod prebuilt;
mod result;
mod settings;

pub use cases::{CASES_VERSION, Cases, Conversation, Expected, Input, Media, UserCase};
pub use favourites::{CLASS_LEAD, FEWEST_CLASSES, TOKEN_LEAD};
pub use gpu::{GpuDevice, GpuResult};
pub use pictures::{Picture, SideBySide};
pub use prebuilt::{Array, Exchange, Operand, PrebuiltCase, PrebuiltCases, STORED_TENSORS};
pub use result::{Check, Cost, Outcome, Quality, Score, SmokeResult};
pub use settings::{Floors, Limits, Metric, Metrics};
