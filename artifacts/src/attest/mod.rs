//! A release retold in the formats that auditors' tools read. Each follows from the release's record alone.

mod bom;
mod license;
mod provenance;

use std::collections::BTreeMap;

use modelcut_manifests::release::{FileRecord, Origin, SUMS};

pub use self::bom::bill_of_materials;
pub use self::provenance::provenance;

pub(crate) const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";

/// What `sha256sum --check` reads. A bundle's paths hold none of the characters that it would escape.
pub fn sums(files: &BTreeMap<String, FileRecord>) -> String {
    files.iter().filter(|(name, _)| *name != SUMS).map(|(name, file)| format!("{}  {name}\n", file.sha256)).collect()
}

/// A checkpoint's package URL, if it is on the Hub.
fn checkpoint_url(origin: &Origin) -> Option<String> {
    let Origin::Hub { id, commit } = origin else { return None };
    Some(format!("pkg:huggingface/{}@{commit}", escape(id)))
}

/// The registry, the name and the version of what `verify` calls `npm:NAME@VERSION` or `pypi:NAME==VERSION`.
fn package(target: &str) -> Option<(&str, &str, &str)> {
    let (registry, package) = target.split_once(':')?;
    let (name, version) = match registry {
        "npm" => package.rsplit_once('@')?,
        "pypi" => package.split_once("==")?,
        _ => return None,
    };
    Some((registry, name, version))
}

fn package_url(target: &str) -> Option<String> {
    let (registry, name, version) = package(target)?;
    let name = if registry == "pypi" { name.to_lowercase().replace('_', "-") } else { name.to_owned() };
    Some(format!("pkg:{registry}/{}@{}", escape(&name), escape(version)))
}

/// These are the only reserved characters that an id, a package's name or its version can hold.
fn escape(text: &str) -> String {
    text.replace('@', "%40").replace('+', "%2B").replace('!', "%21")
}
