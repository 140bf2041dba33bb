//! What to say of a model that llama.cpp would compute differently.

use crate::error::Error;
use crate::ir::Model;

/// The way out of whatever a GGUF file cannot hold.
pub fn other_backends(model: &Model) -> &'static str {
    match model.has_graph() {
        true => "export this model for the xnnpack or vulkan backend",
        false => "no other backend takes this model either; keep to the settings that it was published with",
    }
}

pub fn beyond_llama_cpp(model: &Model, what: &str) -> Error {
    model.source.error_in("config.json", format!("llama.cpp cannot run {what}"), other_backends(model))
}
