//! Reads a project: all that is in its folder, what is installed for it elsewhere, and each pin that neither covers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};

use modelcut_fetch::Tarballs;
use modelcut_io::progress::{Silent, Unit};
use modelcut_io::{Error, one_line};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Followed, Gap, LockRecord, PinRecord};
use modelcut_manifests::ledger::{Ledger, System, WITHOUT_RUNTIME};
use semver::Version;

use super::fetch::{self, Failure};
use super::locked::Source;
use super::locks::{Ecosystem, Lock};
use super::node::{self, MODULES};
use super::pins::{Pin, Project, REINSTALL};
use crate::Package;
use crate::paths::relative;
use crate::scan::Scan;

const REACT_NATIVE: &str = "react-native";

/// After this many downloads of one kind have found no server, only the packages of a runtime are still tried.
const MAX_OUTAGES: usize = 3;
/// How many packages one line of a report names.
const MAX_NAMED: usize = 8;

struct Survey<'a, 'b> {
    scan: &'a mut Scan<'b>,
    project: &'a Project,
    ledger: &'a Ledger,
    /// What was read outside the project's folder, without any `node_modules` in it.
    outside: Vec<PathBuf>,
    outages: HashMap<Discriminant<Source>, usize>,
    digests: Vec<Digest>,
    /// What was not read, and is known to hold no runtime.
    skipped: BTreeSet<String>,
}

/// Whatever `verify node_modules` would find is found here too, and so is what a clean install would bring.
pub fn survey(scan: &mut Scan, folder: &Path) -> Result<Digest, Error> {
    let ledger = scan.search.ledger;
    let project = &Project::open(folder, ledger)?;
    let (digests, (outside, outages, skipped)) = (vec![scan.add(folder, "", &[".git"])?], Default::default());
    // One task stands for all the packages.
    scan.progress = &Silent;
    let mut survey = Survey { scan, project, ledger, outside, outages, digests, skipped };
    survey.run()?;
    Ok(match survey.digests[..] {
        [own] => own,
        _ => Digest::of(String::from_iter(survey.digests.iter().map(Digest::to_string))),
    })
}

impl Survey<'_, '_> {
    fn run(&mut self) -> Result<(), Error> {
        let (project, ledger) = (self.project, self.ledger);
        let shown = |path| relative(&project.root, path);
        self.scan.package.gaps.extend(project.gaps.iter().cloned());
        for (file, package, cause) in &project.disagreements {
            self.add_gap(shown(file), format!("{cause}; {REINSTALL}"), ledger.runtime_named(package));
        }
        for installed in &project.installed {
            if let Err(Failure { cause, .. }) = self.at_hand(&installed.folder) {
                self.add_gap(shown(&installed.folder), cause, None);
            }
        }
        // Packages have build scripts of their own, so what Gradle and CocoaPods are asked for is known only after them.
        let is_scripted = |pin: &Pin| pin.lock.is_request && pin.lock.ecosystem.system().is_some();
        let (asked, pins): (Vec<_>, Vec<_>) = project.pins(&[], ledger).into_iter().partition(is_scripted);
        self.read_all(&pins)?;
        // Gradle gets its libraries, which hold no runtime and so go unread.
        let is_old = |version| Version::parse(version).is_ok_and(|version| version < Version::new(0, 77, 0));
        for pin in pins.iter().filter(|pin| pin.locked.name == REACT_NATIVE && is_old(&pin.locked.version)) {
            let cause = "its Android libraries are built for 16 KB pages only from 0.77 on; verify the built app";
            let gap = Gap::new(pin.label(), cause, Some(REACT_NATIVE));
            self.scan.package.gaps.push(Gap { system: Some(System::Android), ..gap });
        }
        let scripts = self.scan.scripts.iter().filter(|_| !pins.is_empty() || !asked.is_empty());
        let scripts = Vec::from_iter(scripts.filter_map(|(path, text)| Lock::of_script(&project.root, path, text)));
        self.read_all(&Vec::from_iter(project.pins(&scripts, ledger).into_iter().filter(is_scripted)))?;

        pins.iter().filter(|pin| pin.lock.ecosystem == Ecosystem::Dart).for_each(|pin| self.doubt_plugin(*pin));
        let note = format!("{}: known to hold no runtime; the built app shows the rest", listed(&self.skipped));
        self.scan.package.target.skipped.extend((!self.skipped.is_empty()).then_some(note));
        // A link out of the project hides nothing once its folder has been read. Flutter's own plugins hold no runtime.
        let is_known =
            |folder: &Path| self.is_read(folder) || folder.ancestors().any(|it| it.join("bin/flutter").is_file());
        let mut gaps = self.scan.package.gaps.clone();
        gaps.retain(|gap| {
            let link = project.root.join(&gap.path);
            !(link.is_symlink() && link.canonicalize().is_ok_and(|target| target.is_dir() && is_known(&target)))
        });
        // Of the lines of each lock, only those are kept that a finding can be put down to.
        let Package { binaries, target, .. } = &mut self.scan.package;
        let found = || binaries.iter().map(|it| &it.path).chain(gaps.iter().map(|it| &it.path));
        for lock in &mut target.locks {
            lock.pins.retain(|it| {
                ledger.runtime_named(&it.package).is_some() || found().any(|path| it.depth_of(path).is_some())
            });
        }
        self.scan.package.gaps = gaps;
        Ok(())
    }

