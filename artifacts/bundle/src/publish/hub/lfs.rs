//! Large files go up through Git LFS, whole or in parts.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use modelcut_fetch::Cache;
use modelcut_io::progress::{Counted, Progress, Task, Unit};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use reqwest::blocking::Body;
use reqwest::header::ETAG;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, BATCH, BRANCH};
use super::client::{Call, Refusal, ignore, parse};
use super::journal::{Action, Journal};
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
pub(super) fn upload(api: &Api, files: &[&File], cache: &Cache, progress: &dyn Progress) -> Result<Vec<String>, Error> {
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
        let Batch { objects } = api.client.call(Call::post_as(api.lfs_url(), MEDIA_TYPE, request), parse)?;
        for file in distinct.into_values() {
            let object = objects.iter().find(|object| object.oid == file.sha256);
            match object.ok_or_else(|| api.nonsense(&format!("it says nothing of {}", file.name)))? {
                Object { error: Some(error), .. } => {
                    let cause = format!("refuses {}: {}", file.name, api.client.quote(error.message.as_bytes()));
                    return Err(api.error(cause, "check the repository's limits of size and storage"));
                }
                Object { actions: Some(Actions { upload: Some(upload), verify }), .. } => {
                    let task = progress.start(&format!("Uploading {}", file.name), Some(file.bytes), Unit::Bytes);
                    Upload { api, file, task: task.into() }.run(upload, cache, progress)?;
                    if let Some(verify) = verify {
                        // Plain JSON, as the official client sends it, though Git LFS's own type is used elsewhere.
                        api.client.call(Call::post(api.client.link(&verify.href)?, pointer(file)), ignore)?;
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
    fn run(&self, offer: &Action, cache: &Cache, progress: &dyn Progress) -> Result<(), Error> {
        let Some(size) = offer.part_bytes() else { return Ok(self.put(&offer.href, 0..self.file.bytes).map(drop)?) };
        if size == 0 || offer.parts().len() as u64 != self.file.bytes.div_ceil(size) {
            return Err(self.api.nonsense("an upload's parts do not add up to its file"));
        }
        let key = Digest::of(format!("{} {}", self.api.lfs_url(), self.file.sha256));
        loop {
            let journal = Journal::open(cache, key, offer, progress)?;
            let sent = self.send_parts(&journal);
            // The storage has forgotten an earlier run's upload, or its addresses have expired.
            let is_void = matches!(sent, Err(Refusal { status: Some(400..=407 | 409..=428), .. }));
            if sent.is_ok() || is_void {
                Journal::forget(cache, key, progress)?;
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
                    let etag = self.put(href, range)?.ok_or_else(|| self.api.nonsense("a part got no ETag"))?;
                    journal.note(number, &etag)?;
                    etag
                }
            };
            parts.push(json!({ "partNumber": number, "etag": etag }));
        }
        let request = json!({ "oid": self.file.sha256, "parts": parts });
        let url = self.api.client.link(&journal.action.href)?;
        self.api.client.call(Call::post_as(url, MEDIA_TYPE, request).with_token(false), ignore)
    }

    /// Returns the storage's receipt.
    fn put(&self, href: &str, range: Range<u64>) -> Result<Option<String>, Refusal> {
        let (source, bytes) = (&self.file.source, range.end - range.start);
        let body = || {
            let mut file = fs::File::open(source).at(source)?;
            file.seek(SeekFrom::Start(range.start)).at(source)?;
            Ok(Body::sized(Counted(file.take(bytes), self.task.clone()), bytes))
        };
        let call = Call::put(self.api.client.link(href)?, bytes, &body);
        self.api
            .client
            .call(call, |answer| Ok(answer.headers().get(ETAG).and_then(|it| Some(it.to_str().ok()?.to_owned()))))
    }
}
