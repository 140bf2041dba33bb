//! How long steps say where they are, without knowing who is watching.

use std::io::{self, Read};
use std::ops::Deref;

/// What a task counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Steps,
}

pub trait Progress: Sync {
    /// Begins a task, which ends when it is dropped. `total` is `None` if it is not known.
    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task>;
}

pub trait Task: Send + Sync {
    fn advance(&self, amount: u64);
}

/// Reports to nobody.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) -> Box<dyn Task> {
        Box::new(Silent)
    }
}

impl Task for Silent {
    fn advance(&self, _: u64) {}
}

/// A reader that advances a task, which it borrows or shares.
pub struct Counted<R, T>(pub R, pub T);

impl<R: Read, T: Deref<Target: Task>> Read for Counted<R, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count as u64))
    }
}
