//! How much an archive may expand to, and the quota that holds one to it.

use std::cell::{Cell, OnceCell};
use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

const MIB: u64 = 1 << 20;
/// Of a member's name with those of the archives around it.
pub const MAX_PATH_BYTES: u64 = 4096;
/// Of all the paths in one file, which are kept in order to follow its links.
const MAX_PATHS_BYTES: u64 = 256 * MIB;
/// A larger copy goes to disk.
const MAX_SPOOLED_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Layers of archive and compression around a file: a `.tar.gz` is two.
    pub depth: u32,
    pub entries: u64,
    /// How many times its own size a file may expand, beyond the two allowances below.
    pub ratio: u64,
    /// What any file may expand to in all.
    pub expanded_allowance: u64,
    /// What one member of any file may take in memory.
    pub member_allowance: u64,
    /// What no member may exceed in memory.
    pub member_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            depth: 12,
            entries: 1_000_000,
            ratio: 100,
            expanded_allowance: 2048 * MIB,
            member_allowance: 256 * MIB,
            member_bytes: 2048 * MIB,
        }
    }
}

/// What is left of the limits for one file on disk.
pub struct Quota {
    limits: Limits,
    max_expanded: u64,
    max_member: u64,
    expanded: Cell<u64>,
    entries: Cell<u64>,
    paths: Cell<u64>,
    /// Decoders rewrap errors, so a broken limit is remembered here to tell it from damage.
    broken: OnceCell<String>,
}

impl Quota {
    pub fn new(limits: Limits, file_bytes: u64) -> Self {
        let earned = file_bytes.saturating_mul(limits.ratio);
        Self {
            limits,
            max_expanded: earned.saturating_add(limits.expanded_allowance),
            max_member: earned.saturating_add(limits.member_allowance).min(limits.member_bytes),
            expanded: Cell::new(0),
            entries: Cell::new(0),
            paths: Cell::new(0),
            broken: OnceCell::new(),
        }
    }

    pub fn broken(&self) -> Option<&String> {
        self.broken.get()
    }

    pub fn require(&self, holds: bool, limit: impl FnOnce() -> String) -> io::Result<()> {
        if holds { Ok(()) } else { Err(io::Error::other(self.broken.get_or_init(limit).clone())) }
    }

    pub fn descend(&self, depth: u32) -> io::Result<u32> {
        self.require(depth < self.limits.depth, || format!("nested past the limit of {} layers", self.limits.depth))?;
        Ok(depth.saturating_add(1))
    }

    pub fn count_entry(&self, path: &str) -> io::Result<()> {
        self.entries.update(|entries| entries.saturating_add(1));
        self.count_path(path)?;
        self.require(self.entries.get() <= self.limits.entries, || {
            format!("past the limit of {} entries", self.limits.entries)
        })
    }

    pub fn count_path(&self, path: &str) -> io::Result<()> {
        self.paths.update(|bytes| bytes.saturating_add(path.len() as u64));
        self.require(path.len() as u64 <= MAX_PATH_BYTES, || {
            format!("has a path past the limit of {MAX_PATH_BYTES} bytes")
        })?;
        self.require(self.paths.get() <= MAX_PATHS_BYTES, || {
            format!("has paths past the limit of {} MiB in all", MAX_PATHS_BYTES / MIB)
        })
    }

    /// Refuses at once what a header announces and the quota could not pay for.
    pub fn foresee(&self, bytes: u64) -> io::Result<()> {
        self.require(self.expanded.get().saturating_add(bytes) <= self.max_expanded, || {
            format!("expands past the limit of {} MiB for a file of its size", self.max_expanded / MIB)
        })
    }

    pub fn expand(&self, bytes: u64) -> io::Result<()> {
        self.foresee(bytes)?;
        self.expanded.update(|expanded| expanded.saturating_add(bytes));
        Ok(())
    }

    /// Copies a member to `offset` in a file that can be read in any order, and gives its size.
    /// What it was read from has paid for its bytes.
    pub fn spool(&self, mut reader: impl Read, offset: u64) -> io::Result<(SpooledTempFile, u64)> {
        let (mut copy, mut buffer, mut bytes) = (SpooledTempFile::new(MAX_SPOOLED_BYTES), vec![0; 1 << 18], 0u64);
        copy.seek(SeekFrom::Start(offset))?;
        while let count @ 1.. = reader.read(&mut buffer)? {
            if let Err(error) = copy.write_all(&buffer[..count]) {
                self.require(false, || format!("could not be copied to the temporary folder ({error})"))?;
            }
            bytes = bytes.saturating_add(count as u64);
        }
        copy.rewind()?;
        Ok((copy, bytes))
    }

    /// Reads a member into memory. `size` is what its archive says that it has.
    pub fn hold(&self, mut reader: impl Read, size: Option<u64>) -> io::Result<Vec<u8>> {
        let fits = |size| {
            self.require(size <= self.max_member, || {
                format!("past the limit of {} MiB for one member", self.max_member / MIB)
            })
        };
        fits(size.unwrap_or(0))?;
        let stated = size.unwrap_or(0) as usize;
        let has_room = Vec::<u8>::new().try_reserve_exact(stated).is_ok();
        self.require(has_room, || "larger than the memory that this process may use".to_owned())?;
        // Fresh pages are zero already, and inflating in one read is faster than in many small ones.
        let mut bytes = vec![0; stated];
        reader.read_exact(&mut bytes)?;
        reader.take(if size.is_some() { 1 } else { self.max_member.saturating_add(1) }).read_to_end(&mut bytes)?;
        fits(bytes.len() as u64)?;
        match size {
            Some(size) if size != bytes.len() as u64 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(bytes),
        }
    }
}

/// Tells `meter` how much each read gave; an error from it fails the read.
pub struct Metered<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Metered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        (self.1)(count as u64)?;
        Ok(count)
    }
}
