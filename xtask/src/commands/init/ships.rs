//! Decides which packages a new manifest is for.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use modelcut_audit::{App, AppPackage, PackageSpec};
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::manifest::StarterShip;

use crate::terminal::Terminal;

/// For each system of a React Native app, the folder of its native project and the ABI of its phones.
const PHONES: [(&str, &str); 2] = [("android", "android-arm64-v8a"), ("ios", "ios-arm64")];

/// Whether a package is LiteRT-LM's by its name, and so can load no other runtime's files.
pub fn names_litert(named: &[String]) -> Result<bool> {
    let (ledger, litert) = (Ledger::load(&[])?, RuntimeKind::LitertLm.component());
    let packages =
        named.iter().map(Path::new).filter(|path| !path.is_dir()).filter_map(|path| path.file_name()?.to_str());
    Ok(packages.filter_map(|name| ledger.runtime_named(name)).any(|runtime| runtime == litert))
}

/// The packages that the user `named`, or else those that the nearest apps run such files with.
pub fn choose(named: &[String], runtime: RuntimeKind, terminal: &Terminal) -> Result<Vec<StarterShip>> {
    let ledger = Ledger::load(&[])?;
    let component = ledger.components().get(runtime.component());
    let libraries = component.map(|component| component.app_libraries.as_slice()).unwrap_or_default();
    let of_apps = |folder: &str| -> Result<Vec<StarterShip>> {
        let mut apps = App::find(Path::new(folder), libraries, &ledger)?;
        // A workspace's libraries may ask for it too, but only its apps ship.
        let is_for_phones = |app: &App| !phones(Path::new(&app.folder)).is_empty();
        if apps.iter().any(is_for_phones) {
            apps.retain(is_for_phones);
        }
        Ok(apps.iter().filter_map(|app| of_app(app, &ledger, terminal)).collect())
    };
    let is_unpacked_library = |folder: &Path| App::name_in(folder).is_some_and(|name| libraries.contains(&name));
    let mut ships = if named.is_empty() { of_apps(".")? } else { Vec::new() };
    for text in named {
        let (name, version) = text.trim_start_matches("npm:").rsplit_once('@').unwrap_or_default();
        let is_npm = !name.is_empty() && !name.contains(':') && !Path::new(text).exists();
        let is_exact = version.starts_with(|c: char| c.is_ascii_digit()) && !version.contains([' ', '*']);
        ensure!(!is_npm || is_exact, "{text}: does not name one version\nhint: write it as npm:{name}@1.2.3");
        let package = if is_npm { format!("npm:{name}@{version}") } else { text.clone() };
        match package.parse().map_err(|cause: String| anyhow!("--ships: {cause}"))? {
            PackageSpec::Path(path) if modelcut_audit::is_project(&path) && !is_unpacked_library(&path) => {
                let found = of_apps(text)?;
                ensure!(
                    !found.is_empty(),
                    "{text}: uses none of {}\nhint: name its runtime's package instead",
                    libraries.join(", ")
                );
                ships.extend(found);
            }
            PackageSpec::Path(path) if !path.exists() => {
                bail!("{text}: there is no such file or folder\nhint: for a package, write npm:NAME@VERSION");
            }
            target => {
                let is_library = libraries.iter().any(|library| library == name);
                let abis = if is_library { PHONES.map(|(_, abi)| abi).into() } else { Vec::new() };
                ships.push(StarterShip { package, project: None, abis, remark: target.to_string() });
            }
        }
    }
    Ok(ships)
}

/// The ABIs of the phones that the project in `folder` is built for. Expo makes the native projects as it needs them.
fn phones(folder: &Path) -> Vec<&'static str> {
    let is_expo = ["app.json", "app.config.js", "app.config.ts"].iter().any(|name| folder.join(name).exists());
    PHONES.iter().filter(|(native, _)| is_expo || folder.join(native).is_dir()).map(|(_, abi)| *abi).collect()
}

/// It follows the app, so that the version is written only there. If the app settles none yet, the oldest that it allows is taken.
fn of_app(app: &App, ledger: &Ledger, terminal: &Terminal) -> Option<StarterShip> {
    let App { folder, package: name, range } = app;
    let folder = Path::new(if folder.is_empty() { "." } else { folder });
    let abis =
        Some(phones(folder)).filter(|abis| !abis.is_empty()).unwrap_or_else(|| PHONES.map(|(_, abi)| abi).into());
    let (package, project) = (format!("npm:{name}"), (!app.folder.is_empty()).then(|| app.folder.clone()));
    let remark = match AppPackage::of(folder, name, ledger) {
        Ok(Some(found)) => format!("npm:{name}@{}, by {}", found.version, found.file.display()),
        Ok(None) => {
            let range = range.as_deref().unwrap_or_default();
            terminal.note(format!(
                "warning: {name} is neither locked nor installed in {}, which asks for {range}",
                folder.display()
            ));
            let package = format!("npm:{name}@{}", app.oldest()?);
            let remark = format!("{package}, the oldest that the app allows");
            return Some(StarterShip { package, project: None, abis, remark });
        }
        Err(error) => {
            terminal.note(format!("warning: {error}"));
            format!("{package}, at the version that the app ships")
        }
    };
    Some(StarterShip { package, project, abis, remark })
}
