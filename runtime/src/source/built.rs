//! The outputs of one target, in a folder with their receipt.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{self, Path, PathBuf};

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::receipt::{self, Receipt};
use modelcut_manifests::recipe::is_within;
use modelcut_manifests::runtime::RuntimePin;

use super::log;

#[derive(Clone, Debug)]
pub struct Built {
    pub folder: PathBuf,
    pub receipt: Receipt,
}

impl Built {
    /// Checks each output against the receipt.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let receipt = Receipt::read(&folder.join(receipt::FILE_NAME))?;
        for (name, record) in &receipt.outputs {
            let path = folder.join(name);
            if !is_within(name) || disk::sha256(&path, &Silent)? != record.sha256 {
                let hint = "run `modelcut runtime build` again";
                return Err(Error::new(path.display(), "is not the file that its receipt records", hint));
            }
        }
        Ok(Self { folder: path::absolute(folder).at(folder)?, receipt })
    }

    /// The shared libraries in `lib/`.
    pub fn libraries(&self) -> Vec<PathBuf> {
        let is_shared = |file: &str| file.ends_with(DLL_SUFFIX) || file.contains(".so.");
        let is_library =
            |name: &&String| name.strip_prefix("lib/").is_some_and(|it| is_shared(it) && !it.contains('/'));
        self.receipt.outputs.keys().filter(is_library).map(|name| self.folder.join(name)).collect()
    }

    /// Changes with any output, and with nothing else.
    pub fn id(&self) -> Digest {
        super::entry::key(&self.receipt.outputs)
    }

    /// What a release records in place of an SDK.
    pub fn pin(&self) -> RuntimePin {
        RuntimePin::of_source(self.receipt.source.pin())
    }

    /// Copies the outputs, the receipt and the log to `place`.
    pub fn copy_to(&self, place: &Path) -> Result<(), Error> {
        replace_folder(place, |folder| {
            for name in self.receipt.outputs.keys().map(String::as_str).chain([log::FILE_NAME]) {
                disk::create_parent(&folder.join(name))?;
                fs::copy(self.folder.join(name), folder.join(name)).at(place.join(name))?;
            }
            fs::write(folder.join(receipt::FILE_NAME), self.receipt.to_json()).at(place)
        })
    }
}

/// Makes a folder with `fill` and puts it at `place` whole. It replaces only an earlier build, known by its receipt.
pub fn replace_folder(place: &Path, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
    let earlier: Vec<_> = fs::read_dir(place).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    if !earlier.is_empty() && !earlier.iter().any(|name| name.to_string_lossy().ends_with(receipt::FILE_NAME)) {
        return Err(Error::new(
            place.display(),
            "holds files that no build left",
            "move them, or choose another --out",
        ));
    }
    let scratch = Scratch::within(disk::create_parent(place)?)?;
    fill(scratch.path())?;
    if !earlier.is_empty() {
        fs::rename(place, scratch.path().with_file_name("earlier")).at(place)?;
    }
    fs::rename(scratch.path(), place).at(place)
}
