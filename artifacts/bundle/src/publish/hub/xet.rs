//! Large files go up through Xet where a repository has no Git LFS.

use std::fs;
use std::io::Seek;

use modelcut_fetch::xet::{self, Hash};
use modelcut_io::progress::{Progress, Unit};
use modelcut_io::{AtPath, Error};
use serde::Deserialize;

use super::api::{Api, BRANCH};
use super::client::{Call, ignore, parse};
use crate::publish::File;

/// Where the storage is, and a token for it that lasts a short time.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    cas_url: String,
    access_token: String,
}

/// Returns the name by which a commit refers to the file.
pub(super) fn upload(api: &Api, file: &File, progress: &dyn Progress) -> Result<Hash, Error> {
    let post = |route: &str, body: &[u8]| -> Result<(), Error> {
        let grant: Grant = api.client.call(Call::get(api.api_url(["xet-write-token", BRANCH])), parse)?;
        let url = api.client.link(&format!("{}/v1/{route}", grant.cas_url.trim_end_matches('/')))?;
        Ok(api.client.call(Call::store(url, &grant.access_token, body), ignore)?)
    };
    let task = progress.start(&format!("Uploading {}", file.name), Some(file.bytes), Unit::Bytes);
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
