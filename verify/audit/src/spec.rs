//! What an audit is pointed at.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use modelcut_fetch::redact;

/// Maven's coordinates are `GROUP:NAME:VERSION`, and perhaps a classifier.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PackageSpec {
    Path(PathBuf),
    Url(String),
    Npm { name: String, version: String },
    Pypi { name: String, version: String },
    Maven(String),
}

impl FromStr for PackageSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let split =
            |parts: Option<(&str, &str)>, form: &str| match parts.map(|(name, rest)| [name, rest].map(str::trim)) {
                Some(parts) if !parts.contains(&"") => Ok(parts.map(str::to_owned)),
                _ => Err(format!("`{text}` does not name one version of a package; write {form}")),
            };
        match scheme.to_lowercase().as_str() {
            "npm" => {
                split(rest.rsplit_once('@'), "npm:NAME@VERSION").map(|[name, version]| Self::Npm { name, version })
            }
            "pypi" => {
                split(rest.split_once("=="), "pypi:NAME==VERSION").map(|[name, version]| Self::Pypi { name, version })
            }
            "maven" if matches!(rest.split(':').count(), 3 | 4) => Ok(Self::Maven(rest.trim().to_owned())),
            "maven" => Err(format!("`{text}` does not name one version of a package; write maven:GROUP:NAME:VERSION")),
            "http" | "https" => Ok(Self::Url(text.trim().to_owned())),
            _ if text.is_empty() => Err("the target is empty; name a file, a folder, a URL or a package".to_owned()),
            _ => Ok(Self::Path(text.into())),
        }
    }
}

/// Without a URL's password or query, so it may go into a report.
impl fmt::Display for PackageSpec {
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
