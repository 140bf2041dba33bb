//! What other formats call a release's files and packages.

use std::collections::BTreeMap;

use modelcut_manifests::release::{FileRecord, Origin, SUMS};
use modelcut_manifests::runtime::UsedWheel;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";

/// What a package URL escapes. A `/` stays, as it parts a namespace from a name.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// What `sha256sum --check` reads. A bundle's paths hold none of the characters that it would escape.
pub fn sums(files: &BTreeMap<String, FileRecord>) -> String {
    files.iter().filter(|(name, _)| *name != SUMS).map(|(name, file)| format!("{}  {name}\n", file.sha256)).collect()
}

/// A checkpoint's package URL, if it is on the Hub.
pub fn checkpoint_url(origin: &Origin) -> Option<String> {
    let Origin::Hub { id, commit } = origin else { return None };
    Some(format!("pkg:huggingface/{}@{commit}", utf8_percent_encode(id, RESERVED)))
}

/// The registry, the name and the version of what `verify` calls `npm:NAME@VERSION` or `pypi:NAME==VERSION`.
pub fn package(target: &str) -> Option<(&str, &str, &str)> {
    let (registry, package) = target.split_once(':')?;
    let (name, version) = match registry {
        "npm" => package.rsplit_once('@')?,
        "pypi" => package.split_once("==")?,
        _ => return None,
    };
    Some((registry, name, version))
}

pub fn package_url(target: &str) -> Option<String> {
    let (registry, name, version) = package(target)?;
    let name = if registry == "pypi" { name.to_lowercase().replace('_', "-") } else { name.to_owned() };
    let [name, version] = [&name, version].map(|part| utf8_percent_encode(part, RESERVED));
    Some(format!("pkg:{registry}/{name}@{version}"))
}

pub(super) fn wheel_url(wheel: &UsedWheel) -> Option<String> {
    package_url(&format!("pypi:{}=={}", wheel.distribution, wheel.version))
}
