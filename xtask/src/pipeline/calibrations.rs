//! The cache, as the place where exports of one checkpoint share their calibration.

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_exporter::{Product, Store};
use modelcut_fetch::{Bucket, Cache};
use modelcut_io::{AtPath, Digest, Error};

use super::input::Input;
use crate::terminal::Terminal;

const CALIBRATIONS: Bucket = Bucket::new("calibrations", 1);

// The two files of an entry.
const PRODUCT: &str = "product";
const MAKER: &str = "maker.txt";

pub struct Calibrations<'a> {
    pub(super) cache: &'a Cache,
    pub(super) terminal: &'a Terminal,
    /// The digest of this program.
    pub(super) build: Digest,
    pub(super) input: &'a Input,
    /// The export that asks.
    pub(super) variant: &'a str,
}

impl Store for Calibrations<'_> {
    fn file(&self, product: Product, key: Digest, make: &mut dyn FnMut(&Path) -> Result<(), Error>) -> Option<PathBuf> {
        let Self { cache, terminal, build, input, variant } = *self;
        let (key, mut is_reused) = (input.key(build, &key).ok()?, true);
        let entry = cache.entry(CALIBRATIONS, key, &terminal.named(variant), |entry| {
            is_reused = false;
            make(&entry.join(PRODUCT))?;
            fs::write(entry.join(MAKER), variant).at(entry)?;
            input.ensure_unchanged()
        });
        let entry = entry.ok()?;
        if is_reused {
            let maker = fs::read_to_string(entry.join(MAKER)).ok()?;
            terminal.note(format!("  {variant}: reusing the {product} of {maker}"));
        }
        Some(entry.join(PRODUCT))
    }
}
