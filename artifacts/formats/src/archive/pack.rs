//! Makes the tarballs that apps download.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use modelcut_io::{AtPath, Error};

/// Packs files, each under a name, into a `.tar.gz` whose bytes depend on nothing else: no date, and no owner.
pub fn pack_tarball<'a>(path: &Path, files: impl IntoIterator<Item = (&'a String, &'a PathBuf)>) -> Result<(), Error> {
    let mut tar = tar::Builder::new(GzEncoder::new(File::create(path).at(path)?, flate2::Compression::default()));
    for (name, source) in files {
        let file = File::open(source).at(source)?;
        let metadata = file.metadata().at(source)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(metadata.len());
        header.set_mode(if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 });
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, name, file).at(path)?;
    }
    tar.into_inner().and_then(GzEncoder::finish).and_then(|mut file| file.flush()).at(path)
}
