//! What every task is written with: the trait, what it is handed, the shared checks, and the records that they use.

pub use std::collections::BTreeMap;
pub use std::path::{Path, PathBuf};
pub use std::time::{Duration, Instant};

pub use modelcut_io::Error;
pub use modelcut_io::progress::{Progress, Unit};
pub use modelcut_manifests::check::{self, CheckName};
pub use modelcut_manifests::export::{ImageSize, Interface};
pub use modelcut_manifests::smoke::{Array, Cases, Floors, Input, Media, Metric, Metrics, Quality, UserCase};
pub use modelcut_media::Image;
pub use modelcut_reference::{
    self as reference, Ending, Generation, LanguageModel, OnnxGraph, SpeechModel, best_token,
};
pub use modelcut_runtime::{App, AppTokenizer, Failure, Output, Session, Tensor};
pub use modelcut_text::Tokenizer;
pub use schemars::JsonSchema;
pub use serde::{Deserialize, Serialize};
pub use serde_json::Value as Json;

pub use crate::checks::{finding::*, phrases::*, predictions::*, teacher_forcing::*, user_cases::Answer, vectors::*};
pub use crate::file::{Contents, gguf, litert, signatures};
pub use crate::harness::{onnx::Onnx, request::*, smoke_test::*, subject::*, workload::*};
pub(crate) use crate::media;
pub use crate::task::{Spec, Task, store};
