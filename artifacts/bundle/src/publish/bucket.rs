//! A folder in an S3 bucket as a site. A store has no rename, so every file is first uploaded unseen. Only then are
//! the uploads completed, `release.json` last: that one makes the tag.
//!
//! A publisher stakes a claim to the tag, and then looks for other claims. Of two at once, one at least sees the
//! other and stops, even on a store that has no conditional writes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;

use modelcut_io::os_metadata::is_overlooked;
use modelcut_io::progress::{Progress, Silent, Task, Unit};
use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::release::{self, is_payload};
use modelcut_manifests::{Digest, Hasher};

use super::{File, Site, Survey, Tree};
use crate::s3::{Store, Upload};

/// A tag never changes, so a cache may keep its files for good.
const CACHE_CONTROL: &str = "max-age=31536000, immutable";

/// What a claim holds: the id of each file's upload, for a later run to carry on.
type Uploads = BTreeMap<String, String>;

pub struct Bucket<'a> {
    store: Store,
    progress: &'a dyn Progress,
    /// Whether reading a file back took credentials.
    is_private: Cell<bool>,
}

impl<'a> Bucket<'a> {
    /// Of `s3://BUCKET/FOLDER`.
    pub fn at(address: &str, progress: &'a dyn Progress) -> Result<Self, Error> {
        let store = Store::at(address)?;
        store.require_credentials()?;
        Ok(Self { store, progress, is_private: Cell::new(false) })
    }

    fn holds(&self, tree: &Tree, file: &File) -> Result<bool, Error> {
        Ok(self.store.http.hash(&self.store.signed(&tree.path_of(file)), file.bytes, &Silent)? == Some(file.sha256))
    }

    /// Begins or takes up the upload of each file, and notes them all in the claim.
    fn open<'f>(&self, tree: &Tree, files: &[&'f File], known: &Uploads) -> Result<Vec<(&'f File, Upload<'_>)>, Error> {
        let mut uploads = Vec::new();
        for &file in files {
            let key = tree.path_of(file);
            let headers = [("content-type", media_type(file)), ("cache-control", CACHE_CONTROL)];
            let resumed = known.get(&file.name).map(|id| Upload::resume(&self.store, &key, id)).transpose()?.flatten();
            uploads.push((file, resumed.map_or_else(|| Upload::begin(&self.store, &key, &headers), Ok)?));
        }
        let ids = serde_json::Value::from_iter(uploads.iter().map(|(file, upload)| (&*file.name, &*upload.id)));
        self.store.put(&claim(tree), ids.to_string().as_bytes())?;
        Ok(uploads)
    }

    /// Returns whether any part had to be sent.
    fn send(&self, file: &File, upload: &mut Upload) -> Result<bool, Error> {
        let task = self.progress.start(&format!("Uploading {}", file.name), Some(file.bytes), Unit::Bytes);
        let (source, size) = (fs::File::open(&file.source).at(&file.source)?, Upload::part_bytes(file.bytes));
        let (mut whole, mut is_sent) = (Hasher::default(), false);
        for _ in 0..file.bytes.div_ceil(size).max(1) {
            let mut part = Vec::new();
            (&source).take(size).read_to_end(&mut part).at(&file.source)?;
            whole.update(&part);
            is_sent |= upload.add(&part)?;
            task.advance(part.len() as u64);
        }
        if whole.finish() == file.sha256 { Ok(is_sent) } else { Err(file.changed()) }
    }
}

