//! Reads a project: all that is in its folder, what is installed for it elsewhere, and each pin that neither covers.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};

use modelcut_fetch::Tarballs;
use modelcut_io::progress::{Silent, Unit};
use modelcut_io::{Error, one_line};
use modelcut_manifests::audit::{Followed, Gap, LockRecord, PinRecord};
use modelcut_manifests::{Digest, Hasher};

use super::fetch::{self, Failure};
use super::locked::{Source, component, relative};
use super::locks::Ecosystem;
use super::node::MODULES;
use super::requests::Disagreement;
use super::{Pin, Project};
use crate::install::cause;
use crate::scan::Scan;

/// After this many downloads of one kind have found no server, only the packages of a runtime are still tried.
const MAX_OUTAGES: usize = 3;
/// How many packages one line of a report names.
const MAX_NAMED: usize = 8;

struct Survey<'a, 'b> {
    scan: &'a mut Scan<'b>,
    project: &'a Project,
    /// What was read outside the project's folder, without any `node_modules` in it.
    outside: Vec<PathBuf>,
    outages: HashMap<Discriminant<Source>, usize>,
    digests: Vec<Digest>,
}

impl Scan<'_> {
    /// Whatever `verify node_modules` would find is found here too, and so is what a clean install would bring.
    pub(crate) fn folder(&mut self, folder: &Path) -> Result<Digest, Error> {
        let project = Project::open(folder, self.ledger)?;
        let own = self.package(folder, "", &[".git"])?;
        self.gaps.extend(project.gaps.iter().cloned());
        self.gaps.extend(project.disagreements.iter().map(|Disagreement { file, package, cause }| Gap {
            path: relative(&project.root, file),
            cause: format!("{cause}; {}", Disagreement::HINT),
            component: component(self.ledger, package).cloned(),
        }));
        let mut survey =
            Survey { scan: self, project: &project, outside: Vec::new(), outages: HashMap::new(), digests: Vec::new() };
        // One task stands for all the packages.
        survey.scan.progress = &Silent;
        survey.run()?;
        let mut whole = Hasher::default();
        [own].iter().chain(&survey.digests).for_each(|digest| whole.update(digest.to_string()));
        Ok(if survey.digests.is_empty() { own } else { whole.finish() })
    }
}

impl Survey<'_, '_> {
    fn run(&mut self) -> Result<(), Error> {
        let (project, ledger) = (self.project, self.scan.ledger);
        for installed in &project.installed {
            if let Err(Failure { cause, .. }) = self.at_hand(&installed.folder) {
                self.scan.gaps.push(Gap { path: relative(&project.root, &installed.folder), cause, component: None });
            }
        }
        let mut pins = project.pins();
        let all = pins.clone();
        pins.retain(|pin| self.may_ship(*pin, &all));
        pins.sort_by_key(|pin| pin.locked.component(ledger).is_none());
        let wanted = pins.iter().filter(|pin| pin.locked.source == Source::Npm && !self.is_installed(**pin));
        let tarballs = self.scan.sources.fetcher.npm_all(wanted.map(|it| (&*it.locked.name, &*it.locked.version)))?;

        let start = |count| {
            self.scan.sources.fetcher.progress.start("Auditing the project's packages", Some(count), Unit::Steps)
        };
        let task = (!pins.is_empty()).then(|| start(pins.len() as u64));
        let read = pins.iter().map(|pin| self.pin(*pin, &tarballs));
        let results = Vec::from_iter(read.inspect(|_| task.iter().for_each(|task| task.advance(1))));
        let mut failures: BTreeMap<(bool, String), Vec<String>> = BTreeMap::new();
        for (pin, result) in pins.iter().zip(&results) {
            let is_runtime = pin.locked.component(ledger).is_some();
            match result {
                Err(Failure { cause, .. }) if is_runtime => {
                    self.scan.gaps.push(Gap { path: pin.locked.label(), cause: cause.clone(), component: None });
                }
                // Most pods are sources in git, and only a runtime's fixes concern Apple's systems.
                Err(_) if pin.lock.ecosystem == Ecosystem::Apple => {
                    let note = "no runtime is known by such a name, and it is not installed".to_owned();
                    failures.entry((false, note)).or_default().push(pin.locked.label());
                }
                Err(Failure { cause, .. }) => {
                    failures.entry((true, cause.clone())).or_default().push(pin.locked.label())
                }
                Ok(_) => self.doubt_plugin(*pin),
            }
        }
        for ((is_gap, cause), labels) in failures {
            let gap = Gap { path: listed(&labels), cause, component: None };
            if is_gap { self.scan.gaps.push(gap) } else { self.scan.skipped.push(gap.to_string()) }
        }
        let gradle = || project.locks.iter().filter(|lock| lock.ecosystem == Ecosystem::Gradle);
        if gradle().next().is_some() && gradle().all(|lock| lock.is_request) {
            let note = "the libraries that Gradle fetches, but for runtimes: no gradle.lockfile lists them, so audit the APK too";
            self.scan.skipped.push(note.to_owned());
        }
        self.forgive_links();
        self.record(&pins, results);
        Ok(())
    }

