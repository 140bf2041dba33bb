//! Follows the links in one archive to its files.

use std::collections::{BTreeMap, HashMap};
use std::io;

use super::limits::Quota;
use super::{Found, bad_download};

/// As many as Linux follows.
const MAX_HOPS: usize = 40;

/// Keyed by names in their plain form. The values start with the path that reports give the member.
#[derive(Default)]
pub struct Links {
    files: HashMap<String, String>,
    /// With where each leads, from the top of the archive.
    links: BTreeMap<String, (String, String)>,
}

impl Links {
    pub fn add_file(&mut self, name: &str, path: &str) {
        self.files.insert(plain(name), path.to_owned());
    }

    pub fn add_hard_link(&mut self, name: &str, path: &str, target: &str) {
        self.links.insert(plain(name), (path.to_owned(), target.to_owned()));
    }

    /// An absolute target is looked for from the top, as in the image of a file system.
    pub fn add_symlink(&mut self, name: &str, path: &str, target: &str) {
        let folder = name.rsplit_once('/').filter(|_| !target.starts_with('/')).unwrap_or_default().0;
        self.add_hard_link(name, path, &format!("{folder}/{target}"));
    }

    /// Each link to a file, and each that is named as a library and leads to none.
    pub fn found(&self, quota: &Quota) -> io::Result<Vec<Found>> {
        let mut found = Vec::new();
        for (path, target) in self.links.values() {
            let path = path.clone();
            match self.follow(target, quota)? {
                Some(target) => found.push(Found::Link { path, target: target.clone() }),
                None if bad_download::fault(&path, &[]).is_some() => {
                    found.push(Found::Unreadable { path, cause: "it is a link to nothing in its archive".to_owned() });
                }
                None => {}
            }
        }
        Ok(found)
    }

    /// A part at a time, since a folder on the way may be a link too.
    fn follow(&self, target: &str, quota: &Quota) -> io::Result<Option<&String>> {
        let mut ahead: Vec<&str> = parts(target).rev().collect();
        let (mut behind, mut hops) = (Vec::new(), 0..MAX_HOPS);
        while let Some(part) = ahead.pop() {
            if part != ".." {
                behind.push(part);
            } else if behind.pop().is_none() {
                return Ok(None);
            }
            let name = behind.join("/");
            quota.count_path(&name)?;
            if let Some((_, target)) = self.links.get(&name) {
                if hops.next().is_none() {
                    return Ok(None);
                }
                behind.clear();
                ahead.extend(parts(target).rev());
            }
        }
        Ok(self.files.get(&behind.join("/")))
    }
}

fn parts(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split('/').filter(|part| !matches!(*part, "" | "."))
}

fn plain(name: &str) -> String {
    parts(name).collect::<Vec<_>>().join("/")
}
