//! Puts a recipe's source on disk, patched. The user's own files are only ever read.

mod checkout;
mod patch;
mod store;

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Fetcher, redact};
use modelcut_formats::archive;
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::receipt::{NamedFile, SourceRecord};
use modelcut_manifests::recipe::{ArchiveLocation, Recipe, SOURCE_FOLDER, Source};
use modelcut_manifests::{Digest, Location};

pub use self::checkout::Checkout;
pub use self::patch::Patch;
use super::tools::file_name;

pub struct Tree {
    /// The folder with the project's `CMakeLists.txt`.
    pub project: PathBuf,
    pub record: SourceRecord,
    /// The repository and then its submodules; none for an archive.
    pub checkouts: Vec<Checkout>,
}

impl Tree {
    /// The source's folder in `work` has the recipe's name, which some projects insist on.
    pub fn unpack(recipe: &Recipe, patches: &[Patch], work: &Path, fetcher: &Fetcher) -> Result<Self, Error> {
        let root = work.join(SOURCE_FOLDER).join(&recipe.name);
        let (record, checkouts) = match &recipe.source {
            Source::Git(git) => {
                let checkouts = checkout::all(git, &root, fetcher)?;
                let submodules = checkouts.iter().skip(1).map(|it| (it.path.clone(), it.commit.clone())).collect();
                let repository = match &git.repository {
                    Location::Url(url) if !url.starts_with("file:") => Some(redact(url)),
                    _ => None,
                };
                (SourceRecord::Git { repository, commit: git.commit.clone(), submodules }, checkouts)
            }
            Source::Archive { location, sha256 } => {
                (SourceRecord::Archive(unpack_archive(location, *sha256, work, &root, fetcher)?), Vec::new())
            }
        };
        let folder = recipe.folder.as_deref();
        let project = folder.map_or(root.clone(), |folder| root.join(folder));
        // Through a link, a patch could reach files that are not the source's.
        let is_inside =
            project.canonicalize().is_ok_and(|it| root.canonicalize().is_ok_and(|root| it.starts_with(root)));
        if !is_inside || !project.join("CMakeLists.txt").is_file() && patches.is_empty() {
            let cause = format!("there is no CMakeLists.txt in {}", folder.unwrap_or("its top folder"));
            return Err(Error::new(&recipe.source, cause, "set the source's `folder` to the project's"));
        }
        patches.iter().try_for_each(|patch| patch.apply(&project, work))?;
        Ok(Self { project, record, checkouts })
    }
}

/// What decides the source's files, wherever they come from.
pub fn identity(source: &Source) -> String {
    match source {
        Source::Git(git) => format!("{} {:?}", git.commit, git.submodules),
        Source::Archive { sha256, .. } => sha256.to_string(),
    }
}

/// Only the commit is built, so whoever has edited a repository's files would not get what they see.
pub fn require_clean(source: &Source) -> Result<(), Error> {
    let Source::Git(git) = source else { return Ok(()) };
    git.mirrors.values().chain([&git.repository]).try_for_each(store::require_clean)
}

fn unpack_archive(
    location: &ArchiveLocation,
    sha256: Digest,
    work: &Path,
    root: &Path,
    fetcher: &Fetcher,
) -> Result<NamedFile, Error> {
    let (file, name) = match location {
        ArchiveLocation::Package(package) => (fetcher.source_package(package, sha256)?, package.to_string()),
        ArchiveLocation::File(place @ Location::Url(url)) => (fetcher.url(url, Some(sha256))?, place.to_string()),
        ArchiveLocation::File(place @ Location::Path(path)) => {
            let file = fetcher.file(path)?;
            place.check_pin(file.sha256, Some(sha256))?;
            (file, file_name(path))
        }
    };
    let (unpacked, bytes) = (work.join("unpacked"), file.path.metadata().at(&file.path)?.len());
    let task = fetcher.progress.start(&format!("Unpacking {name}"), Some(bytes), Unit::Bytes);
    archive::extract(&file.path, &unpacked, &*task)?;
    remove_repositories(&unpacked).at(&unpacked)?;
    // Source archives wrap their files in one folder, named for the version.
    let top = match fs::read_dir(&unpacked).and_then(Iterator::collect::<Result<Vec<_>, _>>).at(&unpacked)?.as_slice() {
        [only] if only.file_type().is_ok_and(|kind| kind.is_dir()) => only.path(),
        _ => unpacked,
    };
    disk::create_parent(root)?;
    fs::rename(top, root).at(root)?;
    Ok(NamedFile { name, sha256 })
}

/// A repository inside an archive is not the history of the files around it, and its settings can run programs.
fn remove_repositories(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match (entry.file_name() == ".git", entry.file_type()?.is_dir()) {
            (true, true) => fs::remove_dir_all(entry.path())?,
            (true, false) => fs::remove_file(entry.path())?,
            (false, true) => remove_repositories(&entry.path())?,
            (false, false) => {}
        }
    }
    Ok(())
}