    fn add_gap(&mut self, path: String, cause: String, component: Option<&str>) {
        self.scan.package.gaps.push(Gap::new(path, cause, component));
    }

    fn read_all(&mut self, all: &[Pin]) -> Result<(), Error> {
        let (fetcher, ledger) = (self.scan.sources.fetcher, self.ledger);
        let mut pins = Vec::from_iter(all.iter().copied().filter(|pin| self.may_ship(*pin, all)));
        pins.sort_by_key(|pin| pin.locked.component(ledger).is_none());
        let wanted = pins.iter().filter(|pin| pin.locked.source == Source::Npm && !self.is_installed(**pin));
        let tarballs = fetcher.npm_all(wanted.map(|it| (&*it.locked.name, &*it.locked.version)))?;
        let start = || fetcher.progress.start("Auditing the project's packages", Some(pins.len() as u64), Unit::Steps);
        let task = (!pins.is_empty()).then(start);
        let mut failures = BTreeMap::<_, BTreeSet<String>>::new();
        for pin @ Pin { lock, locked } in pins {
            let system = lock.ecosystem.system();
            let is_known = system.is_some() && ledger.is_without_runtime(&locked.name);
            // Without a lock, not even its version is sure.
            let result = if is_known && lock.is_request { Ok(None) } else { self.pin(pin, &tarballs).map(Some) };
            match &result {
                Ok(Some(_)) => {}
                // Most pods are sources in git.
                Err(Failure { cause, .. }) if !(is_known && system == Some(System::Apple)) => {
                    // A runtime gets a line of its own.
                    let runtime = locked.component(ledger).map(|_| locked.label());
                    let line = (runtime.is_none(), runtime, system, cause.clone());
                    failures.entry(line).or_default().insert(pin.label());
                }
                _ => drop(self.skipped.insert(locked.label())),
            }
            self.record(pin, result.map_or_else(|_| vec![format!("{}!", pin.label())], Option::unwrap_or_default));
            task.iter().for_each(|task| task.advance(1));
        }
        for ((is_other, _, system, mut cause), labels) in failures {
            if is_other && system.is_some() {
                cause += &format!("; or, if it holds no runtime, name it in a ledger folder's {WITHOUT_RUNTIME}");
            }
            self.scan.package.gaps.push(Gap { system, ..Gap::new(listed(&labels), cause, None) });
        }
        Ok(())
    }

    fn may_ship(&self, Pin { lock, locked }: Pin, all: &[Pin]) -> bool {
        let is_a_tool = locked.is_for_one_machine && locked.component(self.ledger).is_none();
        // A pod may lie in a package of Node's or Dart's, for which that package's own lock speaks.
        let folders = |name| [MODULES, ".symlinks/plugins"].map(|parent| format!("{parent}/{name}/"));
        let mut hosts = all.iter().flat_map(|pin| pin.locked.alias.iter().chain([&pin.locked.name])).flat_map(folders);
        let pod = locked.source.path().filter(|_| lock.ecosystem == Ecosystem::Pods);
        !is_a_tool
            && !pod.is_some_and(|path| hosts.any(|host| format!("{path}/").contains(&host)))
            && locked.source != Source::Bundled
    }

    /// A fork has the name and the version of what it forks, so a runtime from a URL is fetched in any case.
    fn is_installed(&self, pin: Pin) -> bool {
        let may_be_a_fork = matches!(pin.locked.source, Source::Url(_)) && pin.locked.component(self.ledger).is_some();
        self.project.copies(pin).next().is_some() && !may_be_a_fork
    }

