//! What an audit is pointed at.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use modelcut_fetch::{Fetcher, redact};
use modelcut_formats::identify::{self, ModelFile};
use modelcut_io::Error;

use super::project;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Path(PathBuf),
    Url(String),
    Npm {
        name: String,
        version: String,
    },
    Pypi {
        name: String,
        version: String,
    },
    /// `GROUP:NAME:VERSION`, and perhaps a classifier.
    Maven(String),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let split = |parts: Option<(&str, &str)>, form: &str| match parts
            .map(|(name, version)| (name.trim(), version.trim()))
        {
            Some((name, version)) if !name.is_empty() && !version.is_empty() => {
                Ok((name.to_owned(), version.to_owned()))
            }
            _ => Err(format!("`{text}` does not name one version of a package; write {form}")),
        };
        match scheme.to_lowercase().as_str() {
            "npm" => {
                split(rest.rsplit_once('@'), "npm:NAME@VERSION").map(|(name, version)| Self::Npm { name, version })
            }
            "pypi" => {
                split(rest.split_once("=="), "pypi:NAME==VERSION").map(|(name, version)| Self::Pypi { name, version })
            }
            "maven" if matches!(rest.split(':').count(), 3 | 4) => Ok(Self::Maven(rest.trim().to_owned())),
            "maven" => Err(format!("`{text}` does not name one version of a package; write maven:GROUP:NAME:VERSION")),
            "http" | "https" => Ok(Self::Url(text.trim().to_owned())),
            _ if text.is_empty() => Err("the target is empty; name a file, a folder, a URL or a package".to_owned()),
            _ => Ok(Self::Path(text.into())),
        }
    }
}

/// The one archive that these coordinates stand for.
pub(super) fn maven_archive(coordinates: &str, fetcher: &Fetcher) -> Result<PathBuf, Error> {
    <[PathBuf; 1]>::try_from(fetcher.maven(coordinates)?).map(|[archive]| archive).map_err(|archives| {
        let hint =
            "name the artifact that holds the libraries, as maven:GROUP:NAME:VERSION:CLASSIFIER if it has several";
        Error::new(format!("maven:{coordinates}"), format!("stands for {} archives", archives.len()), hint)
    })
}

/// Refuses what is easily taken for a target, and says what to name instead.
pub(super) fn check_path(path: &Path) -> Result<(), Error> {
    let (shown, name) = (path.display(), path.file_name().unwrap_or_default().to_string_lossy());
    let refuse = |cause, hint: &str| Err(Error::new(&shown, cause, hint));
    if !path.exists() && name.rsplit_once('@').is_some_and(|(_, version)| version.starts_with(char::is_numeric)) {
        refuse("there is no such file", &format!("for a package of the registry, write npm:{shown}"))
    } else if path.is_file() && project::is_part(path) {
        refuse("is only a part of a project", "name the folder that holds it")
    } else if path.is_file() && matches!(identify::model_file(path), Ok(Some(ModelFile::Pte))) {
        refuse("is a model, not a package", "`inspect` explains it, and `verify PACKAGE --model FILE` checks it")
    } else {
        Ok(())
    }
}

/// Without a URL's password or query, so it may go into a report.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => f.write_str(&redact(url)),
            Self::Npm { name, version } => write!(f, "npm:{name}@{version}"),
            Self::Pypi { name, version } => write!(f, "pypi:{name}=={version}"),
            Self::Maven(coordinates) => write!(f, "maven:{coordinates}"),
        }
    }
}