impl Site for Bucket<'_> {
    fn survey(&mut self, tree: &Tree) -> Result<Survey, Error> {
        // In this order: a claim goes only once its tag is there.
        let (claims, objects) = (self.store.list(&claims_folder(tree))?, self.store.list(&tree.tag)?);
        if objects.contains_key(release::FILE_NAME) {
            // `release.json` has the other files' digests, and reading back shows whether they are true.
            let holds = |file: &File| match objects.get(&file.name) {
                Some(_) if file.name == release::FILE_NAME || file.name == release::SIGNATURE => {
                    self.holds(tree, file).map(Some)
                }
                bytes => Ok(bytes.map(|bytes| *bytes == file.bytes)),
            };
            let mut survey = Survey::of_tag(tree, holds)?;
            if survey.objections.is_empty() {
                survey.note_extras(tree, objects.keys());
            }
            return Ok(survey);
        }
        let (mut survey, place) = (Survey::default(), format!("{}{}", self.store, tree.tag));
        for name in objects.into_keys().filter(|name| !is_overlooked(name)) {
            match tree.file(&name) {
                Some(file) if self.holds(tree, file)? => drop(survey.present.insert(name)),
                _ => survey.objections.push(format!("{place}/{} is there, and is not this bundle's", one_line(&name))),
            }
        }
        if !survey.objections.is_empty() {
            survey.objections.push("nothing in a bucket is overwritten; release under another --tag".to_owned());
        }
        if claims.keys().any(|name| *name != tree.digest().to_string()) {
            let (tag, place) = (&tree.tag, format!("{}{}/", self.store, claims_folder(tree)));
            let objection = format!("another bundle is being published as {tag}; if that was given up, delete {place}");
            survey.objections.push(objection);
        }
        Ok(survey)
    }

    fn deliver(&mut self, tree: &Tree, survey: &mut Survey) -> Result<bool, Error> {
        let earlier = self.store.get(&claim(tree))?;
        if earlier.is_none() {
            self.store.put(&claim(tree), b"{}")?;
        }
        *survey = self.survey(tree)?;
        if survey.is_tagged || !survey.objections.is_empty() {
            self.store.delete(&claim(tree)).ok();
            return Ok(false);
        }

        let mut files = Vec::from_iter(tree.files.iter().filter(|file| !survey.present.contains(&file.name)));
        // Whatever names a file comes after it.
        files.sort_by_key(|file| (file.name == release::FILE_NAME, !is_payload(&file.name)));
        let known = earlier.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
        let mut uploads = self.open(tree, &files, &known)?;
        for (file, upload) in &mut uploads {
            if !self.send(file, upload)? {
                survey.present.insert(file.name.clone());
            }
        }
        for (file, upload) in &uploads {
            if !upload.complete()? && !self.holds(tree, file)? {
                let cause =
                    format!("someone else has written {} meanwhile, so the tag was not made", tree.path_of(file));
                return Err(Error::new(&self.store, cause, "run again to see what is there"));
            }
        }
        // Credentials need not allow this, and a claim to a tag that exists is in nobody's way.
        self.store.delete(&claim(tree)).ok();
        Ok(true)
    }

    fn address(&self, tree: &Tree, file: Option<&str>) -> String {
        self.store.anonymous(&format!("{}/{}", tree.tag, file.unwrap_or_default())).url.into()
    }

    fn read_back(&self, tree: &Tree, file: &File, task: &dyn Task) -> Result<Option<Digest>, Error> {
        let (key, hash) = (tree.path_of(file), |request| self.store.http.hash(&request, file.bytes, task));
        match hash(self.store.anonymous(&key))? {
            None => Ok(hash(self.store.signed(&key))?.inspect(|_| self.is_private.set(true))),
            open => Ok(open),
        }
    }

    fn caveat(&self) -> Option<&'static str> {
        self.is_private.get().then_some(
            "the bucket is private, so it was read back with your credentials; --public-url checks the address that apps use",
        )
    }
}

fn claims_folder(tree: &Tree) -> String {
    format!(".{}.incomplete", tree.tag)
}

/// Every run that publishes the same files shares one.
fn claim(tree: &Tree) -> String {
    format!("{}/{}", claims_folder(tree), tree.digest())
}

fn media_type(file: &File) -> &'static str {
    match file.name.rsplit('.').next() {
        Some("json") => "application/json",
        Some("html") => "text/html; charset=utf-8",
        Some("md") => "text/markdown; charset=utf-8",
        _ => "application/octet-stream",
    }
}
