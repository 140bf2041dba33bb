//! One view of ELF, Mach-O, PE and static archives: defined symbols, and the data that is loaded.
//!
//! Nothing here runs what it reads, and nothing outside this folder knows a file format.

#![deny(clippy::arithmetic_side_effects)]

mod abi;
mod bionic;
mod container;
mod demangle;
pub mod getter;
mod image;
mod platform;
mod text;

pub use self::abi::{Abi, Cpu};
pub use self::bionic::Layout;
pub use self::container::images;
pub use self::demangle::{MAX_NAME_BYTES, demangle};
pub use self::image::{Image, Symbol, offset_in};
pub use self::platform::Unreadable;
