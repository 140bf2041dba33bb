//! Pins the inputs that were found, and holds a release to the lock beside its manifest.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use modelcut_audit::{Package, PackageSpec};
use modelcut_io::disk::Scratch;
use modelcut_io::os_metadata::is_os_metadata;
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::lock::{FILE_NAME, ITSELF, Lock, Move, Pin};
use modelcut_manifests::manifest::{Manifest, Model, ModelSource, Ship, Variant, is_hub_id};
use modelcut_manifests::release::Origin;
use modelcut_manifests::runtime::Wheels;
use walkdir::{DirEntry, WalkDir};

use crate::pipeline::input::Input;
use crate::pipeline::{Decision, Outcome, Plan, Run};
use crate::terminal::Terminal;

// The names of inputs, or how they begin.
const MANIFEST: &str = "manifest";
const LEDGER: &str = "ledger";
const RUNTIME: &str = "runtime";
const LITERT: &str = "runtime litert-lm";
const MODEL: &str = "model ";
const PACKAGE: &str = "package ";

/// A folder with more files, such as a source tree, is pinned by its digest alone.
const MAX_LISTED_FILES: usize = 64;

/// The gate on drift, from the lock beside the manifest to that of the inputs that were `found`.
pub fn settle(run: &mut Run, found: Lock) -> Result<()> {
    let moved = run.plan.lock.as_ref().map(|lock| lock.moves_to(&found)).unwrap_or_default();
    let objections = objections(run.plan, &moved);
    run.outcome.moved = moved;
    run.outcome.admit(objections)?;
    run.outcome.lock = found;
    Ok(())
}

/// Once it holds every tuning.
pub fn add_to_bundle(run: &mut Run) -> Result<()> {
    run.draft.write(FILE_NAME, run.outcome.lock.to_string())?;
    Ok(())
}

/// Editing one's own files is the daily work, which only `--locked` refuses. A server that swaps bytes never is.
pub fn objections(plan: &Plan, moved: &[Move]) -> Vec<String> {
    let refused = moved.iter().filter(|moved| plan.options.locked || moved.replaced);
    let mut objections: Vec<String> = refused.map(Move::to_string).collect();
    if !objections.is_empty() {
        let path = plan.manifest.lock_path.display();
        objections.push(format!("these inputs are not those of {path}; if that is meant, run `modelcut update`"));
    }
    objections
}

/// What has moved, leaving out the models and the packages, which would have to be fetched.
pub fn moved_at_hand(manifest: &Manifest, lock: &Lock) -> Result<Vec<Move>> {
    let mut moved = lock.moves_to(&of(manifest, &[], &[], None)?);
    moved.retain(|moved| !moved.input.starts_with(MODEL) && !is_package(moved) && !moved.is_tuning());
    Ok(moved)
}

/// Hashes the manifest's files again, so that the lock never vouches for other bytes than those that were used.
pub fn confirm(run: &Run) -> Result<()> {
    if let Some(moved) = moved_at_hand(&run.plan.manifest, &run.outcome.lock)?.first() {
        bail!("{}: was written to during the release\nhint: run again once it is at rest", moved.input);
    }
    Ok(())
}

pub fn is_package(moved: &Move) -> bool {
    moved.input.starts_with(PACKAGE)
}

/// The others only judge a release.
pub fn may_change_files(moved: &Move) -> bool {
    let only_judges = |table: &String| {
        ["audit", "backend_libraries", "defaults", "litert_lm", "runtime", "smoke"].contains(&&**table)
    };
    match moved.input.as_str() {
        MANIFEST => !moved.parts.iter().all(only_judges),
        input => ![LEDGER, RUNTIME, LITERT].contains(&input),
    }
}

/// Brings the file beside the manifest up to date with a release that passed.
pub fn save(plan: &Plan, outcome: &mut Outcome, terminal: &Terminal) {
    let settled = &outcome.lock;
    if !matches!(outcome.decision, Decision::Tagged | Decision::Kept) || plan.lock.as_ref() == Some(settled) {
        return;
    }
    match write(&plan.manifest, settled) {
        Ok(()) => {
            terminal.note(format!("Wrote {}", plan.manifest.lock_path.display()));
            outcome.moved.iter().for_each(|moved| terminal.note(format!("  {moved}")));
        }
        // The tag stands, and holds the lock too.
        Err(error) => outcome.warnings.push(format!("the lock could not be saved: {error}")),
    }
}

