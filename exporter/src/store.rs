//! Where exports of one checkpoint leave the results of calibration for each other.

use std::fmt;
use std::path::{Path, PathBuf};

use modelcut_io::Digest;

use crate::error::Result;

/// It serves one checkpoint and one build of this crate. The keys that it is given tell all else apart.
pub trait Store: Sync {
    /// The intact file for `key`. If there is none, `make` writes it, while others who ask for it wait.
    ///
    /// `None` if it cannot be kept. The export then does without.
    fn file(&self, product: Product, key: Digest, make: &mut dyn FnMut(&Path) -> Result<()>) -> Option<PathBuf>;
}

/// What a step of calibration makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Text,
    Tower,
    Statistics,
    Layers,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "sampled text",
            Self::Tower => "rounded tower",
            Self::Statistics => "statistics",
            Self::Layers => "rounded layers",
        })
    }
}
