//! What `package.json` files ask for, and what Node would find installed for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::wildcard_matches;
use semver::{Version, VersionReq};
use serde_json::Value;
use walkdir::WalkDir;

use super::tree::Node;
use crate::paths::{joined, relative};

pub const MANIFEST: &str = "package.json";
pub const MODULES: &str = "node_modules";
/// The lists of a package's dependencies, as npm and those that came after it call them.
pub const DEPENDENCIES: [&str; 4] = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];

/// How far below a folder its apps and a workspace's members are looked for.
const MAX_DEPTH: usize = 5;

/// One `package.json`.
pub struct Declared {
    pub name: String,
    pub version: String,
    /// An app is, and a published package never.
    pub is_private: bool,
    /// An app depends on its framework, which a library has only as a peer.
    pub is_phone_app: bool,
    pub wants: Vec<Wanted>,
    /// The text of what it overrides, in any package manager's way.
    pub overrides: String,
    /// Patterns of its members' folders, if it is the root of a workspace.
    workspaces: Vec<String>,
}

pub struct Wanted {
    pub name: String,
    pub range: String,
    /// The list that it is in.
    pub list: &'static str,
    pub line: usize,
}

/// A package where Node finds it.
pub struct Installed {
    /// Absolute, and without links.
    pub folder: PathBuf,
    pub alias: String,
    pub declared: Declared,
}

impl Declared {
    /// `None` if `folder` has none that can be read.
    pub fn read(folder: &Path) -> Option<Self> {
        let document = Document::read(&folder.join(MANIFEST)).ok()?;
        let package: Value = serde_json::from_str(document.text()).ok()?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut wants = Vec::new();
        for list in DEPENDENCIES {
            let start = document.text().find(&format!("\"{list}\"")).unwrap_or(0);
            for (name, range) in package[list].as_object().into_iter().flatten() {
                let end = start + document.text()[start..].find(&format!("\"{name}\"")).unwrap_or(0);
                let line = 1 + memchr::memchr_iter(b'\n', &document.text().as_bytes()[..end]).count();
                wants.push(Wanted { name: name.clone(), range: text(range), list, line });
            }
        }
        let listed = package["workspaces"].as_array().or(package["workspaces"]["packages"].as_array());
        Some(Self {
            name: text(&package["name"]),
            version: text(&package["version"]),
            is_private: package["private"] == true,
            is_phone_app: ["react-native", "expo"].iter().any(|name| package["dependencies"][name].is_string()),
            wants,
            overrides: ["overrides", "resolutions", "pnpm"].iter().map(|key| package[key].to_string()).collect(),
            workspaces: listed.into_iter().flatten().map(text).collect(),
        })
    }
}

impl Wanted {
    /// Whether installing the package that asks fails without it.
    pub fn is_needed(&self) -> bool {
        ["dependencies", "devDependencies"].contains(&self.list)
    }

    pub fn exact_version(&self) -> Option<&str> {
        Some(self.range.trim().trim_start_matches(['=', 'v'])).filter(|version| Version::parse(version).is_ok())
    }

    /// Whether `version` is surely not one that is wanted. Only the usual kinds of range are understood.
    pub fn excludes(&self, version: &str) -> bool {
        let Ok(version) = Version::parse(version) else { return false };
        match self.exact_version() {
            Some(exact) => exact != version.to_string(),
            None => {
                self.range.starts_with(['^', '~'])
                    && VersionReq::parse(&self.range).is_ok_and(|it| !it.matches(&version))
            }
        }
    }
}

pub fn is_installed(path: &Path) -> bool {
    path.iter().any(|part| part == MODULES)
}

/// The patterns of the members' folders, if `root` is that of a workspace.
fn workspaces(root: &Path) -> Vec<String> {
    let pnpm = Document::read(&root.join("pnpm-workspace.yaml")).ok().and_then(|it| Node::parse(it.text()).ok());
    match pnpm {
        Some(pnpm) => pnpm.within(&["packages"]).map(|pattern| pattern.as_str().to_owned()).collect(),
        None => Declared::read(root).map(|declared| declared.workspaces).unwrap_or_default(),
    }
}

