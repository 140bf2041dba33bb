//! Which packages of a lock file need which, so that one member of a workspace answers only for its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::locked::{Locked, Source};

/// The keys that one dependency may be listed under. The first that the lock file has is meant.
pub type Need = Vec<String>;

#[derive(Default)]
pub struct Graph {
    packages: Vec<(Locked, Vec<Need>)>,
    by_key: HashMap<String, Vec<usize>>,
}

impl Graph {
    pub fn add(&mut self, locked: Locked, keys: impl IntoIterator<Item = String>, needs: Vec<Need>) {
        keys.into_iter().for_each(|key| self.by_key.entry(key).or_default().push(self.packages.len()));
        self.packages.push((locked, needs));
    }

    /// The folders of the workspace's members, of which the root's is empty.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().filter_map(|(locked, _)| match &locked.source {
            Source::Member(folder) => Some(folder.as_str()),
            _ => None,
        })
    }

    /// What the member in `folder` asks for by itself.
    pub fn direct(&self, folder: &str) -> impl Iterator<Item = &Locked> {
        self.member(folder).into_iter().flat_map(|member| self.needed_by(member)).map(|index| &self.packages[index].0)
    }

    /// All that the member in `folder` needs, in the lock file's order. The root answers for everything.
    pub fn reachable(&self, folder: &str) -> Vec<&Locked> {
        let mut pending = Vec::from_iter(self.member(folder));
        let mut found = if folder.is_empty() { (0..self.packages.len()).collect() } else { BTreeSet::new() };
        while let Some(index) = pending.pop() {
            pending.extend(self.needed_by(index).filter(|index| found.insert(*index)));
        }
        found.into_iter().map(|index| &self.packages[index].0).collect()
    }

    /// For a format that lists every dependency, each with its name as its last key: adds those that it does not.
    ///
    /// A file that is out of date, or was cut between two entries, is well formed and shows only so.
    pub fn completed(mut self) -> Self {
        let needs = self.packages.iter().flat_map(|(locked, needs)| needs.iter().map(|keys| (keys, locked.line)));
        let unlisted = needs.filter(|(keys, _)| !keys.iter().any(|key| self.by_key.contains_key(key)));
        for (name, line) in BTreeMap::from_iter(unlisted.filter_map(|(keys, line)| Some((keys.last()?.clone(), line))))
        {
            self.add(Locked::new(&name, "", Source::UNLOCKED, line), [name], Vec::new());
        }
        self
    }

    fn member(&self, folder: &str) -> Option<usize> {
        self.packages.iter().position(|(locked, _)| matches!(&locked.source, Source::Member(own) if own == folder))
    }

    fn needed_by(&self, index: usize) -> impl Iterator<Item = usize> {
        let listed = self.packages[index].1.iter().filter_map(|keys| keys.iter().find_map(|key| self.by_key.get(key)));
        listed.flatten().copied()
    }
}

/// For a lock file that does not say which package needs which.
impl FromIterator<Locked> for Graph {
    fn from_iter<T: IntoIterator<Item = Locked>>(packages: T) -> Self {
        Self { packages: packages.into_iter().map(|locked| (locked, Vec::new())).collect(), ..Self::default() }
    }
}
