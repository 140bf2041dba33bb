//! Requests about one repository. None of them deletes or moves a tag.

use std::fmt::Display;
use std::io::Read;

use modelcut_fetch::http::Failure;
use modelcut_fetch::{Endpoint, Hub, RemoteFiles, redact};
use modelcut_io::Error;
use modelcut_io::progress::{Counted, Progress, Task};
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_hub_id};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Call, Client, Refusal, ignore, parse, read};

pub(super) const BRANCH: &str = "main";
/// The most files that the official client names in one request.
pub(super) const BATCH: usize = 256;

pub(super) struct Api<'a> {
    pub client: Client<'a>,
    repository: &'a HubModel,
}

#[derive(Deserialize)]
pub(super) struct Refs {
    branches: Vec<Ref>,
    tags: Vec<Ref>,
}

#[derive(Deserialize)]
struct Ref {
    name: String,
}

impl Refs {
    pub fn has_branch(&self, name: &str) -> bool {
        self.branches.iter().any(|branch| branch.name == name)
    }

    pub fn has_tag(&self, name: &str) -> bool {
        self.tags.iter().any(|tag| tag.name == name)
    }
}

#[derive(Deserialize)]
pub(super) struct Revision {
    pub sha: String,
    private: bool,
    /// `false`, or how access is granted.
    #[serde(default)]
    gated: Value,
}

impl Revision {
    pub fn is_restricted(&self) -> bool {
        self.private || self.gated.is_string()
    }
}

impl<'a> Api<'a> {
    pub fn new(hub: &'a Hub, repository: &'a HubModel, progress: &'a dyn Progress) -> Result<Self, Error> {
        let api = Self { client: Client { endpoint: Endpoint::of(hub, progress)? }, repository };
        match hub.offline {
            true => Err(api.error("cannot be reached while HF_HUB_OFFLINE is set", "unset it")),
            false => Ok(api),
        }
    }

    pub fn has_token(&self) -> bool {
        self.client.endpoint.hub.token.is_some()
    }

    /// `None` if there is no such repository. Without a token, a private one looks the same.
    pub fn refs(&self) -> Result<Option<Refs>, Error> {
        match self.client.call(Call::get(self.api_url(["refs"])), parse) {
            Err(Refusal { status: Some(404), .. }) => Ok(None),
            Err(Refusal { status: Some(401), .. }) if !self.has_token() => Ok(None),
            refs => Ok(Some(refs?)),
        }
    }

    pub fn revision(&self, name: &str) -> Result<Revision, Error> {
        let revision: Revision = self.client.call(Call::get(self.api_url(["revision", name])), parse)?;
        if is_hub_id(&revision.sha) { Ok(revision) } else { Err(self.nonsense("it names no commit")) }
    }

    pub fn files(&self, commit: &str) -> Result<RemoteFiles, Error> {
        self.client.endpoint.hub.files(self.repository, commit, self.client.endpoint.progress)
    }

    pub fn create(&self, public: bool) -> Result<(), Error> {
        let (organization, name) = self.repository.id().split_once('/').unwrap_or_default();
        let visibility = if public { "public" } else { "private" };
        let request = json!({ "name": name, "organization": organization, "visibility": visibility });
        match self.client.call(Call::post(self.client.endpoint.url(["api", "repos", "create"]), request), ignore) {
            Err(Refusal { status: Some(409), .. }) => Ok(()),
            created => Ok(created?),
        }
    }

    /// Returns `false` if there is a tag of that name.
    pub fn tag(&self, commit: &str, tag: &str) -> Result<bool, Error> {
        match self.client.call(Call::post(self.api_url(["tag", commit]), json!({ "tag": tag })), ignore) {
            Err(Refusal { status: Some(409), .. }) => Ok(false),
            tagged => Ok(tagged.map(|()| true)?),
        }
    }

    pub fn read_small(&self, revision: &str, file: &str) -> Result<Option<Vec<u8>>, Error> {
        optional(self.client.call(Call::get(self.file_url(revision, Some(file))), read))
    }

    /// Reads no further than one byte past the `bytes` that are expected.
    pub fn hash(
        &self,
        revision: &str,
        file: &str,
        bytes: u64,
        with_token: bool,
        task: &dyn Task,
    ) -> Result<Option<Digest>, Error> {
        let call = Call::get(self.file_url(revision, Some(file))).with_token(with_token);
        optional(self.client.call(call, |response| {
            Digest::of_reader(Counted(response.take(bytes.saturating_add(1)), task)).map_err(|it| Failure::network(&it))
        }))
    }

    pub fn address(&self, revision: &str, file: Option<&str>) -> String {
        redact(self.file_url(revision, file).as_str())
    }

    pub fn api_url<'s>(&'s self, after: impl IntoIterator<Item = &'s str>) -> Url {
        self.client.endpoint.url(["api", "models"].into_iter().chain(self.repository.id().split('/')).chain(after))
    }

    pub fn lfs_url(&self) -> Url {
        self.client.endpoint.url(format!("{}.git/info/lfs/objects/batch", self.repository.id()).split('/'))
    }

    pub fn error(&self, cause: impl Display, hint: &str) -> Error {
        Error::new(self.repository.id(), cause, hint)
    }

    pub fn nonsense(&self, detail: &str) -> Error {
        self.client.endpoint.nonsense(detail)
    }

    fn file_url(&self, revision: &str, file: Option<&str>) -> Url {
        let view = [if file.is_some() { "resolve" } else { "tree" }, revision];
        self.client
            .endpoint
            .url(self.repository.id().split('/').chain(view).chain(file.into_iter().flat_map(|file| file.split('/'))))
    }
}

fn optional<T>(answer: Result<T, Refusal>) -> Result<Option<T>, Error> {
    match answer {
        Err(Refusal { status: Some(404), .. }) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
