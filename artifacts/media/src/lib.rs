//! Images and recordings, from the files that people have to the values that models take.

#![deny(clippy::arithmetic_side_effects)]

mod audio;
mod file;
mod framing;
mod image;
pub mod ocr;
mod quad;
mod regions;
mod resize;
mod thumbnail;

pub use self::audio::{Audio, SAMPLE_RATE, to_wav};
pub use self::framing::Framing;
pub use self::image::Image;
pub use self::quad::Quad;
pub use self::resize::{Filter, in_original};
