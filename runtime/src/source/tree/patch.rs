//! A recipe's patches.

use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::receipt::NamedFile;

use crate::source::git::{self, Git};
use crate::source::tools::file_name;

/// Read once, so that the bytes that key the cache are the ones that are applied.
pub struct Patch {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Patch {
    /// Undoes what an editor or a checkout on Windows does to a patch. Its lines need not be UTF-8.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let saved = fs::read(path).at(path)?;
        let mut bytes = match encoding_rs::Encoding::for_bom(&saved) {
            Some((encoding, _)) => encoding.decode(&saved).0.into_owned().into_bytes(),
            None => saved,
        };
        // A patch of a file with CRLF has it only on that file's lines.
        if memmem::find_iter(&bytes, b"\r\n").count() == memchr::memchr_iter(b'\n', &bytes).count() {
            let lines = bytes.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
            bytes = Vec::from_iter(lines).join(&b'\n');
        }
        if !bytes.ends_with(b"\n") {
            bytes.push(b'\n');
        }
        Ok(Self { path: path.to_owned(), bytes })
    }

    pub fn record(&self) -> NamedFile {
        NamedFile { name: file_name(&self.path), sha256: Digest::of(&self.bytes) }
    }

    pub(super) fn apply(&self, project: &Path, work: &Path) -> Result<(), Error> {
        let copy = std::path::absolute(work.join("patch")).at(work)?;
        fs::write(&copy, &self.bytes).at(&copy)?;
        let mut apply = Git::isolated(project).command(["apply", "--whitespace=nowarn", "--unidiff-zero"]);
        // Within a repository, git would skip in silence whatever it takes to be outside the project's folder.
        git::output(apply.env("GIT_DIR", "/dev/null").arg(copy)).map(drop).map_err(|error| {
            let hint = "make it again with `git diff` on the pinned source, or drop it if that has the change already";
            error.explain(self.path.display(), "does not apply", hint)
        })
    }
}
