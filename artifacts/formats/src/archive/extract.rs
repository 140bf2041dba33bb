//! Writes a source archive to disk.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use modelcut_io::progress::{Counted, Task};
use modelcut_io::{AtPath, Error, one_line};

use super::limits::{Metered, Quota};
use super::sniff::{self, Format};
use super::{Limits, open_zip};

/// Unpacks a tar, which may be compressed, or a zip. Nothing is written outside `folder`.
pub fn extract(archive: &Path, folder: &Path, task: &dyn Task) -> Result<(), Error> {
    let mut file = File::open(archive).at(archive)?;
    let quota = Quota::new(Limits::default(), file.metadata().at(archive)?.len());
    let head = sniff::head(&mut file).at(archive)?;
    file.rewind().at(archive)?;
    fs::create_dir_all(folder).at(folder)?;
    let reader = || Counted(BufReader::new(&file), task);
    let unpacked = match sniff::format("", &head) {
        Format::Tar => untar(reader(), folder, &quota),
        Format::Compressed(compression) => untar(compression.decoder(reader()), folder, &quota),
        Format::Zip => unzip(&file, folder, &quota),
        Format::Unsupported(name) => Err(io::Error::other(format!("it is {name}"))),
        Format::Binary | Format::Model | Format::Other => Err(io::Error::other("it is not an archive")),
    };
    unpacked.map_err(|error| {
        let cause = quota.broken().cloned().unwrap_or_else(|| error.to_string());
        let hint = "name a whole .tar, .tar.gz, .tar.bz2, .tar.zst or .zip, and check that the disk has room";
        Error::new(archive.display(), format!("cannot unpack it: {}", one_line(&cause)), hint)
    })
}

fn untar(reader: impl Read, folder: &Path, quota: &Quota) -> io::Result<()> {
    let mut archive = tar::Archive::new(Metered(reader, |bytes| quota.expand(bytes)));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        quota.count_entry(&name)?;
        quota.foresee(entry.size())?;
        if !entry.unpack_in(folder)? {
            return Err(io::Error::other(format!("{name} lies outside the archive's folder")));
        }
    }
    Ok(())
}

fn unzip(file: &File, folder: &Path, quota: &Quota) -> io::Result<()> {
    let mut archive = open_zip(BufReader::new(file))?;
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index)?;
        quota.count_entry(&String::from_utf8_lossy(entry.name_raw()))?;
        quota.expand(entry.size())?;
    }
    Ok(archive.extract(folder)?)
}
