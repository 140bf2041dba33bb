//! Writes a `.pte`: describe the [`Program`], lay the file out, then stream the weights into it.

mod blob;
mod file;
mod memory;
mod method;
mod vulkan;
mod xnnpack;

pub use blob::{Blob, Delegate};
pub use file::{Program, ProgramFile};
pub use method::{Element, Extent, Method, Slot};
pub use vulkan::VulkanGraph;
pub use xnnpack::XnnpackGraph;
