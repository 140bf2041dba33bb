//! Gets a pinned package from where its package manager would, and holds it to the lock file's digest.

use std::collections::HashSet;
use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use modelcut_fetch::Tarballs;
use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::Ledger;
use serde_json::Value;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};
use walkdir::WalkDir;

use super::locked::{Locked, Source};
use super::locks::gradle;
use super::pins::Pin;
use crate::paths::{is_plain, tool_folder};
use crate::{Sources, metadata};

/// Why a package could not be had.
pub struct Failure {
    pub cause: String,
    /// Whether its server failed, so that the next package from there would too.
    pub is_outage: bool,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_outage: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { is_outage: !error.is_not_found(), cause: error.cause }
    }
}

/// The archives or folders that installing the package would bring.
pub fn files(pin: Pin, tarballs: &Tarballs, sources: &Sources, ledger: &Ledger) -> Result<Vec<PathBuf>, Failure> {
    let Pin { lock, locked } = pin;
    let path = match &locked.source {
        Source::Npm => tarballs.get(&locked.name, &locked.version).map_err(|error| Failure::new(error.cause))?,
        Source::Url(url) => download(url, sources)?,
        Source::Pub(_) | Source::Podspec(None) if !is_plain(&locked.name) || !is_plain(&locked.version) => {
            return Err(Failure::new("that is no package's name and version"));
        }
        Source::Pub(repository) => dart_package(locked, repository, sources)?,
        Source::Podspec(place) => return pod(locked, place.as_deref(), lock.folder(), sources).map(|path| vec![path]),
        Source::Maven if lock.is_request => return maven_with_dependencies(locked, sources, ledger),
        Source::Maven => return Ok(sources.fetcher.maven(&locked.label())?),
        Source::Nowhere(cause) => return Err(Failure::new(*cause)),
        Source::Path(_) | Source::Member(_) | Source::Bundled => return Ok(Vec::new()),
    };
    check(&path, locked).map(|()| vec![path])
}

/// No lock lists what the artifact depends on, so its POM must.
fn maven_with_dependencies(first: &Locked, sources: &Sources, ledger: &Ledger) -> Result<Vec<PathBuf>, Failure> {
    let (mut pending, mut seen, mut files) = (vec![first.clone()], HashSet::from([first.name.clone()]), Vec::new());
    while let Some(locked) = pending.pop() {
        if let Source::Nowhere(cause) = locked.source {
            return Err(Failure::new(format!("it needs {}, and {cause}", locked.name)));
        }
        files.extend(sources.fetcher.maven(&locked.label())?);
        let needs = gradle::read_pom(&sources.fetcher.maven_pom(&locked.label())?).into_iter();
        pending.extend(needs.filter(|it| !ledger.is_without_runtime(&it.name) && seen.insert(it.name.clone())));
    }
    Ok(files)
}

fn download(url: &str, sources: &Sources) -> Result<PathBuf, Failure> {
    if !sources.follow_pins {
        return Err(Failure::new("it comes from a URL, and following pins is turned off"));
    }
    Ok(sources.fetcher.url(url, None)?.path)
}

/// From Dart's cache, or else from the repository, by its API.
fn dart_package(locked: &Locked, repository: &str, sources: &Sources) -> Result<PathBuf, Failure> {
    let Locked { name, version, .. } = locked;
    let cache = tool_folder("PUB_CACHE", ".pub-cache");
    let sha256 = locked.integrity.as_deref().map(|digest| digest.trim_start_matches("sha256-"));
    for host in fs::read_dir(cache.join("hosted")).into_iter().flatten().flatten() {
        let unpacked = host.path().join(format!("{name}-{version}"));
        let noted = cache.join("hosted-hashes").join(host.file_name()).join(format!("{name}-{version}.sha256"));
        let is_the_same = sha256.is_none_or(|own| fs::read_to_string(noted).is_ok_and(|noted| noted.trim() == own));
        if is_the_same && unpacked.is_dir() {
            return Ok(unpacked);
        }
    }
    // A mirror stands in only where a digest shows that it has the same package.
    let mirror = env::var("PUB_HOSTED_URL").ok().filter(|url| !url.is_empty() && sha256.is_some());
    let api = format!("{}/api/packages/{name}", mirror.as_deref().unwrap_or(repository).trim_end_matches('/'));
    let listing = json(&download(&api, sources)?)?;
    let mut releases = listing["versions"].as_array().into_iter().flatten();
    let archive =
        releases.find(|release| release["version"] == *version).and_then(|release| release["archive_url"].as_str());
    download(archive.ok_or_else(|| Failure::new("its repository does not list that version"))?, sources)
}

