//! A bundle in the making. It lies hidden in the output folder, and leaves nothing there unless it is placed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::{Progress, Silent};
use modelcut_io::{AtPath, Error, side_by_side};
use modelcut_manifests::release::{self, FileRecord, Release};

use crate::derived::Derived;
use crate::sign::SigningKey;
use crate::{Bundle, OpenError, zipped};

pub struct Draft {
    scratch: Scratch,
    files: BTreeMap<String, FileRecord>,
}

impl Draft {
    pub fn within(out: &Path) -> Result<Self, Error> {
        Ok(Self { scratch: Scratch::without_trace(out)?, files: BTreeMap::new() })
    }

    /// A draft with the very bytes of a bundle, `release.json` and its signature included, sealed again.
    pub fn reseal(bundle: &Bundle, out: &Path, progress: &dyn Progress) -> Result<Sealed, OpenError> {
        let mut draft = Self::within(out)?;
        draft.copy_all(&Vec::from_iter(
            bundle.files().into_keys().map(|name| (name.clone(), bundle.root().join(name))),
        ))?;
        draft.pack(progress)
    }

    pub fn root(&self) -> &Path {
        self.scratch.path()
    }

    pub fn files(&self) -> &BTreeMap<String, FileRecord> {
        &self.files
    }

    /// A copy and not a link, so that nothing done to the source can change a tag.
    pub fn copy(&mut self, name: &str, source: &Path) -> Result<FileRecord, Error> {
        self.copy_all(&[(name.to_owned(), source.to_owned())]).map(|()| self.files[name])
    }

    /// The same for several files, each with its name.
    pub fn copy_all(&mut self, files: &[(String, PathBuf)]) -> Result<(), Error> {
        let bytes = files.iter().filter_map(|(_, source)| fs::metadata(source).ok()).map(|file| file.len()).sum();
        disk::require_space(self.root(), bytes)?;
        let copy = |(name, source): &(String, PathBuf)| self.create(name, &mut File::open(source).at(source)?);
        let records = side_by_side(files, copy)?;
        self.files.extend(files.iter().map(|(name, _)| name.clone()).zip(records));
        Ok(())
    }

    pub fn write(&mut self, name: &str, contents: impl AsRef<[u8]>) -> Result<FileRecord, Error> {
        let record = self.create(name, &mut contents.as_ref())?;
        self.files.insert(name.to_owned(), record);
        Ok(record)
    }

    /// Adds the documents that follow from `release`, and then `release.json`, which lists the draft's files. Signs
    /// and packs it, and fails if any file has changed since it was added.
    pub fn seal(
        mut self,
        release: &Release,
        key: Option<&SigningKey>,
        progress: &dyn Progress,
    ) -> Result<Sealed, OpenError> {
        let derived = Derived::of(Release { files: self.files.clone(), ..release.clone() }, self.root())?;
        for (name, text) in &derived.texts {
            self.write(name, text)?;
        }
        if let Some(key) = key {
            // Its digests were taken before the tests ran, and packing requires that they are found again.
            self.write(release::SIGNATURE, derived.signature(key))?;
        }
        self.pack(progress)
    }

    /// Checks the files while it packs them.
    fn pack(self, progress: &dyn Progress) -> Result<Sealed, OpenError> {
        let zip = self.root().with_extension("zip");
        side_by_side([true, false], |is_check| match is_check {
            true => Bundle::open(self.root(), progress).map(drop),
            false => Ok(zipped::pack(self.root(), &self.files, &zip, progress)?),
        })?;
        Ok(Sealed { scratch: self.scratch, zip })
    }

    fn create(&self, name: &str, contents: &mut impl io::Read) -> Result<FileRecord, Error> {
        let path = self.root().join(name);
        disk::create_parent(&path)?;
        let mut file = File::create_new(&path).at(&path)?;
        let bytes = io::copy(contents, &mut file).at(&path)?;
        file.sync_all().at(&path)?;
        Ok(FileRecord { sha256: disk::sha256(&path, &Silent)?, bytes })
    }
}

/// A finished folder and zip. Each is placed by one rename, which returns `false` if the name is taken.
pub struct Sealed {
    scratch: Scratch,
    zip: PathBuf,
}

impl Sealed {
    pub fn place_folder(&self, path: &Path) -> Result<bool, Error> {
        // A rename never replaces a folder that holds anything.
        placed(fs::rename(self.scratch.path(), path)).at(path)
    }

    pub fn place_zip(&self, path: &Path) -> Result<bool, Error> {
        let zip = tempfile::TempPath::try_from_path(&self.zip).at(&self.zip)?;
        placed(zip.persist_noclobber(path).map_err(|refusal| refusal.error)).at(path)
    }
}

fn placed(rename: io::Result<()>) -> io::Result<bool> {
    match rename {
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty) => Ok(false),
        rename => rename.map(|()| true),
    }
}
