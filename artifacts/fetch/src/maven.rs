//! Gets a Maven artifact: from Gradle's cache or Maven's, from the user's repositories, or through `mvn`.

use std::env;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use modelcut_io::{AtPath, Error};
use serde_json::Value;

use super::Fetcher;
use super::registry::{is_word, without_secrets};

/// Addresses and folders, with commas or spaces between.
const REPOSITORIES: &str = "MODELCUT_MAVEN_REPOSITORIES";

enum Repository {
    /// Its `files-2.1`, where each file is in a folder named by its digest.
    GradleCache(PathBuf),
    Folder(PathBuf),
    Url(String),
    /// Whatever `mvn` is set up to ask.
    Client,
}

struct Artifact<'a> {
    group: &'a str,
    name: &'a str,
    version: &'a str,
    classifier: Option<&'a str>,
}

/// Gets a file by what its name has after the version, such as `.aar`.
type Get<'a> = &'a dyn Fn(&str) -> Result<Option<PathBuf>, Error>;

impl Fetcher<'_> {
    /// The archives that an Android app gets by `GROUP:NAME:VERSION[:CLASSIFIER]`. A mere list of others has none.
    pub fn maven(&self, coordinates: &str) -> Result<Vec<PathBuf>, Error> {
        self.search(coordinates, |artifact, get| artifact.archives(get))
    }

    /// The text of its POM, which is empty if no repository has one.
    pub fn maven_pom(&self, coordinates: &str) -> Result<String, Error> {
        match self.search(coordinates, |_, get| get(".pom")) {
            Err(error) if error.is_not_found() => Ok(String::new()),
            path => path.and_then(|path| Ok(String::from_utf8_lossy(&fs::read(&path).at(&path)?).into_owned())),
        }
    }

    /// What `find` gets from the first repository that has it.
    fn search<T>(
        &self,
        coordinates: &str,
        find: impl Fn(&Artifact, Get) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let subject = format!("maven:{coordinates}");
        let artifact = match Vec::from_iter(coordinates.split(':'))[..] {
            [group, name, version, ref rest @ ..] if rest.len() < 2 && coordinates.split(':').all(is_word) => {
                Artifact { group, name, version, classifier: rest.first().copied() }
            }
            _ => return Err(Error::new(subject, "not the coordinates of an artifact", "write maven:GROUP:NAME:1.2.3")),
        };
        let mut outage = None;
        for repository in repositories() {
            match find(&artifact, &|ending| repository.file(&artifact, ending, self)) {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                Err(error) => outage = Some(error),
            }
        }
        let cause =
            format!("it is in neither Gradle's cache nor Maven's, nor in a repository that {REPOSITORIES} names");
        let hint = "build the app once, or list its repositories in that variable";
        Err(outage.unwrap_or_else(|| Error::new(subject, cause, hint).with_not_found(true)))
    }
}

fn repositories() -> Vec<Repository> {
    let home = dirs::home_dir().unwrap_or_default();
    let gradle = env::var_os("GRADLE_USER_HOME").map_or_else(|| home.join(".gradle"), PathBuf::from);
    let mut all = vec![
        Repository::GradleCache(gradle.join("caches/modules-2/files-2.1")),
        Repository::Folder(home.join(".m2/repository")),
    ];
    let listed = env::var(REPOSITORIES).unwrap_or_default();
    all.extend(listed.split([',', ' ', '\n']).filter(|place| !place.is_empty()).map(|place| {
        match place.strip_prefix("file://") {
            None if place.contains("://") => Repository::Url(place.trim_end_matches('/').to_owned()),
            folder => Repository::Folder(folder.unwrap_or(place).into()),
        }
    }));
    all.extend(listed.trim().is_empty().then_some(Repository::Client));
    all
}

