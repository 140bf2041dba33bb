//! Where a repository's objects are: in the user's own folder, or in the cache's copy of a URL.

use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::{Digest, Location};

use crate::source::git::{Git, GitError};

/// One for each URL. It only grows, so moving a pin fetches only what is new.
/// Git names each object by its digest.
const REPOSITORIES: Bucket = Bucket::unsealed("repositories", 1);

/// Upkeep in the background would outlive the command.
const FETCH: [&str; 8] =
    ["-c", "gc.auto=0", "-c", "maintenance.auto=false", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];

const NOT_A_REPOSITORY: &str =
    "name the top folder of a git repository, and give a part of it as the source's `folder`";

pub struct Store {
    pub location: Location,
    git: Git,
}

impl Store {
    /// Fails unless the repository has `commit`.
    pub fn with_commit(location: &Location, commit: &str, fetcher: &Fetcher) -> Result<Self, Error> {
        let name = location.to_string();
        let folder = match location {
            Location::Path(path) => path.clone(),
            Location::Url(_) => fetcher.cache.entry(REPOSITORIES, Digest::of(&name), fetcher.progress, |folder| {
                let made = Git::isolated(folder).run(["init", "--quiet", "--bare", "--template="]);
                made.map(drop).map_err(|it| it.explain(folder.display(), "cannot make a repository", "check the disk"))
            })?,
        };
        let store = Self { location: location.clone(), git: Git::as_user(&folder) };
        if let Location::Url(url) = location
            && !store.holds(commit)
        {
            let _task = fetcher.progress.start(&format!("Fetching {name}"), None, Unit::Steps);
            // Some servers give only what a branch or a tag leads to.
            let everything = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
            let fetched = store.fetch_commit(url, commit).or_else(|_| store.fetch(url, &everything));
            let hint = "check the address, and that `git ls-remote` reads it without asking for a password";
            fetched.map_err(|error| error.explain(&name, "cannot fetch it", hint))?;
        }
        if !store.git.has_commit(commit) {
            let hint = "correct the commit; if it is right, fetch it into this repository, or push it there";
            return Err(Error::new(name, format!("has no commit {commit}"), hint));
        }
        Ok(store)
    }

    /// Tries for a commit that is not in the pin's history. A host's forks often share their objects.
    pub fn look_for(&self, commit: &str) {
        if let Location::Url(url) = &self.location
            && !self.git.has_commit(commit)
        {
            self.fetch_commit(url, commit).ok();
        }
    }

    /// One of the repository's own files or folders, such as `objects`.
    pub fn path_of(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.git.run(["rev-parse", "--git-path", name]);
        let path = path.map_err(|it| it.explain(&self.location, "cannot read it", NOT_A_REPOSITORY))?;
        std::path::absolute(self.git.folder.join(&path)).at(&path)
    }

    /// What the relative address of a submodule starts from: as for git, a clone's origin, or else the repository.
    pub fn origin(&self) -> Location {
        let origin = self.git.run(["config", "remote.origin.url"]);
        origin.map_or_else(|_| self.location.clone(), |url| Location::of_repository(&url, &self.git.folder))
    }

    /// With all its history: a fetch that was cut short may have left the commit alone.
    fn holds(&self, commit: &str) -> bool {
        self.git.run(["for-each-ref", "--count=1", "--contains", commit]).is_ok_and(|found| !found.is_empty())
    }

    fn fetch_commit(&self, url: &str, commit: &str) -> Result<String, GitError> {
        self.fetch(url, &[&format!("+{commit}:refs/pins/{commit}")])
    }

    fn fetch(&self, url: &str, references: &[&str]) -> Result<String, GitError> {
        self.git.run(FETCH.iter().chain(&["--update-shallow", "--", url]).chain(references))
    }
}

/// Whether `folder` is a repository with its files, and not just a folder in one.
pub fn is_checkout(folder: &Path) -> bool {
    folder.join(".git").exists()
}

pub fn require_clean(location: &Location) -> Result<(), Error> {
    let Location::Path(folder) = location else { return Ok(()) };
    if !is_checkout(folder) {
        let is_bare = folder.join("objects").is_dir() && folder.join("HEAD").is_file();
        return if is_bare { Ok(()) } else { Err(Error::new(folder.display(), "not a repository", NOT_A_REPOSITORY)) };
    }
    let status = ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
    let status = Git::as_user(folder).run(status);
    let changes = status.map_err(|it| it.explain(folder.display(), "cannot read it", NOT_A_REPOSITORY))?;
    if changes.is_empty() {
        return Ok(());
    }
    let listed = String::from_iter(changes.lines().take(8).map(|line| format!("\n  {}", one_line(line))));
    let hint = "commit them and move the pin, save them as one of the build's `patches`, or `git stash -u` them";
    Err(Error::new(folder.display(), format!("the tree is dirty, and these changes would not be built:{listed}"), hint))
}
