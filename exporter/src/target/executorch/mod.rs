//! From a graph to a `.pte`. Each delegate has a folder, and `portable` is what runs between them.
//!
//! Nothing here knows an architecture or a task.

mod backend;
mod chunks;
mod delegate;
mod lowering;
mod magnitude;
mod metadata;
mod portable;
mod store;
pub mod vulkan;
pub mod xnnpack;

use self::backend::{Backend, Member, Tensor, broadcast, with_width};
use self::delegate::{Declined, Delegate, Shards, lower, lower_rest, lower_until};
use self::lowering::{Lowering, Shared};
use self::store::{Placed, Store};