impl Artifact<'_> {
    /// `None` if the repository does not have it.
    fn archives(&self, get: Get) -> Result<Option<Vec<PathBuf>>, Error> {
        let text = |ending| get(ending)?.map(|path| fs::read(&path).at(&path)).transpose();
        let module = if self.classifier.is_none() { text(".module")? } else { None };
        let endings = match module.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(module) => self.published(&module),
            None => Vec::from(
                [".aar", ".jar"]
                    .map(|extension| self.classifier.map_or(String::new(), |it| format!("-{it}")) + extension),
            ),
        };
        // An app may take any flavour of a library, so all are read. Its jars are all the same to an audit.
        let (libraries, jars): (Vec<_>, Vec<_>) = endings.iter().partition(|ending| ending.ends_with(".aar"));
        let found = libraries.iter().map(|ending| get(ending)).collect::<Result<Option<Vec<_>>, _>>()?;
        if endings.is_empty() || found.as_ref().is_some_and(|found| !found.is_empty()) {
            return Ok(found);
        }
        // Without a word on its kind, a jar beside an absent library may be only that library's classes.
        let pom = text(".pom")?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default();
        let is_packaged_as = |kind| pom.contains(&format!("<packaging>{kind}</packaging>"));
        for ending in jars.iter().filter(|_| !is_packaged_as("aar")) {
            if let Some(jar) = get(ending)? {
                return Ok(Some(vec![jar]));
            }
        }
        let is_a_list =
            is_packaged_as("pom") && !pom.contains("published-with-gradle-metadata") && self.classifier.is_none();
        Ok(is_a_list.then(Vec::new))
    }

    /// The endings of the files that Gradle's metadata gives a release build to run with.
    fn published(&self, module: &Value) -> Vec<String> {
        let is_shipped = |variant: &&Value| {
            let attribute = |name: &str| variant["attributes"][name].as_str();
            attribute("org.gradle.usage") == Some("java-runtime")
                && attribute("org.gradle.category") != Some("documentation")
                && attribute("com.android.build.api.attributes.BuildTypeAttr") != Some("debug")
        };
        let variants = module["variants"].as_array().into_iter().flatten().filter(is_shipped);
        let urls =
            variants.flat_map(|variant| variant["files"].as_array()).flatten().filter_map(|file| file["url"].as_str());
        let stem = format!("{}-{}", self.name, self.version);
        // One that is named otherwise keeps its whole name, and so is never found.
        let mut endings = Vec::from_iter(urls.map(|url| url.strip_prefix(&stem).unwrap_or(url).to_owned()));
        endings.sort();
        endings.dedup();
        endings
    }
}

impl Repository {
    fn file(&self, artifact: &Artifact, ending: &str, fetcher: &Fetcher) -> Result<Option<PathBuf>, Error> {
        let Artifact { group, name, version, .. } = artifact;
        let file = format!("{name}-{version}{ending}");
        let path = format!("{}/{name}/{version}/{file}", group.replace('.', "/"));
        let fetched = match self {
            _ if !is_word(&file) => return Ok(None),
            Self::GradleCache(root) => {
                let folders = fs::read_dir(root.join(group).join(name).join(version)).into_iter().flatten().flatten();
                return Ok(folders.map(|folder| folder.path().join(&file)).find(|path| path.is_file()));
            }
            Self::Folder(root) => return Ok(Some(root.join(path)).filter(|path| path.is_file())),
            Self::Url(root) => fetcher.url(&format!("{root}/{path}"), None),
            Self::Client => fetcher.store(&file, None, |folder| copy(artifact, ending, folder)),
        };
        match fetched {
            Err(error) if error.is_not_found() => Ok(None),
            fetched => fetched.map(|file| Some(file.path)),
        }
    }
}

/// Has `mvn` put one file in `folder`. It runs there, so that no project's build takes part.
fn copy(Artifact { group, name, version, .. }: &Artifact, ending: &str, folder: &Path) -> Result<(), Error> {
    let (classifier, extension) = ending.trim_start_matches('-').rsplit_once('.').unwrap_or_default();
    let artifact = format!("{group}:{name}:{version}:{extension}:{classifier}");
    let artifact = artifact.trim_end_matches(':');
    let arguments =
        ["--batch-mode", "--quiet", "dependency:copy", "-DoutputDirectory=.", &format!("-Dartifact={artifact}")];
    let hint = format!("check Maven's settings, or list the app's repositories in {REPOSITORIES}");
    let refuse = |cause: String| Error::new(format!("maven:{artifact}"), cause, &hint);
    match Command::new("mvn").args(arguments).current_dir(folder).stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let log = String::from_utf8_lossy(&output.stdout);
            let first =
                without_secrets(log.lines().find_map(|line| Some(line.split_once("[ERROR] ")?.1)).unwrap_or_default());
            let is_absent = ["Could not find artifact", "was not found in"].iter().any(|words| first.contains(words));
            Err(refuse(format!("mvn failed: {first}"))
                .with_not_found(is_absent && first.contains(&format!("{group}:{name}:"))))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(refuse("mvn is not installed".to_owned()).with_not_found(true))
        }
        Err(error) => Err(Error::io("mvn", error)),
    }
}
