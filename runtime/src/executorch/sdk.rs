//! ExecuTorch's headers and libraries, taken from its pinned Python wheel. Nothing in the wheel is run.

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::Error;
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::{Platform, RuntimePin};

use crate::wheel::{self, Distribution};

const SDK: Distribution = Distribution { name: RuntimePin::DISTRIBUTION, glibc: "2_28" };
const SDKS: Bucket = Bucket::new("sdks", 1);

/// An unpacked SDK whose digest and commit have been checked.
#[derive(Clone, Debug)]
pub struct Sdk {
    /// The wheel's `executorch` folder, with `include/`, `lib/` and `schema/`.
    pub root: PathBuf,
    pub sha256: Digest,
}

impl Sdk {
    pub fn fetch(pin: &RuntimePin, platform: Platform, fetcher: &Fetcher) -> Result<Self, Error> {
        let name = format!("ExecuTorch {} for {platform}", pin.version);
        let wheel = pin.sdk.get(&platform).ok_or_else(|| {
            Error::new(&name, "no SDK is pinned", format!("set `runtime.sdk.{platform}.sha256` in the manifest"))
        })?;
        let entry = fetcher.cache.entry(SDKS, wheel.sha256, fetcher.progress, |folder| {
            wheel::unpack(&SDK.obtain("runtime", wheel, &pin.version, platform, fetcher)?, folder)
        })?;

        let root = entry.join("executorch");
        match commit(&root) {
            Some(commit) if commit == pin.commit => Ok(Self { root, sha256: wheel.sha256 }),
            Some(commit) => Err(Error::new(
                name,
                format!("the SDK was built from commit {commit}, and the pin is {}", pin.commit),
                "correct `runtime.commit`, or pin the wheel that was built from it",
            )),
            None => {
                Err(Error::new(name, "the wheel names no commit in executorch/version.py", "pin an ExecuTorch wheel"))
            }
        }
    }
}

/// Reads the line `git_version: Optional[str] = '<commit>'`.
fn commit(root: &Path) -> Option<String> {
    let text = fs::read_to_string(root.join("version.py")).ok()?;
    let line = text.lines().find(|line| line.starts_with("git_version"))?;
    line.split(['\'', '"']).nth(1).map(str::to_owned)
}
