//! Large files go up through Git LFS, whole or in parts.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use modelcut_fetch::Cache;
use modelcut_fetch::http::Refusal;
use modelcut_io::progress::{Counted, Task, Unit};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use reqwest::Method;
use reqwest::blocking::{Body, Response};
use reqwest::header::ETAG;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, BATCH, BRANCH, ignore, parse};
use super::journal::{Action, Journal, UPLOADS};
use crate::publish::File;

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: Digest,
    /// Absent if the Hub has the file.
    actions: Option<Actions>,
    error: Option<ObjectError>,
}

#[derive(Deserialize)]
struct ObjectError {
    message: String,
}

#[derive(Deserialize)]
struct Actions {
    upload: Option<Action>,
    verify: Option<Action>,
}

/// Sends the files that the Hub lacks, and returns the names of the others.
pub(super) fn upload(api: &Api, files: &[&File], cache: &Cache) -> Result<Vec<String>, Error> {
    let path = format!("{}.git/info/lfs/objects/batch", api.client.model.id());
    let endpoint = api.client.request(api.client.url(&path, []));
    let mut present = Vec::new();
    for batch in files.chunks(BATCH) {
        // Two names may have the same bytes.
        let distinct: BTreeMap<Digest, &File> = batch.iter().map(|file| (file.sha256, *file)).collect();
        let request = json!({
            "operation": "upload",
            "transfers": ["basic", "multipart"],
            "hash_algo": "sha256",
            "ref": { "name": BRANCH },
            "objects": Value::from_iter(distinct.values().map(|file| pointer(file))),
        });
        let Batch { objects } = api.post_as(MEDIA_TYPE, &endpoint, &request.to_string(), parse)?;
        for file in distinct.into_values() {
            let object = objects.iter().find(|object| object.oid == file.sha256);
            match object.ok_or_else(|| api.client.bad_answer(&format!("it says nothing of {}", file.name)))? {
                Object { error: Some(error), .. } => {
                    let cause = format!("refuses {}: {}", file.name, api.quote(error.message.as_bytes()));
                    return Err(api.error(cause, "check the repository's limits of size and storage"));
                }
                Object { actions: Some(Actions { upload: Some(upload), verify }), .. } => {
                    let label = format!("Uploading {}", file.name);
                    let task = api.client.progress.start(&label, Some(file.bytes), Unit::Bytes).into();
                    let journal_key = Digest::of(format!("{} {}", endpoint.url, file.sha256));
                    Upload { api, file, task }.run(upload, cache, journal_key)?;
                    if let Some(verify) = verify {
                        // Plain JSON, as the official client sends it, though Git LFS's own type is used elsewhere.
                        api.post(api.link(&verify.href)?, pointer(file), ignore)?;
                    }
                }
                _ => present.extend(batch.iter().filter(|it| it.sha256 == file.sha256).map(|it| it.name.clone())),
            }
        }
    }
    Ok(present)
}

fn pointer(file: &File) -> Value {
    json!({ "oid": file.sha256, "size": file.bytes })
}

struct Upload<'a> {
    api: &'a Api<'a>,
    file: &'a File,
    task: Arc<dyn Task>,
}

impl Upload<'_> {
    fn run(&self, offer: &Action, cache: &Cache, journal_key: Digest) -> Result<(), Error> {
        let Some(size) = offer.part_bytes() else { return Ok(self.put(&offer.href, 0..self.file.bytes).map(drop)?) };
        if size == 0 || offer.parts().len() as u64 != self.file.bytes.div_ceil(size) {
            return Err(self.api.client.bad_answer("an upload's parts do not add up to its file"));
        }
        loop {
            let journal = Journal::open(cache, journal_key, offer, self.api.client.progress)?;
            let sent = self.send_parts(&journal);
            // The storage has forgotten an earlier run's upload, or its addresses have expired.
            let is_void = matches!(sent, Err(Refusal { status: Some(400..=407 | 409..=428), .. }));
            if sent.is_ok() || is_void {
                cache.forget(UPLOADS, journal_key, self.api.client.progress)?;
            }
            if !(is_void && journal.is_resumed) {
                return Ok(sent?);
            }
        }
    }

    fn send_parts(&self, journal: &Journal) -> Result<(), Refusal> {
        let (size, addresses) = (journal.action.part_bytes().unwrap_or(0), journal.action.parts());
        let (mut receipts, mut parts) = (journal.receipts(), Vec::new());
        for (number, href) in (1..).zip(addresses) {
            let range = (number - 1) * size..(number * size).min(self.file.bytes);
            let etag = match receipts.remove(&number) {
                Some(etag) => {
                    self.task.advance(range.end - range.start);
                    etag
                }
                None => {
                    let etag =
                        self.put(href, range)?.ok_or_else(|| self.api.client.bad_answer("a part got no ETag"))?;
                    journal.note(number, &etag)?;
                    etag
                }
            };
            parts.push(json!({ "partNumber": number, "etag": etag }));
        }
        let body = json!({ "oid": self.file.sha256, "parts": parts }).to_string();
        self.api.post_as(MEDIA_TYPE, &self.api.storage_request(&journal.action.href)?, &body, ignore)
    }

    /// Returns the storage's receipt.
    fn put(&self, href: &str, range: Range<u64>) -> Result<Option<String>, Refusal> {
        let (source, bytes) = (&self.file.source, range.end - range.start);
        let request = self.api.storage_request(href)?;
        let build = || {
            let mut file = fs::File::open(source).at(source)?;
            file.seek(SeekFrom::Start(range.start)).at(source)?;
            let body = Body::sized(Counted(file.take(bytes), self.task.clone()), bytes);
            Ok(self.api.client.http.begin_upload(Method::PUT, &request, bytes)?.body(body))
        };
        let etag = |answer: Response| Ok(answer.headers().get(ETAG).and_then(|it| Some(it.to_str().ok()?.to_owned())));
        self.api.call(&request, build, etag)
    }
}
