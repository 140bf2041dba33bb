//! Python wheels as carriers of native libraries. Nothing in one is run by fetching or unpacking it.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use modelcut_fetch::{Fetcher, WheelTarget};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::{Platform, Wheel, WheelSource};

/// Every wheel of one platform holds the same libraries; the pinned digests are those of this Python's.
const PYTHON: &str = "3.11";

/// What pip needs to find a project's wheels.
pub struct Distribution {
    pub name: &'static str,
    /// As its wheels' names have it, which pip matches exactly.
    pub glibc: &'static str,
}

impl Distribution {
    pub fn download(
        &self,
        version: &str,
        platform: Platform,
        sha256: Digest,
        fetcher: &Fetcher,
    ) -> Result<PathBuf, Error> {
        let platform = &match platform {
            Platform::LinuxX64 => format!("manylinux_{}_x86_64", self.glibc),
            Platform::LinuxArm64 => format!("manylinux_{}_aarch64", self.glibc),
            Platform::MacosArm64 => "macosx_14_0_arm64".to_owned(),
        };
        Ok(fetcher.pypi(self.name, version, Some(WheelTarget { platform, python: PYTHON }), Some(sha256))?.path)
    }

    /// From wherever the manifest's `table` says.
    pub fn obtain(
        &self,
        table: &str,
        wheel: &Wheel,
        version: &str,
        platform: Platform,
        fetcher: &Fetcher,
    ) -> Result<PathBuf, Error> {
        match &wheel.source {
            WheelSource::Pip => self.download(version, platform, wheel.sha256, fetcher),
            WheelSource::Url(url) => Ok(fetcher.url(url, Some(wheel.sha256))?.path),
            WheelSource::Path(path) => {
                let found = File::open(path).and_then(Digest::of_reader).at(path)?;
                if found != wheel.sha256 {
                    let cause = format!("its sha256 is {found}, and the pin is {}", wheel.sha256);
                    let hint =
                        format!("use the pinned wheel, or set `{table}.sdk.{platform}.sha256` if you trust this one");
                    return Err(Error::new(path.display(), cause, hint));
                }
                Ok(path.clone())
            }
        }
    }
}

pub fn host() -> Result<Platform, Error> {
    Platform::host().ok_or_else(|| {
        let hint = "run this step on Linux (x86-64 or arm64) or on macOS (arm64)";
        Error::new(format!("{OS} on {ARCH}"), "modelcut has no runner for this platform", hint)
    })
}

/// Leaves one of a wheel's files in `folder`, under its own name.
pub fn unpack_file(wheel: &Path, (within, file): (&str, &str), folder: &Path) -> Result<(), Error> {
    let unpacked = folder.join("wheel");
    unpack(wheel, &unpacked)?;
    let lacking =
        |_| Error::new(wheel.display(), format!("it holds no {within}/{file}"), "pin the runtime's own wheel");
    fs::rename(unpacked.join(within).join(file), folder.join(file)).map_err(lacking)?;
    fs::remove_dir_all(&unpacked).at(&unpacked)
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
