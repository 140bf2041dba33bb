//! Checks out a commit and its submodules, each in a new repository that borrows its objects.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use modelcut_fetch::Fetcher;
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::document::suggest;
use modelcut_manifests::{Location, recipe};

use super::store::{self, Store};
use crate::source::git::{Git, GitError};

pub struct Checkout {
    /// From the top of the source, where it is empty.
    pub path: String,
    pub commit: String,
    pub git: Git,
    pub store: Store,
}

/// The repository, and then its submodules.
pub fn all(source: &recipe::Git, root: &Path, fetcher: &Fetcher) -> Result<Vec<Checkout>, Error> {
    let mut checkouts = vec![Checkout::make(String::new(), &source.repository, &source.commit, root, fetcher)?];
    let (mut known, mut next) = (Vec::new(), 0);
    let is_wanted = |path: &str| {
        let leads_to = |wanted: &String| Path::new(wanted).starts_with(path);
        source.submodules.as_ref().is_none_or(|wanted| wanted.iter().any(leads_to))
    };
    while let Some(parent) = checkouts.get(next) {
        let mut children = Vec::new();
        for (inner, commit) in parent.submodules()? {
            let path = format!("{}/{inner}", parent.path).trim_start_matches('/').to_owned();
            known.push(path.clone());
            if is_wanted(&path) {
                let location = source.mirrors.get(&path).cloned().map_or_else(|| parent.locate(&inner, &commit), Ok);
                let child = location.and_then(|at| Checkout::make(path.clone(), &at, &commit, root, fetcher));
                children.push(child.map_err(|error| in_submodule(&path, &error))?);
            }
        }
        checkouts.append(&mut children);
        next += 1;
    }
    if let Some(path) = source.submodules.iter().flatten().chain(source.mirrors.keys()).find(|it| !known.contains(it)) {
        let hint = suggest(path, known.iter().map(String::as_str));
        return Err(Error::new(&source.repository, format!("has no submodule {path}"), hint));
    }
    Ok(checkouts)
}

fn in_submodule(path: &str, error: &Error) -> Error {
    let Error { cause, hint, .. } = error;
    let hint = format!("{hint}. The source's `mirrors` can name another place, and its `submodules` can leave it out");
    Error::new(format!("submodule {path}"), cause, hint)
}

impl Checkout {
    fn make(path: String, location: &Location, commit: &str, root: &Path, fetcher: &Fetcher) -> Result<Self, Error> {
        let store = Store::with_commit(location, commit, fetcher)?;
        let _task = fetcher.progress.start(&format!("Checking out {location}"), None, Unit::Steps);
        let folder = root.join(&path);
        fs::create_dir_all(&folder).at(&folder)?;
        let checkout = Self { path, commit: commit.to_owned(), git: Git::isolated(&folder), store };
        checkout.run(&["init", "--quiet", "--template="])?;
        let (alternates, shallow) = (folder.join(".git/objects/info/alternates"), checkout.store.path_of("shallow")?);
        fs::write(&alternates, checkout.store.path_of("objects")?.as_os_str().as_bytes()).at(&alternates)?;
        if shallow.exists() {
            fs::copy(&shallow, folder.join(".git/shallow")).at(&shallow)?;
        }
        // Projects embed `git rev-parse --short`, whose length would depend on what else has been fetched.
        checkout.run(&["config", "core.abbrev", "12"])?;
        checkout.run(&["update-ref", "--no-deref", "HEAD", commit])?;
        checkout.run(&["read-tree", "--reset", "-u", "HEAD"])?;
        Ok(checkout)
    }

    /// The path and the commit of each.
    fn submodules(&self) -> Result<Vec<(String, String)>, Error> {
        let link = |entry: &str| {
            let (commit, path) = entry.strip_prefix("160000 commit ")?.split_once('\t')?;
            Some((path.to_owned(), commit.to_owned()))
        };
        Ok(self.run(&["ls-tree", "-r", "-z", "HEAD"])?.split('\0').filter_map(link).collect())
    }

    /// The user's own checkout of a submodule if it has the commit, or else what `.gitmodules` says.
    fn locate(&self, path: &str, commit: &str) -> Result<Location, Error> {
        let at_hand = if let Location::Path(folder) = &self.store.location { Some(folder.join(path)) } else { None };
        if let Some(folder) = at_hand.filter(|it| store::is_checkout(it) && Git::as_user(it).has_commit(commit)) {
            return Ok(Location::Path(folder));
        }
        let listed = self.git.run(["config", "-z", "--blob", "HEAD:.gitmodules", "--list"]).unwrap_or_default();
        let settings = || listed.split('\0').filter_map(|setting| setting.split_once('\n'));
        let section = settings().find_map(|(key, value)| key.strip_suffix(".path").filter(|_| value == path));
        let url = section.and_then(|name| settings().find(|(key, _)| key.strip_suffix(".url") == Some(name)));
        let refuse = |cause| Error::new(&self.store.location, cause, "correct its .gitmodules");
        let (_, url) = url.ok_or_else(|| refuse("gives it no address"))?;
        let location = match self.store.origin() {
            Location::Url(origin) if url.starts_with("./") || url.starts_with("../") => {
                Location::Url(join(&origin, url))
            }
            Location::Url(_) => Location::of_repository(url, Path::new("")),
            Location::Path(origin) => Location::of_repository(url, &origin),
        };
        if is_local(&location) && !is_local(&self.store.location) {
            return Err(refuse("is elsewhere, and names a folder of this machine"));
        }
        Ok(location)
    }

    fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        self.git.run(arguments).map_err(|error: GitError| {
            let hint = "use a clone that has all the files of that commit, and check that the disk has room";
            error.explain(&self.store.location, &format!("cannot check out {}", self.commit), hint)
        })
    }
}

fn is_local(location: &Location) -> bool {
    !matches!(location, Location::Url(url) if !url.to_lowercase().starts_with("file:"))
}

/// Each `..` takes one name off `base`, which may be written as `host:group/name`.
fn join(base: &str, relative: &str) -> String {
    let mut url = format!("{}/", base.trim_end_matches('/'));
    for part in relative.split('/') {
        match part {
            "." | "" => {}
            ".." => url.truncate(url.trim_end_matches('/').rfind(['/', ':']).map_or(0, |last| last + 1)),
            name => url += &format!("{name}/"),
        }
    }
    url.trim_end_matches('/').to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_relative_address_is_resolved_as_git_resolves_it() {
        assert_eq!(super::join("https://example.com/a/b.git/", "../../c/d.git"), "https://example.com/c/d.git");
        assert_eq!(super::join("git@example.com:b.git", "../d.git"), "git@example.com:d.git");
        assert_eq!(super::join("git@example.com:a/b", "./d"), "git@example.com:a/b/d");
    }
}
