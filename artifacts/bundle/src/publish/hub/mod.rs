//! A Hugging Face repository as a site. A release is one commit on `main`, which is tagged once it is seen to be whole.

mod api;
mod commit;
mod journal;
mod lfs;
mod xet;

use std::collections::BTreeSet;

use modelcut_fetch::http::Request;
use modelcut_fetch::{Cache, Hub, HubClient, RemoteFile, RemoteFiles, redact};
use modelcut_io::Error;
use modelcut_io::progress::{Progress, Silent, Task};
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_hub_id};
use modelcut_manifests::release::{self, Release};

use self::api::{Api, BRANCH};
use self::commit::Change;
use super::{File, Site, Survey, Tree};

#[derive(Clone, Copy, Default)]
pub struct HubOptions {
    /// Whether a repository that has to be made is open to all.
    pub public: bool,
    /// Whether files that no release of ours put on the branch may be replaced.
    pub overwrite: bool,
}

pub struct HubRepository<'a> {
    api: Api<'a>,
    options: HubOptions,
    cache: &'a Cache,
    /// The branch's commit, as surveyed; `None` if there is no repository.
    head: Option<String>,
    /// Whether reading takes a token. If not, files are read back without one, as an app would read them.
    is_restricted: bool,
}

impl<'a> HubRepository<'a> {
    pub fn new(
        hub: &'a Hub,
        repository: &'a HubModel,
        options: HubOptions,
        cache: &'a Cache,
        progress: &'a dyn Progress,
    ) -> Result<Self, Error> {
        let api = Api { client: HubClient::new(hub, repository, progress)? };
        if hub.offline {
            return Err(api.error("cannot be reached while HF_HUB_OFFLINE is set", "unset it"));
        }
        Ok(Self { api, options, cache, head: None, is_restricted: true })
    }

    fn survey_branch(&self, tree: &Tree, head: &str) -> Result<Survey, Error> {
        let remote = self.api.client.files(head)?;
        let ours = self.released_files(head, &remote)?;
        let mut survey = Survey::default();
        for file in &tree.files {
            match holds(&remote, file)? {
                Some(true) => drop(survey.present.insert(file.name.clone())),
                Some(false) if !ours.contains(&file.name) && !self.options.overwrite => {
                    survey.objections.push(format!("{} is on {BRANCH}, and no release put it there", file.name));
                }
                _ => {}
            }
        }
        if !survey.objections.is_empty() {
            survey.objections.push("check the repository's name; --overwrite replaces such files".to_owned());
        }
        survey.superseded = ours.iter().filter(|name| !tree.has(name)).cloned().collect();
        survey.note_extras(tree, remote.keys().filter(|name| !ours.contains(*name)));
        Ok(survey)
    }

    /// The files of a commit that its `release.json` accounts for, and that nobody has edited since.
    fn released_files(&self, commit: &str, remote: &RemoteFiles) -> Result<BTreeSet<String>, Error> {
        let text = self.api.read_small(commit, release::FILE_NAME)?;
        let Some(release) = text.and_then(|text| serde_json::from_slice::<Release>(&text).ok()) else {
            return Ok(BTreeSet::new());
        };
        let mut ours = BTreeSet::new();
        for (name, file) in remote {
            let is_ours = match (release.files.get(name), file.lfs_sha256) {
                (Some(listed), Some(sha256)) => listed.sha256 == sha256,
                (Some(listed), None) => {
                    let request = self.api.client.request(self.api.client.file_url(commit, name));
                    self.api.hash(&request, listed.bytes, &Silent)? == Some(listed.sha256)
                }
                (None, _) => name == release::FILE_NAME || name == release::SIGNATURE,
            };
            ours.extend(is_ours.then(|| name.clone()));
        }
        Ok(ours)
    }

    /// Makes the repository, and surveys it again.
    fn create(&mut self, tree: &Tree) -> Result<Survey, Error> {
        self.api.create(self.options.public)?;
        let survey = self.survey(tree)?;
        if !self.options.public && !self.is_restricted {
            return Err(self.api.error("was to be private, and is public", "make it private, or run again to accept"));
        }
        Ok(survey)
    }

    /// Whether a commit's listing shows every file of the tree.
    fn is_whole(&self, tree: &Tree, commit: &str) -> Result<bool, Error> {
        let remote = self.api.client.files(commit)?;
        Ok(Survey::of_tag(tree, |file| holds(&remote, file))?.objections.is_empty())
    }
}

