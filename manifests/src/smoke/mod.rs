//! What a smoke test asks of an artifact, the cases that it runs, and what it found.

mod cases;
mod chat;
mod gpu;
mod media;
mod own;
mod prebuilt;
mod result;
mod settings;

pub use cases::{
    CASES_VERSION, Cases, EmbeddingCase, EmbeddingCases, GenerationCases, Prediction, Prompt, Question, Suite, Trial,
};
pub use chat::{ChatCases, Conversation, Dialogue, Turn};
pub use gpu::{GpuDevice, GpuResult};
pub use media::{Clip, ImageCase, ImageCases, Media, Reading, SpeechCases, View, VisionLanguageCases};
pub use own::{Expected, Input, OwnCase};
pub use prebuilt::{Array, Exchange, Operand, PrebuiltCase, PrebuiltCases, STORED_TENSORS};
pub use result::{Check, Cost, Outcome, Quality, SmokeResult};
pub use settings::{Floors, Limits};
