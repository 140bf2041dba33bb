//! For each task, what turns a source's graphs into the methods that the app calls.

mod tensors;

use modelcut_manifests::export::{Interface, OnnxTask};

use super::methods::Methods;
use crate::error::{Result, refusal};

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    match methods.options.task {
        OnnxTask::Tensors => tensors::adapt(methods),
        _ => Err(refusal(&methods.files.path, "that task is not exported", "leave `task` out")),
    }
}
