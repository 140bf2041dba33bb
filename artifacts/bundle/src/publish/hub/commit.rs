//! One commit: small files travel in it, and large ones are named in it after they have been uploaded.

use std::fs;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_fetch::http::Refusal;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, BATCH, BRANCH, parse};
use super::xet;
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

/// The files that a commit adds, by the way that they go up.
#[derive(Default)]
pub(super) struct Change<'a> {
    pub lfs: Vec<&'a File>,
    xet: Vec<&'a File>,
    inline: Vec<&'a File>,
}

impl<'a> Change<'a> {
    /// The Hub decides each file's way.
    pub fn of(api: &Api, files: Vec<&'a File>) -> Result<Self, Error> {
        let mut change = Self::default();
        for batch in files.chunks(BATCH) {
            let files = batch.iter().map(|file| describe(file)).collect::<Result<Value, _>>()?;
            let request = json!({ "files": files, "supportsXetUploadMode": true });
            let modes: Modes = api.post(api.client.api_url(["preupload", BRANCH]), request, parse)?;
            for &file in batch {
                match modes.files.iter().find(|mode| mode.path == file.name) {
                    None => return Err(api.client.bad_answer(&format!("it says nothing of {}", file.name))),
                    Some(mode) if mode.should_ignore => {
                        return Err(api.error(format!("its .gitignore excludes {}", file.name), "remove that rule"));
                    }
                    // The storage for large files takes no empty one.
                    Some(mode) if mode.upload_mode == "lfs" && file.bytes > 0 => change.lfs.push(file),
                    Some(mode) if mode.upload_mode == "xet" && file.bytes > 0 => change.xet.push(file),
                    Some(_) => change.inline.push(file),
                }
            }
        }
        Ok(change)
    }

    /// Sends all but the files of Git LFS, which must have been uploaded.
    ///
    /// Returns the new commit, or `None` if the branch is no longer at `parent`. That also makes a retry harmless.
    pub fn commit(&self, api: &Api, tag: &str, parent: &str, removed: &[String]) -> Result<Option<String>, Error> {
        let line = |key: &str, value: Value| format!("{}\n", json!({ "key": key, "value": value }));
        let summary = format!("Release {tag}");
        let mut lines = line("header", json!({ "summary": summary, "description": "", "parentCommit": parent }));
        for name in removed {
            lines += &line("deletedFile", json!({ "path": name }));
        }
        for File { name, sha256, bytes, .. } in &self.lfs {
            lines += &line("lfsFile", json!({ "path": name, "algo": "sha256", "oid": sha256, "size": bytes }));
        }
        for file @ File { name, bytes, .. } in &self.xet {
            let hash = xet::upload(api, file)?;
            lines += &line("lfsFile", json!({ "path": name, "algo": "xet", "oid": hash.to_string(), "size": bytes }));
        }
        for file in &self.inline {
            let content = fs::read(&file.source).at(&file.source)?;
            if Digest::of(&content) != file.sha256 {
                return Err(file.changed());
            }
            let content = BASE64_STANDARD.encode(content);
            lines += &line("file", json!({ "path": file.name, "encoding": "base64", "content": content }));
        }
        let request = api.client.request(api.client.api_url(["commit", BRANCH]));
        match api.post_as("application/x-ndjson", &request, &lines, parse) {
            Ok(Committed { commit_oid }) => api.client.checked_commit(commit_oid).map(Some),
            Err(Refusal { status: Some(412), .. }) => Ok(None),
            Err(refusal) => Err(refusal.error),
        }
    }
}

fn describe(file: &File) -> Result<Value, Error> {
    let mut sample = Vec::new();
    fs::File::open(&file.source).and_then(|file| file.take(SAMPLE_BYTES).read_to_end(&mut sample)).at(&file.source)?;
    Ok(json!({ "path": file.name, "size": file.bytes, "sample": BASE64_STANDARD.encode(sample) }))
}