impl Site for HubRepository<'_> {
    fn survey(&mut self, tree: &Tree) -> Result<Survey, Error> {
        let tag = &tree.tag;
        let refs = self.api.refs()?;
        let is_branch = tag == BRANCH || refs.as_ref().is_some_and(|refs| refs.has_branch(tag));
        if is_branch || is_hub_id(tag) || tag.contains("..") || tag.ends_with('.') || tag.ends_with(".lock") {
            let cause = format!("cannot have a tag named {tag}: git forbids the name, or reads it as something else");
            return Err(self.api.error(cause, "release under another --tag"));
        }
        let no_token = (!self.api.has_token())
            .then(|| "there is no token, so nothing private shows and nothing can be sent".to_owned());
        let Some(refs) = refs else {
            let warning = match self.options.public {
                true => "there is no such repository; it will be made public",
                false => "there is no such repository; it will be made private, and --public would open it to apps",
            };
            return Ok(Survey {
                warnings: no_token.into_iter().chain([warning.to_owned()]).collect(),
                ..Survey::default()
            });
        };

        let revision = self.api.revision(if refs.has_tag(tag) { tag } else { BRANCH })?;
        self.is_restricted = revision.is_restricted();
        let mut survey = if refs.has_tag(tag) {
            let remote = self.api.client.files(&revision.sha)?;
            let mut survey = Survey::of_tag(tree, |file| holds(&remote, file))?;
            if survey.objections.is_empty() {
                survey.note_extras(tree, remote.keys());
            }
            Survey { commit: Some(revision.sha), ..survey }
        } else {
            self.head = Some(revision.sha.clone());
            self.survey_branch(tree, &revision.sha)?
        };
        survey.warnings.extend(no_token.filter(|_| !survey.is_tagged));
        if self.is_restricted {
            let warning =
                "the repository is private or gated, so apps need a token; its settings on the Hub change that";
            survey.warnings.push(warning.to_owned());
        } else if !self.options.public && !survey.is_tagged {
            survey.warnings.push("the repository is public, so anyone can download this release".to_owned());
        }
        Ok(survey)
    }

    fn deliver(&mut self, tree: &Tree, survey: &mut Survey) -> Result<bool, Error> {
        if !self.api.has_token() {
            let hint = "set HF_TOKEN to a token with write access, or run `hf auth login`";
            return Err(self.api.error("publishing needs a token, and there is none", hint));
        }
        if self.head.is_none() {
            *survey = self.create(tree)?;
            if survey.is_tagged || !survey.objections.is_empty() {
                return Ok(false);
            }
        }
        let head = self.head.clone().ok_or_else(|| self.api.error("was made, and cannot be found", "run again"))?;
        let new: Vec<&File> = tree.files.iter().filter(|file| !survey.present.contains(&file.name)).collect();
        let commit = if new.is_empty() && survey.superseded.is_empty() {
            head
        } else {
            let change = Change::of(&self.api, new)?;
            survey.present.extend(lfs::upload(&self.api, &change.lfs, self.cache)?);
            match change.commit(&self.api, &tree.tag, &head, &survey.superseded)? {
                Some(commit) => commit,
                // It may have been moved by this very commit, whose answer was lost.
                None => self.api.revision(BRANCH)?.sha,
            }
        };
        // A tag cannot be taken back.
        if !self.is_whole(tree, &commit)? {
            let cause = format!("{BRANCH} does not hold the bundle at {commit:.12}, so nothing was tagged");
            return Err(self.api.error(cause, "someone else may have committed meanwhile; run again"));
        }
        let is_ours = self.api.tag(&commit, &tree.tag)?;
        survey.commit = Some(commit);
        if !is_ours {
            *survey = self.survey(tree)?;
        }
        Ok(is_ours)
    }

    fn address(&self, tree: &Tree, file: Option<&str>) -> String {
        let client = &self.api.client;
        let page = || client.url(client.model.id(), ["tree", &tree.tag]);
        redact(file.map_or_else(page, |file| client.file_url(&tree.tag, file)).as_str())
    }

    fn read_back(&self, tree: &Tree, file: &File, task: &dyn Task) -> Result<Option<Digest>, Error> {
        let request = self.api.client.request(self.api.client.file_url(&tree.tag, &file.name));
        self.api.hash(&Request { token: request.token.filter(|_| self.is_restricted), ..request }, file.bytes, task)
    }
}

fn holds(remote: &RemoteFiles, file: &File) -> Result<Option<bool>, Error> {
    let is_same = |remote: &RemoteFile| match remote.lfs_sha256 {
        Some(sha256) => Ok(sha256 == file.sha256),
        None => Ok(remote.size == file.bytes && remote.is_copy_of(&file.source)?),
    };
    remote.get(&file.name).map(is_same).transpose()
}
