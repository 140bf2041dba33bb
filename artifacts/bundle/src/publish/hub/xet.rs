//! Large files go up through Xet where a repository has no Git LFS.

use std::fs;
use std::io::Seek;

use modelcut_fetch::xet::{self, Hash};
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error};
use reqwest::Method;
use serde::Deserialize;

use super::api::{Api, BRANCH, ignore, parse};
use crate::publish::File;

/// Where the storage is, and a token for it that lasts a short time.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    cas_url: String,
    access_token: String,
}

/// Returns the name by which a commit refers to the file.
pub(super) fn upload(api: &Api, file: &File) -> Result<Hash, Error> {
    let post = |route: &str, body: &[u8]| -> Result<(), Error> {
        let grant: Grant = api.get(api.client.api_url(["xet-write-token", BRANCH]), parse)?;
        let request = api.storage_request(&format!("{}/v1/{route}", grant.cas_url.trim_end_matches('/')))?;
        let begin = || api.client.http.begin_upload(Method::POST, &request, body.len() as u64);
        Ok(api.call(&request, || Ok(begin()?.bearer_auth(&grant.access_token).body(body.to_vec())), ignore)?)
    };
    let task = api.client.progress.start(&format!("Uploading {}", file.name), Some(file.bytes), Unit::Bytes);
    let mut source = fs::File::open(&file.source).at(&file.source)?;
    let chunks = xet::chunks(&source).at(&file.source)?;
    source.rewind().at(&file.source)?;
    for xorb in xet::xorbs(&chunks) {
        let body = xorb.serialize(&mut source).at(&file.source)?.ok_or_else(|| file.changed())?;
        post(&format!("xorbs/default/{}", xorb.root().hash), &body)?;
        task.advance(xorb.root().bytes as u64);
    }
    // The storage does not check the digest that the shard states.
    file.require_unchanged()?;
    post("shards", &xet::shard(&chunks, file.sha256))?;
    Ok(xet::file_hash(&chunks))
}