fn is_listed(patterns: &[String], folder: &str) -> bool {
    // With a choice in braces taken for any name, which at worst lists too much.
    let matches = |pattern: &str| {
        let parts = Vec::from_iter(pattern.split('/').map(|part| if part.contains('{') { "*" } else { part }));
        let pattern = joined("", &parts.join("/"));
        let has_its_depth = pattern.contains("**") || pattern.matches('/').count() == folder.matches('/').count();
        has_its_depth && (wildcard_matches(&pattern, folder) || wildcard_matches(&pattern.replace("**/", ""), folder))
    };
    let excluded = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'));
    patterns.iter().any(|pattern| matches(pattern)) && !excluded.into_iter().any(matches)
}

/// The root of the workspace that `folder` is a member of.
pub fn workspace_root(folder: &Path) -> Option<&Path> {
    let is_a_project = folder.join(MANIFEST).is_file() && !is_installed(folder);
    let mut around = folder.ancestors().skip(1).filter(|_| is_a_project);
    around.find(|root| is_listed(&workspaces(root), &relative(root, folder)))
}

/// Each folder at or below `root` that has a `package.json` and is not installed, by its path from there.
pub fn projects(root: &Path) -> impl Iterator<Item = (String, Declared)> {
    let is_searched = |name: &str| !name.starts_with('.') && ![MODULES, "Pods"].contains(&name);
    let entries = WalkDir::new(root).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    let folders = entries.filter_entry(move |it| {
        it.depth() == 0 || it.file_type().is_dir() && is_searched(&it.file_name().to_string_lossy())
    });
    folders.flatten().filter_map(move |entry| Some((relative(root, entry.path()), Declared::read(entry.path())?)))
}

/// `root` itself, and the members of its workspace.
pub fn members(root: &Path) -> Vec<(String, Declared)> {
    match workspaces(root) {
        patterns if patterns.is_empty() => Vec::from_iter(Declared::read(root).map(|own| (String::new(), own))),
        patterns => projects(root).filter(|(folder, _)| folder.is_empty() || is_listed(&patterns, folder)).collect(),
    }
}

/// What code in `from` gets by the name `alias`. Folders around `top` are no part of the project, and are not tried.
pub fn resolve(from: &Path, alias: &str, top: &Path) -> Option<Installed> {
    let around = from.ancestors().take_while(|folder| *folder == from || folder.starts_with(top));
    let mut folders = around.map(|folder| folder.join(MODULES).join(alias));
    let is_a_name = !alias.contains("..") && !alias.starts_with('/');
    let folder = folders.find(|folder| is_a_name && folder.join(MANIFEST).is_file())?.canonicalize().ok()?;
    Some(Installed { declared: Declared::read(&folder)?, folder, alias: alias.to_owned() })
}

/// What the projects in `folders` have installed, with all that those packages need in turn.
pub fn installed<'a>(folders: impl Iterator<Item = &'a PathBuf>, top: &Path) -> Vec<Installed> {
    let needed_by = |folder: &Path, declared: &Declared| {
        let wants = declared.wants.iter().filter(|wanted| !is_installed(folder) || wanted.list != "devDependencies");
        Vec::from_iter(wants.filter_map(|wanted| resolve(folder, &wanted.name, top)))
    };
    let mut pending = Vec::from_iter(folders.filter_map(|it| Some(needed_by(it, &Declared::read(it)?))).flatten());
    let mut found = BTreeMap::new();
    while let Some(package) = pending.pop() {
        if !found.contains_key(&package.folder) {
            pending.extend(needed_by(&package.folder, &package.declared));
            found.insert(package.folder.clone(), package);
        }
    }
    found.into_values().collect()
}
