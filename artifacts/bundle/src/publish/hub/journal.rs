//! What an upload in parts keeps in the cache, so that it survives the process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Cache};
use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Each entry is an upload that was begun and not finished.
pub(super) const UPLOADS: Bucket = Bucket::unsealed("uploads", 1);

/// An upload's addresses, and a line for each part that has arrived.
pub(super) struct Journal {
    folder: PathBuf,
    pub action: Action,
    pub is_resumed: bool,
}

impl Journal {
    const ACTION: &str = "action.json";
    const RECEIPTS: &str = "receipts";

    /// The one that an earlier run left, or else a new one for `offer`.
    pub fn open(cache: &Cache, key: Digest, offer: &Action, progress: &dyn Progress) -> Result<Self, Error> {
        let read = |folder: &Path| {
            Some((folder.to_owned(), serde_json::from_slice(&fs::read(folder.join(Self::ACTION)).ok()?).ok()?))
        };
        let mut is_resumed = true;
        let (folder, action) = cache.checked_entry(UPLOADS, key, progress, read, |folder| {
            is_resumed = false;
            // Until they expire, the addresses let anyone write these parts.
            let file = File::options().create_new(true).write(true).mode(0o600).open(folder.join(Self::ACTION));
            file.and_then(|mut file| file.write_all(json!(offer).to_string().as_bytes())).at(folder)
        })?;
        Ok(Self { folder, action, is_resumed })
    }

    /// A line that a kill cut short does not parse, and its part is sent again.
    pub fn receipts(&self) -> BTreeMap<u64, String> {
        let text = fs::read_to_string(self.folder.join(Self::RECEIPTS)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn note(&self, number: u64, etag: &str) -> Result<(), Error> {
        let path = self.folder.join(Self::RECEIPTS);
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(format!("\n{}", json!([number, etag])).as_bytes())).at(&path)
    }
}

/// For an upload in parts, `header` holds `chunk_size` and each part's address, and `href` is where to finish.
#[derive(Serialize, Deserialize)]
pub(super) struct Action {
    pub href: String,
    header: Option<BTreeMap<String, Value>>,
}

impl Action {
    pub fn part_bytes(&self) -> Option<u64> {
        let size = self.header.as_ref()?.get("chunk_size")?;
        Some(size.as_u64().or_else(|| size.as_str()?.parse().ok()).unwrap_or(0))
    }

    pub fn parts(&self) -> Vec<&str> {
        let entries = self.header.iter().flatten();
        let numbered = entries.filter_map(|(key, href)| Some((key.parse::<u64>().ok()?, href.as_str()?)));
        numbered.collect::<BTreeMap<_, _>>().into_values().collect()
    }
}
