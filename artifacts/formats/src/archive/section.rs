//! A run of a file's bytes, read as if it were a file of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// It has a position of its own, so others may read the file meanwhile.
pub struct Section {
    file: File,
    start: u64,
    length: u64,
    position: u64,
}

impl Section {
    pub fn of(file: &File, start: u64, length: u64) -> io::Result<Self> {
        Ok(Self { file: file.try_clone()?, start, length, position: 0 })
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.start.saturating_add(self.position))?;
        self.position = self.position.saturating_add(count as u64);
        Ok(count)
    }
}

impl Seek for Section {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.length.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
