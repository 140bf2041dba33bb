//! One commit: small files travel in it, and large ones are named in it after they have been uploaded.

use std::fs;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_fetch::xet;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::is_hub_id;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, BATCH, BRANCH};
use super::client::{Call, Refusal, parse};
use crate::publish::File;

/// The Hub tells text from binary by this much of a file.
const SAMPLE_BYTES: u64 = 512;

#[derive(Deserialize)]
struct Modes {
    files: Vec<Mode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mode {
    path: String,
    upload_mode: String,
    #[serde(default)]
    should_ignore: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Committed {
    commit_oid: String,
}

/// Files, by the way that they go up.
#[derive(Default)]
pub(super) struct Sorted<'a> {
    /// Through Git LFS.
    pub large: Vec<&'a File>,
    /// Through Xet.
    pub chunked: Vec<&'a File>,
    pub small: Vec<&'a File>,
}

/// The Hub decides.
pub(super) fn sort<'a>(api: &Api, files: Vec<&'a File>) -> Result<Sorted<'a>, Error> {
    let mut sorted = Sorted::default();
    for batch in files.chunks(BATCH) {
        let files = batch.iter().map(|file| describe(file)).collect::<Result<Value, _>>()?;
        let request = json!({ "files": files, "supportsXetUploadMode": true });
        let modes: Modes = api.client.call(Call::post(api.api_url(["preupload", BRANCH]), request), parse)?;
        for &file in batch {
            match modes.files.iter().find(|mode| mode.path == file.name) {
                None => return Err(api.nonsense(&format!("it says nothing of {}", file.name))),
                Some(mode) if mode.should_ignore => {
                    return Err(api.error(format!("its .gitignore excludes {}", file.name), "remove that rule"));
                }
                // The storage for large files takes no empty one.
                Some(mode) if mode.upload_mode == "lfs" && file.bytes > 0 => sorted.large.push(file),
                Some(mode) if mode.upload_mode == "xet" && file.bytes > 0 => sorted.chunked.push(file),
                Some(_) => sorted.small.push(file),
            }
        }
    }
    Ok(sorted)
}

fn describe(file: &File) -> Result<Value, Error> {
    let mut sample = Vec::new();
    fs::File::open(&file.source).and_then(|file| file.take(SAMPLE_BYTES).read_to_end(&mut sample)).at(&file.source)?;
    Ok(json!({ "path": file.name, "size": file.bytes, "sample": BASE64_STANDARD.encode(sample) }))
}

pub(super) struct Change<'a> {
    pub tag: &'a str,
    pub parent: &'a str,
    pub large: Vec<&'a File>,
    pub chunked: Vec<(&'a File, xet::Hash)>,
    pub small: Vec<&'a File>,
    pub removed: &'a [String],
}

impl Change<'_> {
    /// Returns the new commit, or `None` if the branch is no longer at `parent`. That also makes a retry harmless.
    pub fn commit(&self, api: &Api) -> Result<Option<String>, Error> {
        let line = |key: &str, value: Value| format!("{}\n", json!({ "key": key, "value": value }));
        let summary = format!("Release {}", self.tag);
        let mut lines = line("header", json!({ "summary": summary, "description": "", "parentCommit": self.parent }));
        for name in self.removed {
            lines += &line("deletedFile", json!({ "path": name }));
        }
        for File { name, sha256, bytes, .. } in &self.large {
            lines += &line("lfsFile", json!({ "path": name, "algo": "sha256", "oid": sha256, "size": bytes }));
        }
        for (File { name, bytes, .. }, hash) in &self.chunked {
            lines += &line("lfsFile", json!({ "path": name, "algo": "xet", "oid": hash.to_string(), "size": bytes }));
        }
        for file in &self.small {
            let content = fs::read(&file.source).at(&file.source)?;
            if Digest::of(&content) != file.sha256 {
                return Err(file.changed());
            }
            let content = BASE64_STANDARD.encode(content);
            lines += &line("file", json!({ "path": file.name, "encoding": "base64", "content": content }));
        }
        match api.client.call(Call::post_as(api.api_url(["commit", BRANCH]), "application/x-ndjson", lines), parse) {
            Ok(Committed { commit_oid }) if is_hub_id(&commit_oid) => Ok(Some(commit_oid)),
            Ok(_) => Err(api.nonsense("it names no commit")),
            Err(Refusal { status: Some(412), .. }) => Ok(None),
            Err(refusal) => Err(refusal.error),
        }
    }
}