    fn may_ship(&self, Pin { lock, locked }: Pin, all: &[Pin]) -> bool {
        let is_a_tool = locked.is_for_one_machine && locked.component(self.scan.ledger).is_none();
        // A pod may lie in a package of Node's or Dart's, for which that package's own lock speaks.
        let is_in = |pin: &Pin| {
            let folders = [MODULES, ".symlinks/plugins"].map(|parent| format!("{parent}/{}/", pin.locked.name));
            locked.source.path().is_some_and(|path| folders.iter().any(|folder| format!("{path}/").contains(folder)))
        };
        let is_hosted = lock.ecosystem == Ecosystem::Apple && locked.source.path().is_some() && all.iter().any(is_in);
        !is_a_tool && !is_hosted && locked.source != Source::Bundled
    }

    /// A fork has the name and the version of what it forks, so a runtime from a URL is fetched in any case.
    fn is_installed(&self, pin: Pin) -> bool {
        let may_be_a_fork =
            matches!(pin.locked.source, Source::Url(_)) && pin.locked.component(self.scan.ledger).is_some();
        self.project.copies(pin).next().is_some() && !may_be_a_fork
    }

    /// Reads what has not been read of a package, and gives what the paths of its files begin with.
    fn pin(&mut self, pin: Pin, tarballs: &Tarballs) -> Result<Vec<String>, Failure> {
        let Pin { lock, locked } = pin;
        let copies = self.project.copies(pin).map(|copy| format!("{}/", relative(&self.project.root, &copy.folder)));
        let mut prefixes = Vec::from_iter(copies);
        if let Some(path) =
            locked.source.path().map(|path| lock.folder().join(path)).filter(|it| it.exists() || prefixes.is_empty())
        {
            let path = path.canonicalize().map_err(|_| Failure::new("its file or folder is not there"))?;
            fetch::check(&path, locked)?;
            prefixes.push(self.at_hand(&path)?);
        } else if !self.is_installed(pin) {
            let outages = self.outages.entry(discriminant(&locked.source)).or_default();
            if *outages >= MAX_OUTAGES && locked.component(self.scan.ledger).is_none() {
                return Err(Failure::new("it was not tried, as the downloads before it found no server"));
            }
            let files = fetch::files(pin, tarballs, self.scan.sources);
            *outages += usize::from(files.as_ref().is_err_and(|failure| failure.is_outage));
            for path in files? {
                let name = match path.file_name() {
                    Some(file) if locked.source == Source::Maven => format!("{}/{}", locked.label(), file.display()),
                    _ => locked.label(),
                };
                let known = self.scan.binaries.len();
                prefixes.extend(self.read(&path, &name, '!')?);
                if locked.source == Source::Npm {
                    self.keep_runtime(&path, known)?;
                }
            }
        }
        Ok(prefixes)
    }