pub fn write(manifest: &Manifest, lock: &Lock) -> Result<()> {
    let path = std::path::absolute(&manifest.lock_path).at(&manifest.lock_path)?;
    Ok(disk::replace(&path, lock.to_string().as_bytes(), disk::create_parent(&path)?)?)
}

/// The name of a model among the lock's inputs, and that of its base if it is an adapter.
pub fn names_of(model: &Model) -> [String; 2] {
    ["", " base"].map(|part| format!("{MODEL}{}{part}", model.name))
}

/// The model's source at the commit that `lock` pins, unless the manifest has come to ask for something else.
pub fn pinned_source(lock: Option<&Lock>, model: &Model) -> Option<ModelSource> {
    held_at(lock?.inputs.get(&names_of(model)[0]), model.checkpoint()?)
}

/// The same for any source and its pin.
pub fn held_at(pin: Option<&Pin>, source: &ModelSource) -> Option<ModelSource> {
    let pin = pin?;
    let (hub, commit) = (source.hub()?, pin.revision.as_deref().filter(|commit| is_hub_id(commit))?);
    let holds =
        pin.source == Some(source.to_string()) && (!hub.is_pinned() || hub.revision().eq_ignore_ascii_case(commit));
    hub.at(commit).ok().filter(|_| holds).map(|hub| source.at(hub))
}

/// The lock of all that a manifest's release reads. A model that was not fetched keeps its pin from `held`,
/// and so does each tuning that still holds.
pub fn of(manifest: &Manifest, models: &[Option<Input>], packages: &[Package], held: Option<&Lock>) -> Result<Lock> {
    let mut lock = Lock::default();
    lock.add(MANIFEST.to_owned(), Pin::of_parts(manifest.table_digests()?));
    lock.add(LEDGER.to_owned(), Pin::of(manifest.audit.ledger.digest()));
    lock.add(RUNTIME.to_owned(), runtime_pin(&manifest.runtime.commit, &manifest.runtime.sdk));
    manifest.litert().into_iter().for_each(|pin| lock.add(LITERT.to_owned(), runtime_pin(&pin.version, &pin.sdk)));
    for (model, input) in manifest.models.iter().zip(models) {
        for (index, name) in names_of(model).into_iter().enumerate() {
            let pin = match input {
                Some(input) => model_pins(model, input).nth(index),
                None => held.filter(|_| model.checkpoint().is_some()).and_then(|held| held.inputs.get(&name).cloned()),
            };
            pin.into_iter().for_each(|pin| lock.add(name.clone(), pin));
        }
    }
    for (ship, package) in manifest.audit.ships.iter().zip(packages) {
        lock.add(format!("{PACKAGE}{}", package.target.name), package_pin(ship, package));
    }
    for path in &manifest.inputs {
        let (kind, pin) = match path.is_dir() {
            true => ("folder", folder_pin(path, manifest)?),
            false => ("file", Pin::of(disk::sha256(path, &Silent)?)),
        };
        lock.add(format!("{kind} {}", public_name(path, manifest).display()), pin);
    }
    held.map_or(Ok(()), |held| keep_tunings(&mut lock, manifest, held)).map(|()| lock)
}

/// Those of `held` that answer what the manifest still asks.
pub fn keep_tunings(lock: &mut Lock, manifest: &Manifest, held: &Lock) -> Result<()> {
    for (model, variant) in manifest.models.iter().flat_map(|model| model.variants.iter().map(move |it| (model, it))) {
        let label = model.label(variant);
        if let Some(tuned) = held.tuned.get(&label)
            && tuned.request == request(lock, model, variant)?
        {
            lock.tuned.insert(label, tuned.clone());
        }
    }
    Ok(())
}

