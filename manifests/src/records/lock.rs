//! `modelcut.lock`: every input of a release, by revision and digest, and what has moved between two locks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use modelcut_io::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::Document;
use crate::tuning::Tuning;
use crate::{Digest, Hasher};

/// Raised only by a change that an older reader would misread; readers skip keys that they do not know.
pub const VERSION: u32 = 1;

/// The lock's name in a bundle, and beside `modelcut.toml`.
pub const FILE_NAME: &str = "modelcut.lock";

/// The part of a package's pin that is the package. Its other parts are what it downloads.
pub const ITSELF: &str = "(itself)";

const TUNING: &str = "tuning of ";

const HEADER: &str = "# Written by modelcut. Commit it with the manifest, and change it with `modelcut update`.\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lock {
    pub version: u32,
    /// The name and version of the exporter, which decides the artifacts' bytes too.
    pub tool: String,
    /// By kind and name, as in `model minilm` or `file prompts.txt`.
    pub inputs: BTreeMap<String, Pin>,
    /// For each variant whose precision is `auto`, by its label. A choice rests on timings, which do not repeat.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tuned: BTreeMap<String, Tuned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tuned {
    /// Of the model and of the variant's settings. With any other, the variant is tuned again.
    pub request: Digest,
    #[serde(flatten)]
    pub tuning: Tuning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    /// What was asked of a server, if its answer could change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// Of a file's bytes, or else of the parts' names and digests.
    pub sha256: Digest,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, Digest>,
}

/// One input that differs between two locks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Move {
    pub input: String,
    /// The source and revision if they differ, else the digest. `None` where the lock has no such input.
    pub from: Option<String>,
    pub to: Option<String>,
    /// The parts that were changed, added or removed.
    pub parts: Vec<String>,
    /// Whether a server now gives other bytes under the very same name.
    pub replaced: bool,
}

impl Default for Lock {
    fn default() -> Self {
        let tool = format!("modelcut {}", env!("CARGO_PKG_VERSION"));
        Self { version: VERSION, tool, inputs: BTreeMap::new(), tuned: BTreeMap::new() }
    }
}

impl Lock {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let hint = "restore the lock from version control, or delete it and run `modelcut update`";
        path.symlink_metadata().is_ok().then(|| Document::read(path)?.parse_versioned_toml(VERSION, hint)).transpose()
    }

    /// Pins an input. Two that have one name are told apart by a number.
    pub fn add(&mut self, name: String, pin: Pin) {
        let mut names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name} ({number})")));
        let free = names.find(|name| !self.inputs.contains_key(name));
        self.inputs.extend(free.map(|name| (name, pin)));
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.to_string())
    }

    /// What differs in `new`; empty if the two are the same.
    pub fn moves_to(&self, new: &Self) -> Vec<Move> {
        let tool = (self.tool != new.tool).then(|| Move {
            input: "tool".to_owned(),
            from: Some(self.tool.clone()),
            to: Some(new.tool.clone()),
            parts: Vec::new(),
            replaced: false,
        });
        let inputs = differing(&self.inputs, &new.inputs).map(|(input, old, new)| Move::between(input, old, new));
        let tuned = differing(&self.tuned, &new.tuned).map(|(label, old, new)| Move::of_tuning(label, old, new));
        tool.into_iter().chain(inputs).chain(tuned).collect()
    }
}

/// The text of the file.
impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{HEADER}{}", toml::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Pin {
    pub fn of(sha256: Digest) -> Self {
        Self { source: None, revision: None, sha256, parts: BTreeMap::new() }
    }

    /// Its digest is that of the parts' listing, as `sha256sum` would print it.
    pub fn of_parts(parts: impl IntoIterator<Item = (String, Digest)>) -> Self {
        let (parts, mut listing) = (BTreeMap::from_iter(parts), Hasher::default());
        parts.iter().for_each(|(name, sha256)| listing.update(format!("{sha256}  {name}\n")));
        Self { parts, ..Self::of(listing.finish()) }
    }

    fn origin(&self) -> Option<String> {
        let revision = self.revision.as_ref().map(|revision| format!("{revision:.12}"));
        match (&self.source, revision) {
            (Some(source), Some(revision)) if !source.contains(&revision) => Some(format!("{source} at {revision}")),
            (source, revision) => source.clone().or(revision),
        }
    }
}

impl Move {
    pub fn of_tuning(label: &str, old: Option<&Tuned>, new: Option<&Tuned>) -> Self {
        let show = |it: &Tuned| format!("{:.12}", Digest::of(toml::to_string(it).unwrap_or_default()));
        let input = format!("{TUNING}{label}");
        Self { input, from: old.map(show), to: new.map(show), parts: Vec::new(), replaced: false }
    }

    pub fn is_tuning(&self) -> bool {
        self.input.starts_with(TUNING)
    }

    fn between(input: &str, old: Option<&Pin>, new: Option<&Pin>) -> Self {
        let both = old.zip(new);
        let same_origin = both.is_some_and(|(old, new)| (&old.source, &old.revision) == (&new.source, &new.revision));
        let show = |pin: &Pin| pin.origin().filter(|_| !same_origin).unwrap_or_else(|| format!("{:.12}", pin.sha256));
        let parts: Vec<_> = both.iter().flat_map(|(old, new)| differing(&old.parts, &new.parts)).collect();
        // However a package is pinned, what it downloads comes from a server.
        let has_same_package =
            new.is_some_and(|pin| pin.parts.contains_key(ITSELF)) && parts.iter().all(|it| it.0 != ITSELF);
        let is_served = has_same_package || same_origin && new.is_some_and(|pin| pin.source.is_some());
        Self {
            input: input.to_owned(),
            from: old.map(show),
            to: new.map(show),
            replaced: is_served && parts.iter().any(|(_, old, new)| old.and(*new).is_some()),
            parts: parts.into_iter().map(|(name, ..)| name.to_owned()).collect(),
        }
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => write!(f, "{}: {from} -> {to}", self.input)?,
            (None, Some(to)) => write!(f, "{}: added, {to}", self.input)?,
            (_, None) => write!(f, "{}: removed", self.input)?,
        }
        if self.parts.is_empty() { Ok(()) } else { write!(f, " ({})", self.parts.join(", ")) }
    }
}

/// Each key whose value is not the same in both maps, with the two values.
pub fn differing<'a, T: PartialEq>(
    old: &'a BTreeMap<String, T>,
    new: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a str, Option<&'a T>, Option<&'a T>)> {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key.as_str(), old.get(key), new.get(key))).filter(|(_, old, new)| old != new)
}
