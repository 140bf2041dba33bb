//! A folder as a site, such as a web server's root. A tag is gathered beside its place, and arrives by one rename.

use std::fs::{self, File as Handle};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use modelcut_io::progress::{Counted, Progress, Silent, Task, Unit};
use modelcut_io::{AtPath, Error, disk, side_by_side};
use modelcut_manifests::Digest;

use super::{File, Site, Survey, Tree};
use crate::files::list;

pub struct Folder<'a> {
    pub path: PathBuf,
    pub progress: &'a dyn Progress,
}

impl Folder<'_> {
    /// Unlike a scratch folder it outlives a kill, so that the next run can carry on.
    fn staging(&self, tree: &Tree) -> PathBuf {
        self.path.join(format!(".{}.incomplete", tree.tag))
    }
}

impl Site for Folder<'_> {
    fn survey(&mut self, tree: &Tree) -> Result<Survey, Error> {
        let tag = self.path.join(&tree.tag);
        let is_tagged = tag.symlink_metadata().is_ok();
        let root = if is_tagged { tag } else { self.staging(tree).join("tree") };
        let task = self.progress.start("Comparing with what is there", Some(tree.bytes()), Unit::Bytes);
        let holds = |file: &File| Ok(hash(&root.join(&file.name), task.as_ref())?.map(|sha256| sha256 == file.sha256));
        let mut survey = Survey::of_tag(tree, holds)?;
        if is_tagged && survey.objections.is_empty() {
            survey.note_extras(tree, &list(&root)?);
        }
        Ok(if is_tagged { survey } else { Survey { present: survey.present, ..Survey::default() } })
    }

    fn deliver(&mut self, tree: &Tree, survey: &mut Survey) -> Result<bool, Error> {
        let (tag, staging) = (self.path.join(&tree.tag), self.staging(tree));
        let _lock = disk::lock(&staging.join("lock"), self.progress)?;
        let is_free = tag.symlink_metadata().is_err();
        if is_free {
            let root = staging.join("tree");
            gather(tree, &root, self.progress)?;
            fs::rename(&root, &tag).at(&tag)?;
        }
        // Once the tag is there, nobody works here; what cannot be removed costs only space.
        fs::remove_dir_all(staging).ok();
        if !is_free {
            *survey = self.survey(tree)?;
        }
        Ok(is_free)
    }

    fn address(&self, tree: &Tree, file: Option<&str>) -> String {
        let tag = self.path.join(&tree.tag);
        file.map_or(tag.clone(), |file| tag.join(file)).display().to_string()
    }

    fn read_back(&self, tree: &Tree, file: &File, task: &dyn Task) -> Result<Option<Digest>, Error> {
        hash(&self.path.join(&tree.tag).join(&file.name), task)
    }
}

/// Makes `root` hold the tree and nothing else, keeping whatever of it an earlier run left there.
fn gather(tree: &Tree, root: &Path, progress: &dyn Progress) -> Result<(), Error> {
    fs::create_dir_all(root).at(root)?;
    for stray in list(root)?.iter().filter(|name| !tree.has(name)).map(|name| root.join(name)) {
        fs::remove_file(&stray).at(&stray)?;
    }
    let done = |file: &File| fs::metadata(root.join(&file.name)).map_or(0, |copy| copy.len().min(file.bytes));
    let left = tree.files.iter().map(|file| file.bytes - done(file)).sum();
    disk::require_space(root, left)?;
    let task = progress.start("Copying", Some(left), Unit::Bytes);
    let bring = |file: &File| {
        let (target, start) = (root.join(&file.name), done(file));
        let is_right_from = |start| -> Result<bool, Error> {
            copy(file, &target, start, task.as_ref())?;
            Ok(disk::sha256(&target, &Silent)? == file.sha256)
        };
        (start > 0 && is_right_from(start)? || is_right_from(0)?).then_some(()).ok_or_else(|| file.changed())
    };
    side_by_side(&tree.files, bring).map(drop)
}

fn copy(file: &File, target: &Path, start: u64, task: &dyn Task) -> Result<(), Error> {
    let mut source = Handle::open(&file.source).at(&file.source)?;
    source.seek(SeekFrom::Start(start)).at(&file.source)?;
    disk::create_parent(target)?;
    let mut copy = Handle::options().create(true).append(true).open(target).at(target)?;
    let mut source = io::BufReader::with_capacity(1 << 18, Counted(source, task));
    copy.set_len(start).and_then(|()| io::copy(&mut source, &mut copy)).and_then(|_| copy.sync_all()).at(target)
}

fn hash(path: &Path, task: &dyn Task) -> Result<Option<Digest>, Error> {
    path.is_file().then(|| disk::sha256(path, task)).transpose()
}
