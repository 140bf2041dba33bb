//! What a task is handed by `smoke`, `run` and `bench`, and what it hands back.

pub mod arrays;
pub mod onnx;
pub mod request;
pub mod smoke_test;
pub mod subject;
pub mod workload;
