//! The file being written, which takes its name only when it is whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use modelcut_io::AtPath;
use modelcut_io::disk::{self, Scratch};

use crate::error::{Result, refusal};

pub struct Output<'a> {
    pub file: File,
    pub path: &'a Path,
    draft: PathBuf,
    _scratch: Scratch,
}

impl<'a> Output<'a> {
    /// Fails now, rather than after the work, if a file with `weight_bytes` of weights cannot be written.
    pub fn create(path: &'a Path, weight_bytes: u64) -> Result<Self> {
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(refusal(path, "it exists and is not a file", "name the file to write"));
        }
        let absolute = std::path::absolute(path).at(path)?;
        let folder = disk::create_parent(&absolute)?;
        // The program, biases and rotations add a few percent.
        disk::require_space(folder, weight_bytes + weight_bytes / 16)?;
        let scratch = Scratch::within(folder)?;
        let draft = scratch.path().join("draft");
        Ok(Self { file: File::create(&draft).at(path)?, path, draft, _scratch: scratch })
    }

    pub fn keep(self) -> Result<()> {
        fs::rename(&self.draft, self.path).at(self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_too_large_for_the_disk_is_refused_before_anything_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let error = Output::create(&folder.path().join("model.pte"), 1 << 60).err().unwrap();
        assert!(error.to_string().contains("MB are free"), "{error}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn an_unfinished_file_leaves_the_old_one_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.pte");
        fs::write(&path, "old").unwrap();
        drop(Output::create(&path, 10).unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
