//! Python wheels as carriers of native libraries. Nothing in one is run by fetching or unpacking it.

use std::fs::File;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Fetcher, WheelTarget};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::Platform;

/// Every wheel of one platform holds the same libraries; the pinned digests are those of this Python's.
const PYTHON: &str = "3.11";

pub fn download(
    name: &str,
    version: &str,
    platform: Platform,
    sha256: Digest,
    fetcher: &Fetcher,
) -> Result<PathBuf, Error> {
    let platform = match platform {
        Platform::LinuxX64 => "manylinux_2_28_x86_64",
        Platform::LinuxArm64 => "manylinux_2_28_aarch64",
        Platform::MacosArm64 => "macosx_14_0_arm64",
    };
    Ok(fetcher.pypi(name, version, Some(WheelTarget { platform, python: PYTHON }), Some(sha256))?.path)
}

pub fn unpack(wheel: &Path, folder: &Path) -> Result<(), Error> {
    let file = File::open(wheel).at(wheel)?;
    zip::ZipArchive::new(file).and_then(|mut archive| archive.extract(folder)).map_err(|error| {
        Error::new(
            wheel.display(),
            format!("cannot unpack it: {error}"),
            "check that it is a wheel, and that the disk has room",
        )
    })
}
