//! Which runtime package an app uses, and which version of it.

use std::path::{Path, PathBuf};

use modelcut_fetch::Fetcher;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::ledger::Ledger;

use super::fetch;
use super::locked::{Locked, Source};
use super::locks::Format;
use super::node::{self, Declared, Installed, MANIFEST, MODULES};
use super::pins::{Pin, Project, REINSTALL};
use crate::PackageSpec;
use crate::paths::{joined, relative, repository};

/// A project that uses one of the packages that were looked for.
pub struct App {
    /// From the current folder. Empty for that itself.
    pub folder: String,
    pub package: String,
    /// As its `package.json` asks for it, if it does.
    pub range: Option<String>,
}

/// The version of a package that an app ships.
pub struct AppPackage {
    pub target: PackageSpec,
    pub version: String,
    /// The file that says so.
    pub file: PathBuf,
    locked: Locked,
}

impl App {
    /// The name in the `package.json` of `folder`.
    pub fn name_in(folder: &Path) -> Option<String> {
        Declared::read(folder).map(|declared| declared.name)
    }

    /// The nearest projects that use one of `packages`: in `start`, below it, or in or below a folder around it.
    pub fn find(start: &Path, packages: &[String], ledger: &Ledger) -> Result<Vec<Self>, Error> {
        let (here, start) = (Path::new(".").canonicalize().at(".")?, start.canonicalize().at(start)?);
        for around in near(&start) {
            let app = |folder: &Path, package: &str, range| Self {
                folder: relative(&here, folder),
                package: package.into(),
                range,
            };
            let asked_by = |(folder, Declared { mut wants, .. }): (String, Declared)| {
                wants.retain(|it| it.list != "peerDependencies" && packages.contains(&it.name));
                Vec::from_iter(wants.into_iter().map(|it| app(&around.join(&folder), &it.name, Some(it.range))))
            };
            let mut apps = Declared::read(around).map(|own| asked_by((String::new(), own))).unwrap_or_default();
            if apps.is_empty() {
                apps.extend(node::projects(around).flat_map(asked_by));
            }
            // Another package may bring it along.
            for package in packages.iter().filter(|_| is_node_project(around)) {
                if apps.is_empty() && !matches!(AppPackage::of(around, package, ledger), Ok(None)) {
                    apps.push(app(around, package, None));
                }
            }
            if !apps.is_empty() {
                return Ok(apps);
            }
        }
        Ok(Vec::new())
    }

    /// The version that its range begins with.
    pub fn oldest(&self) -> Option<&str> {
        let first = self.range.as_deref()?.trim_start_matches(['^', '~', '>', '=', ' ']).split(' ').next();
        first.filter(|version| semver::Version::parse(version).is_ok())
    }
}

impl AppPackage {
    /// Of the project in `folder` or, if that is none, the nearest around it. `None` if nothing there settles a version.
    ///
    /// The lock file decides, then what is installed, then an exact version in `package.json`. It is an error if they disagree.
    pub fn of(folder: &Path, name: &str, ledger: &Ledger) -> Result<Option<Self>, Error> {
        let start = folder.canonicalize().at(folder)?;
        let Some(root) = near(&start).find(|folder| is_node_project(folder)) else { return Ok(None) };
        let mut project = Project::locked_by_node(root)?;
        project.compare_requests(Vec::new(), ledger);
        let shown = |path: &Path| PathBuf::from(joined(&folder.to_string_lossy(), &relative(&start, path)));
        let own = root.join(MANIFEST);
        if let Some((.., cause)) = project.disagreements.iter().find(|(file, it, _)| it == name && *file == own) {
            return Err(Error::new(shown(&own).display(), cause, REINSTALL));
        }

        let (all, is_it) = (project.pins(&[], ledger), |pin: &Pin| pin.locked.is_called(name) && !pin.lock.is_request);
        let direct = project
            .locks
            .iter()
            .flat_map(|lock| lock.graph.direct(&lock.member).map(move |locked| Pin { lock, locked }));
        let mut pins = Vec::from_iter(direct.filter(is_it));
        if pins.is_empty() {
            pins.extend(all.iter().copied().filter(is_it));
        }
        if let Some([one, other]) = pins.array_windows().find(|[one, other]| one.locked.version != other.locked.version)
        {
            let place = |pin: &Pin| format!("{} in {}", pin.locked.version, shown(&pin.lock.path).display());
            let hint = "name the app's own folder as `project`, and remove any lock file that is no longer used";
            return Err(Error::new(name, format!("is pinned twice: {}, and {}", place(one), place(other)), hint));
        }
        let installed = node::resolve(root, name, &project.top);
        let asked = all.iter().find(|pin| pin.locked.is_called(name) && pin.locked.source == Source::Npm);
        let (locked, file) = match (pins.first(), &installed, asked) {
            (Some(pin), ..) | (None, None, Some(pin)) => (pin.locked.clone(), pin.lock.path.clone()),
            (None, Some(Installed { folder, declared, .. }), _) => {
                (Locked::new(&declared.name, &declared.version, Source::Npm, 1), folder.join(MANIFEST))
            }
            (None, None, None) => return Ok(None),
        };
        let target = match (&locked.source, locked.source.path(), installed) {
            (Source::Npm, ..) => PackageSpec::Npm { name: locked.name.clone(), version: locked.version.clone() },
            (Source::Url(url), ..) => PackageSpec::Url(url.clone()),
            (_, Some(path), _) => PackageSpec::Path(shown(&file.with_file_name(path))),
            (_, _, Some(installed)) => PackageSpec::Path(shown(&installed.folder)),
            _ => {
                let cause = format!("pins {name} where it cannot be fetched from");
                return Err(Error::new(shown(&file).display(), cause, "install the project's packages"));
            }
        };
        Ok(Some(Self { target, version: locked.version.clone(), file: shown(&file), locked }))
    }

    /// The digest of a download, which is first held to the app's lock file.
    pub fn sha256(&self, fetcher: &Fetcher) -> Result<Option<Digest>, Error> {
        let file = match &self.target {
            PackageSpec::Npm { name, version } => fetcher.npm(name, version, None)?,
            PackageSpec::Url(url) => fetcher.url(url, None)?,
            _ => return Ok(None),
        };
        let hint = format!("have npm use the registry that {} was written with", self.file.display());
        fetch::check(&file.path, &self.locked).map_err(|failure| Error::new(&self.target, failure.cause, hint))?;
        Ok(Some(file.sha256))
    }
}

/// `start` and the folders around it within its repository. Outside one, only those of them that are projects.
fn near(start: &Path) -> impl Iterator<Item = &Path> {
    let repository = repository(start);
    start.ancestors().filter(move |folder| {
        repository.map_or(*folder == start || is_node_project(folder), |top| folder.starts_with(top))
    })
}

fn is_node_project(folder: &Path) -> bool {
    folder.join(MANIFEST).is_file() || folder.join(MODULES).is_dir() || Format::node_locks(folder).next().is_some()
}