/// Of all that a variant's tuning answers. A choice is kept for as long as this stays the same.
pub fn request(lock: &Lock, model: &Model, variant: &Variant) -> Result<Digest> {
    let files = names_of(model).map(|name| lock.inputs.get(&name).map(|pin| pin.sha256));
    let ExportOptions {
        calibration, calibration_text, calibration_media, layers, max_tokens, encoder, pooling, ..
    } = &variant.options;
    let settings = (calibration, calibration_text, calibration_media, layers, max_tokens, encoder, pooling);
    Ok(Digest::of(serde_json::to_vec(&(files, variant.goal, settings))?))
}

fn runtime_pin(revision: &str, wheels: &Wheels) -> Pin {
    let wheels = wheels.iter().map(|(platform, wheel)| (platform.to_string(), wheel.sha256));
    Pin { revision: Some(revision.to_owned()), ..Pin::of_parts(wheels) }
}

/// Of the model, and then of any base.
fn model_pins<'a>(model: &Model, input: &'a Input) -> impl Iterator<Item = Pin> + use<'a> {
    let base = input.checkpoint.base.as_ref().map(|base| (base.source.to_string(), &base.checkpoint));
    let sources = [(model.source.to_string(), &input.checkpoint)].into_iter().chain(base);
    input.source.parts().zip(sources).map(|((origin, files), (source, checkpoint))| {
        let files = files.into_iter().map(|(name, file)| (name.clone(), file.sha256));
        match origin {
            Origin::Hub { commit, .. } => {
                Pin { source: Some(source), revision: Some(commit.clone()), ..Pin::of_parts(files) }
            }
            // No commit pins a folder's card, and the bundle states the licence that it declares.
            _ => {
                let license = checkpoint.license().ok().flatten();
                Pin::of_parts(files.chain(license.map(|license| ("license".to_owned(), Digest::of(license)))))
            }
        }
    })
}

/// With the libraries that the package would download when it is installed.
fn package_pin(ship: &Ship, package: &Package) -> Pin {
    let target = &package.target;
    let followed = target.followed.iter().map(|part| (part.name.clone(), part.sha256));
    let is_served = ship.sha256.is_none() && !matches!(ship.package.parse(), Ok(PackageSpec::Path(_)));
    let pin = Pin::of_parts(followed.chain([(ITSELF.to_owned(), target.sha256)]));
    Pin { source: is_served.then(|| target.name.clone()), ..pin }
}

fn folder_pin(folder: &Path, manifest: &Manifest) -> Result<Pin> {
    let own_lock = fs::canonicalize(&manifest.lock_path).ok();
    let is_own_lock =
        |path: &Path| path.extension() == Some("lock".as_ref()) && fs::canonicalize(path).ok() == own_lock;
    let is_input = |entry: &DirEntry| entry.file_name() != ".git" && !Scratch::is_one(entry.path());
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).into_iter().filter_entry(is_input) {
        let path = entry.map_err(Into::into).at(folder)?.into_path();
        let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
        if is_os_metadata(&name) || is_own_lock(&path) {
            continue;
        } else if path.is_file() {
            files.push((name, disk::sha256(&path, &Silent)?));
        } else if let Some(target) = fs::read_link(&path).ok().filter(|_| path != folder) {
            files.push((name, Digest::of(target.as_os_str().as_encoded_bytes())));
        }
    }
    // Calibration follows links to folders, which the walk does not.
    let media = manifest.variants().flat_map(|variant| &variant.options.calibration_media);
    let within = media.filter_map(|file| Some((file.path.strip_prefix(folder).ok()?, file.sha256)));
    files.extend(within.map(|(path, sha256)| (path.to_string_lossy().into_owned(), sha256)));
    let pin = Pin::of_parts(files);
    Ok(if pin.parts.len() > MAX_LISTED_FILES { Pin::of(pin.sha256) } else { pin })
}

/// As the manifest writes it, wherever that lies. Of an absolute path, which may be private, only the last part.
fn public_name(path: &Path, manifest: &Manifest) -> PathBuf {
    match path.strip_prefix(&manifest.folder).ok().filter(|written| written.is_relative()) {
        Some(written) => written.components().filter(|part| part.as_os_str() != ".").collect(),
        None => path.file_name().unwrap_or_default().into(),
    }
}
