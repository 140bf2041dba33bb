//! An upload in parts. Nothing of it can be seen or downloaded until it is completed.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest as _, Md5};
use modelcut_fetch::http::Refusal;
use modelcut_io::Error;
use reqwest::header::ETAG;
use rusty_s3::actions::{CreateMultipartUpload, ListParts};

use super::store::Store;

const SMALLEST_PART: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;

pub struct Upload<'a> {
    store: &'a Store,
    key: String,
    pub id: String,
    /// The ETag of each part that an earlier run sent.
    earlier: BTreeMap<u16, String>,
    etags: Vec<String>,
}

impl<'a> Upload<'a> {
    /// The object will be served with these `headers`.
    pub fn begin(store: &'a Store, key: &str, headers: &[(&'static str, &str)]) -> Result<Self, Error> {
        let key = store.key(key);
        let create = store.bucket.create_multipart_upload(store.credentials.as_ref(), &key);
        let created = store.parse(store.send(create, headers, &[])?, CreateMultipartUpload::parse_response)?;
        Ok(Self { store, key, id: created.upload_id().to_owned(), earlier: BTreeMap::new(), etags: Vec::new() })
    }

    /// `None` if the store has forgotten it, or will not show us its parts.
    pub fn resume(store: &'a Store, key: &str, id: &str) -> Result<Option<Self>, Error> {
        let (key, mut earlier, mut marker) = (store.key(key), BTreeMap::new(), 0);
        loop {
            let mut list = store.bucket.list_parts(store.credentials.as_ref(), &key, id);
            list.set_part_number_marker(marker);
            let page = match store.send(list, &[], &[]) {
                Err(Refusal { status: Some(403 | 404), .. }) => return Ok(None),
                page => store.parse(page?, ListParts::parse_response)?,
            };
            earlier.extend(page.parts.into_iter().map(|part| (part.number, part.etag)));
            match page.next_part_number_marker.filter(|next| *next > marker) {
                Some(next) => marker = next,
                None => return Ok(Some(Self { store, key, id: id.to_owned(), earlier, etags: Vec::new() })),
            }
        }
    }

    /// The size of every part but the last.
    pub fn part_bytes(total: u64) -> u64 {
        total.div_ceil(MOST_PARTS).max(SMALLEST_PART)
    }

    /// Adds the next part, and returns whether it had to be sent. The store refuses one that was damaged on the way.
    pub fn add(&mut self, part: &[u8]) -> Result<bool, Error> {
        let (Self { store, key, id, .. }, md5) = (&*self, Md5::digest(part));
        let number = self.etags.len() as u16 + 1;
        if let Some(etag) = self.earlier.get(&number).filter(|etag| etag.trim_matches('"') == hex::encode(md5)) {
            self.etags.push(etag.clone());
            return Ok(false);
        }
        let put = store.bucket.upload_part(store.credentials.as_ref(), key, number, id);
        let page = store.send(put, &[("content-md5", &BASE64_STANDARD.encode(md5))], part)?;
        let etag = page.headers.get(ETAG).and_then(|etag| etag.to_str().ok()).ok_or_else(|| store.nonsense())?;
        self.etags.push(etag.to_owned());
        Ok(true)
    }

    /// Makes the object. Returns `false` if the key is taken, or if the upload has ended already.
    pub fn complete(&self) -> Result<bool, Error> {
        let Self { store, key, id, etags, .. } = self;
        let etags = etags.iter().map(String::as_str);
        let complete = store.bucket.complete_multipart_upload(store.credentials.as_ref(), key, id, etags);
        let body = complete.clone().body();
        let answer = match store.send(complete.clone(), &[("if-none-match", "*")], body.as_bytes()) {
            // Not every store has conditional writes.
            Err(Refusal { status: Some(501), .. }) => store.send(complete, &[], body.as_bytes()),
            answer => answer,
        };
        match answer {
            Err(Refusal { status: Some(404 | 412), .. }) => Ok(false),
            answer => Ok(answer.map(|_| true)?),
        }
    }
}
