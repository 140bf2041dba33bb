//! Where ONNX Runtime comes from, which judges the exports of ONNX graphs: its makers' pinned wheel, or the user.

use std::env;
use std::path::{self, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error, OUR_FAULT, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::Platform;

use crate::wheel::{self, Distribution, host};

/// Names a library of the user's own, in place of the pinned one.
pub const VARIABLE: &str = "MODELCUT_ONNXRUNTIME";

const VERSION: &str = "1.32.0";
const WHEELS: Distribution = Distribution { name: "onnxruntime", glibc: "2_28" };
const LIBRARIES: Bucket = Bucket::new("onnxruntime", 1);

pub enum Library {
    Pinned,
    Own(PathBuf, Digest),
}

impl Library {
    pub fn from_env() -> Result<Self, Error> {
        let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return Ok(Self::Pinned) };
        let hint = format!("set {VARIABLE} to the path of a libonnxruntime, or unset it");
        let sha256 = disk::sha256(path.as_ref(), &Silent).map_err(|error| Error::of(error.cause, hint))?;
        Ok(Self::Own(path::absolute(&path).at(&path)?, sha256))
    }

    /// What a bundle calls it.
    pub fn name(&self) -> String {
        match self {
            Self::Pinned => format!("ONNX Runtime {VERSION}"),
            Self::Own(_, sha256) => format!("the publisher's own ONNX Runtime, sha256 {sha256:.16}"),
        }
    }

    pub fn fetch(&self, fetcher: &Fetcher) -> Result<PathBuf, Error> {
        if let Self::Own(path, _) = self {
            return Ok(path.clone());
        }
        let platform = host()?;
        let sha256 = match platform {
            Platform::LinuxX64 => "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d",
            Platform::LinuxArm64 => "2303372a85299b6757b0e11e1cbf13e410ddf7e10c37f4b37e99d1c90e7daf7c",
            Platform::MacosArm64 => "366b9e53d07812cc5c92822cecf7563b76a8a0f32ba3bb8dd232a206ac3bcb6c",
        };
        let sha256 = sha256.parse().map_err(|cause| Error::of(cause, OUR_FAULT))?;
        let file = match platform {
            Platform::MacosArm64 => format!("libonnxruntime.{VERSION}.dylib"),
            _ => format!("libonnxruntime.so.{VERSION}"),
        };
        let entry = fetcher.cache.entry(LIBRARIES, sha256, fetcher.progress, |folder| {
            wheel::unpack_file(
                &WHEELS.download(VERSION, platform, sha256, fetcher)?,
                ("onnxruntime/capi", &file),
                folder,
            )
        })?;
        Ok(entry.join(file))
    }
}
