//! Images and recordings, from the files that people have to the values that models take.

#![deny(clippy::arithmetic_side_effects)]

mod audio;
mod framing;
mod image;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use modelcut_io::{AtPath, Error};

pub use self::audio::{Audio, SAMPLE_RATE};
pub use self::framing::Framing;
pub use self::image::Image;

/// An hour of CD audio fits.
const MAX_FILE_BYTES: u64 = 1 << 30;

fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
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
