//! Reads a file of bounded size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use modelcut_io::{AtPath, Error};

/// An hour of CD audio fits.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

pub fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    let (file, mut bytes) = (File::open(path).at(path)?, Vec::new());
    let stated = file.metadata().at(path)?.len();
    // A pipe states no length.
    if stated > MAX_FILE_BYTES
        || file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).at(path)? as u64 > MAX_FILE_BYTES
    {
        return Err(Error::new(
            path.display(),
            "larger than the limit of 1 GiB",
            "check that this is the file you meant",
        ));
    }
    Ok(bytes)
}