/// The archive that a pod's specification names.
fn pod(locked: &Locked, place: Option<&str>, project: &Path, sources: &Sources) -> Result<PathBuf, Failure> {
    let refuse = |cause: &str| Failure::new(format!("{cause}; run `pod install`, or audit the built app"));
    let podspec = match place {
        Some(place) if !place.ends_with(".json") => return Err(refuse("its podspec is a program")),
        Some(url) if url.contains("://") => download(url, sources)?,
        Some(path) => project.join(path),
        None => {
            let Locked { name, version, .. } = locked;
            let repos =
                env::var_os("CP_REPOS_DIR").map_or(tool_folder("CP_HOME_DIR", ".cocoapods").join("repos"), Into::into);
            // A large repository sorts its pods into folders whose names are one character long.
            let is_a_shelf = |entry: &walkdir::DirEntry| {
                entry.depth() < 2 || entry.file_name() == "Specs" || entry.file_name().len() == 1
            };
            let shelves = WalkDir::new(repos).into_iter().filter_entry(is_a_shelf).flatten();
            let mut podspecs = shelves.map(|shelf| shelf.path().join(format!("{name}/{version}/{name}.podspec.json")));
            let cause = "no repository of CocoaPods on this machine has the podspec that the lock pins";
            podspecs.find(|path| path.is_file() && check(path, locked).is_ok()).ok_or_else(|| refuse(cause))?
        }
    };
    let source = &json(&podspec)?["source"];
    let archive = download(source["http"].as_str().ok_or_else(|| refuse("it comes from git"))?, sources)?;
    let digests = ["sha256", "sha1"].iter().filter_map(|kind| Some(format!("{kind}-{} ", source[kind].as_str()?)));
    check(&archive, &Locked { integrity: Some(digests.collect()), ..Locked::default() }).map(|()| archive)
}

fn json(path: &Path) -> Result<Value, Failure> {
    let document = Document::read(path).map_err(|problem| Failure::new(problem.cause))?;
    metadata::json(document.text()).map_err(Failure::new)
}

/// As npm does, goes by the strongest algorithm that the lock file has.
pub fn check(path: &Path, locked: &Locked) -> Result<(), Failure> {
    let Some(integrity) = locked.integrity.as_deref().filter(|it| !it.trim().is_empty() && path.is_file()) else {
        return Ok(());
    };
    let given = |prefix| integrity.split_whitespace().filter_map(move |one| one.strip_prefix(prefix));
    let algorithms: [(_, fn(&Path) -> _); 4] = [
        ("sha512-", digest::<Sha512>),
        ("sha384-", digest::<Sha384>),
        ("sha256-", digest::<Sha256>),
        ("sha1-", digest::<Sha1>),
    ];
    let strongest = algorithms.into_iter().find(|(prefix, _)| given(*prefix).next().is_some());
    let (prefix, digest) =
        strongest.ok_or(Failure::new("the lock file's `integrity` has no digest that can be checked"))?;
    let bytes = digest(path).map_err(|error| Failure::new(error.to_string()))?;
    let matches =
        given(prefix).any(|one| one == STANDARD.encode(&bytes) || one.eq_ignore_ascii_case(&hex::encode(&bytes)));
    matches.then_some(()).ok_or(Failure::new("it does not match the digest that it is pinned by"))
}

fn digest<Hasher: Digest>(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Hasher::new(), vec![0; 1 << 16]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finalize().to_vec())
}