    /// A test may host the runtime among the binaries past the `known` ones, so its tarball must outlast the others.
    fn keep_runtime(&mut self, tarball: &Path, known: usize) -> Result<(), Error> {
        let own = Vec::from_iter(self.scan.binaries.iter_mut().skip(known).filter(|binary| *binary.origin == *tarball));
        if own.iter().any(|binary| !binary.parts.is_empty()) {
            let kept = self.scan.sources.fetcher.file(tarball)?.path;
            own.into_iter().for_each(|binary| binary.origin = kept.as_path().into());
        }
        Ok(())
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
        let holds = |folder| path.strip_prefix(folder).is_ok_and(|rest| !rest.iter().any(|part| part == MODULES));
        path.starts_with(&self.project.root) || self.outside.iter().any(holds)
    }

    /// Gives what the paths begin with: its own, and those of what it downloads at install.
    fn read(&mut self, path: &Path, name: &str, separator: char) -> Result<Vec<String>, Failure> {
        let (binaries, followed) = (self.scan.binaries.len(), self.scan.followed.len());
        let prefix = format!("{name}{separator}");
        let sha256 = self.scan.package(path, if path.is_dir() { &prefix } else { name }, &[".git", MODULES]);
        let sha256 = sha256.map_err(|error| Failure::new(cause(error)))?;
        let downloads = self.scan.followed.iter().skip(followed).map(|download| format!("{}!", download.name));
        let prefixes = Vec::from_iter(downloads.chain([prefix]));
        self.outside.extend(path.canonicalize());
        self.digests.push(sha256);
        if self.scan.binaries.len() > binaries {
            self.scan.followed.push(Followed { name: name.to_owned(), sha256 });
        }
        Ok(prefixes)
    }

    /// A Flutter plugin for a runtime seldom holds it. It downloads it, or has Gradle or CocoaPods do so.
    fn doubt_plugin(&mut self, Pin { lock, locked }: Pin) {
        let is_named = |word: &String| locked.name.split('_').any(|part| part.starts_with(word));
        for (name, component) in self.scan.ledger.components().iter().filter(|_| lock.ecosystem == Ecosystem::Dart) {
            if component.npm.iter().any(is_named) && !self.scan.binaries.iter().any(|binary| binary.holds(name, None)) {
                let cause = "it gets its runtime when the app is built; audit the built app".to_owned();
                self.scan.gaps.push(Gap { path: locked.label(), cause, component: Some(name.clone()) });
            }
        }
    }

    /// A link out of the project hides nothing once the folder that it leads to has been read.
    fn forgive_links(&mut self) {
        let mut gaps = std::mem::take(&mut self.scan.gaps);
        gaps.retain(|gap| {
            let link = self.project.root.join(&gap.path);
            !(link.is_symlink() && link.canonicalize().is_ok_and(|target| target.is_dir() && self.is_read(&target)))
        });
        self.scan.gaps = gaps;
    }

    /// Notes each lock, and the lines of it that a finding can be put down to.
    fn record(&mut self, pins: &[Pin], results: Vec<Result<Vec<String>, Failure>>) {
        let mut locks: Vec<LockRecord> = Vec::new();
        for (Pin { lock, locked }, prefixes) in
            pins.iter().zip(results).filter(|(pin, _)| !matches!(pin.locked.source, Source::Member(_)))
        {
            let file = relative(&self.project.root, &lock.path);
            let index = locks.iter().position(|record| record.file == file).unwrap_or_else(|| {
                locks.push(LockRecord { file, packages: 0, pins: Vec::new() });
                locks.len() - 1
            });
            let paths = prefixes.unwrap_or_else(|_| vec![format!("{}!", locked.label())]);
            let pin = PinRecord { package: locked.label(), line: locked.line, paths };
            let mut found =
                self.scan.binaries.iter().map(|it| &it.path).chain(self.scan.gaps.iter().map(|it| &it.path));
            locks[index].packages += 1;
            if locked.component(self.scan.ledger).is_some() || found.any(|path| pin.depth_of(path).is_some()) {
                locks[index].pins.push(pin);
            }
        }
        self.scan.locks.append(&mut locks);
    }
}

fn listed(labels: &[String]) -> String {
    let more = labels.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    labels[..labels.len().min(MAX_NAMED)].join(", ") + &more.unwrap_or_default()
}