    /// Reads what has not been read of a package, and gives what the paths of its files begin with.
    fn pin(&mut self, pin: Pin, tarballs: &Tarballs) -> Result<Vec<String>, Failure> {
        let Pin { lock, locked } = pin;
        let copies = self.project.copies(pin).map(|copy| format!("{}/", relative(&self.project.root, &copy.folder)));
        let mut prefixes = Vec::from_iter(copies);
        let path = locked.source.path().map(|path| lock.folder().join(path));
        if let Some(path) = path.filter(|it| it.exists() || prefixes.is_empty()) {
            let path = path.canonicalize().map_err(|_| Failure::new("its file or folder is not there"))?;
            fetch::check(&path, locked)?;
            prefixes.push(self.at_hand(&path)?);
        } else if !self.is_installed(pin) {
            let outages = self.outages.entry(discriminant(&locked.source)).or_default();
            if *outages >= MAX_OUTAGES && locked.component(self.ledger).is_none() {
                return Err(Failure::new("it was not tried, as the downloads before it found no server"));
            }
            let files = fetch::files(pin, tarballs, self.scan.sources, self.ledger);
            *outages += usize::from(files.as_ref().is_err_and(|failure| failure.is_outage));
            for path in files? {
                let name = match path.file_name() {
                    Some(file) if locked.source == Source::Maven => format!("{}/{}", pin.label(), file.display()),
                    _ => pin.label(),
                };
                let known = self.scan.package.binaries.len();
                prefixes.extend(self.read(&path, &name, '!')?);
                // A test may host a runtime, so its tarball must outlast the others.
                let own = &mut self.scan.package.binaries[known..];
                if locked.source == Source::Npm && own.iter().any(|it| *it.origin == *path && !it.parts.is_empty()) {
                    let kept = self.scan.sources.fetcher.file(&path)?.path;
                    own.iter_mut().filter(|it| *it.origin == *path).for_each(|it| it.origin = kept.as_path().into());
                }
            }
        }
        Ok(prefixes)
    }

    /// Reads a file or folder of this machine, unless it has been read.
    fn at_hand(&mut self, path: &Path) -> Result<String, Failure> {
        let name = one_line(&relative(&self.project.root, path));
        let separator = if path.is_dir() { '/' } else { '!' };
        if !self.is_read(path) {
            if !self.scan.sources.follow_pins && !path.starts_with(&self.project.top) {
                return Err(Failure::new("it lies outside the project, and following pins is turned off"));
            }
            self.read(path, &name, separator)?;
        }
        Ok(format!("{name}{separator}"))
    }

    fn is_read(&self, path: &Path) -> bool {
        let holds = |folder| path.strip_prefix(folder).is_ok_and(|rest| !node::is_installed(rest));
        path.starts_with(&self.project.root) || self.outside.iter().any(holds)
    }

    /// Gives what the paths begin with: its own, and those of what it downloads at install.
    fn read(&mut self, path: &Path, name: &str, separator: char) -> Result<Vec<String>, Failure> {
        let (known, followed) = (self.scan.package.binaries.len(), self.scan.package.target.followed.len());
        let prefix = format!("{name}{separator}");
        let sha256 = self.scan.add(path, if path.is_dir() { &prefix } else { name }, &[".git", MODULES]);
        let sha256 = sha256.map_err(|error| Failure::new(error.cause))?;
        let Package { binaries, target, .. } = &mut self.scan.package;
        let downloads = target.followed.iter().skip(followed).map(|download| format!("{}!", download.name));
        let prefixes = Vec::from_iter(downloads.chain([prefix]));
        self.outside.extend(path.canonicalize());
        self.digests.push(sha256);
        target.followed.extend((binaries.len() > known).then(|| Followed { name: name.to_owned(), sha256 }));
        Ok(prefixes)
    }

    /// A Flutter plugin for a runtime seldom holds it. It downloads it, or has Gradle or CocoaPods do so.
    fn doubt_plugin(&mut self, Pin { locked, .. }: Pin) {
        let is_named = |word: &String| locked.name.split('_').any(|part| part.starts_with(word));
        for (name, component) in self.ledger.components() {
            if component.npm.iter().any(is_named) && !self.scan.package.binaries.iter().any(|it| it.holds(name, None)) {
                let cause = "it gets its runtime when the app is built; audit the built app";
                self.add_gap(locked.label(), cause.to_owned(), Some(name));
            }
        }
    }

    /// Notes its lock and its line. A package answers for its own scripts.
    fn record(&mut self, Pin { lock, locked }: Pin, paths: Vec<String>) {
        if matches!(locked.source, Source::Member(_)) || !lock.owner.is_empty() {
            return;
        }
        let (locks, file) = (&mut self.scan.package.target.locks, relative(&self.project.root, &lock.path));
        let record = match locks.iter().position(|record| record.file == file) {
            Some(index) => &mut locks[index],
            None => locks.push_mut(LockRecord { file, packages: 0, pins: Vec::new() }),
        };
        record.packages += 1;
        record.pins.push(PinRecord { package: locked.label(), line: locked.line, paths });
    }
}

fn listed(labels: &BTreeSet<String>) -> String {
    let more = labels.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    Vec::from_iter(labels.iter().take(MAX_NAMED).cloned()).join(", ") + &more.unwrap_or_default()
}
