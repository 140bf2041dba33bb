//! A bundle's public edition: the same artifacts as a whole bundle of their own, with no private text.
//!
//! Its records differ, and so it needs its own signature. That is made with the bundle, while the key is at hand.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{self, Path};
use std::{env, fs, io};

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{self, FileRecord, Release};
use modelcut_text::read_json;
use serde::{Deserialize, Serialize};

use crate::derived::{self, Derived};
use crate::index::{Index, require_inside};
use crate::sign::SigningKey;
use crate::{Bundle, Draft, OpenError, Redaction};

/// The text of each file in which it differs from the bundle. Its `release.json` lists the rest.
#[derive(Serialize, Deserialize)]
pub struct Edition {
    files: BTreeMap<String, String>,
}

/// Draws the report and the model card, by their names.
pub type Pages = fn(&Release, &Table) -> Result<[(&'static str, String); 2], Error>;

impl Edition {
    fn of(redaction: Redaction, root: &Path, key: Option<&SigningKey>, pages: Pages) -> Result<Self, Error> {
        let Redaction { mut release, table, mut texts, .. } = redaction;
        release.files.retain(|name, _| name != release::PUBLIC_EDITION && !derived::NAMES.contains(&name.as_str()));
        // The pages quote the records, so they are drawn again.
        texts.extend(pages(&release, &table)?.map(|(name, text)| (name.to_owned(), text)));
        release.files.extend(texts.iter().map(|(name, text)| (name.clone(), FileRecord::of(text))));
        let derived = Derived::of(release, root)?;
        texts.extend(key.map(|key| (release::SIGNATURE.to_owned(), derived.signature(key))));
        texts.extend(derived.texts);
        Ok(Self { files: texts })
    }

    pub fn is_signed(&self) -> bool {
        self.files.contains_key(release::SIGNATURE)
    }
}

impl Draft {
    /// Adds one if `release` has any private text.
    pub fn add_public_edition(
        &mut self,
        release: &Release,
        key: Option<&SigningKey>,
        pages: Pages,
    ) -> Result<(), Error> {
        let redaction = Redaction::of(&Release { files: self.files().clone(), ..release.clone() }, self.root())?;
        if !redaction.withheld.is_empty() {
            let text = serde_json::to_string_pretty(&Edition::of(redaction, self.root(), key, pages)?);
            self.write(release::PUBLIC_EDITION, text.map_err(io::Error::from).at(release::PUBLIC_EDITION)? + "\n")?;
        }
        Ok(())
    }
}

impl Bundle {
    pub fn redaction(&self) -> Result<Redaction, Error> {
        Redaction::of(self.release(), self.root())
    }

    /// The one that it was released with. Those of 0.1.0 have none.
    pub fn public_edition(&self) -> Result<Option<Edition>, Error> {
        self.file(release::PUBLIC_EDITION).ok().map(|path| read_json(&path)).transpose()
    }

    pub fn make_public_edition(&self, key: Option<&SigningKey>, pages: Pages) -> Result<Edition, Error> {
        Edition::of(self.redaction()?, self.root(), key, pages)
    }

    /// Lays the edition out over this bundle's files, and opens it as any other bundle.
    pub fn into_edition(self, edition: &Edition, progress: &dyn Progress) -> Result<Self, OpenError> {
        let folder = Scratch::within(&env::temp_dir())?;
        require_inside(edition.files.keys(), release::PUBLIC_EDITION)?;
        let place = |name: &str| disk::create_parent(&folder.path().join(name)).map(|_| folder.path().join(name));
        for (name, text) in &edition.files {
            fs::write(place(name)?, text).at(name)?;
        }
        let index = Index::read(&folder.path().join(release::FILE_NAME), release::PUBLIC_EDITION)?;
        for name in index.release.files.keys().filter(|name| !edition.files.contains_key(*name)) {
            symlink(path::absolute(self.file(name)?).at(name)?, place(name)?).at(name)?;
        }
        let mut public = Self::open(folder.path(), progress)?;
        public.temporary.extend(self.temporary.into_iter().chain([folder]));
        Ok(public)
    }
}
