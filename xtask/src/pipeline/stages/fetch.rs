//! Gets and hashes a release's inputs: its checkpoints, and the packages that ship.

use anyhow::Result;
use modelcut_audit::{Package, PackageSpec, Sources};
use modelcut_exporter::onnx_data_files;
use modelcut_fetch::{Checkpoint, Fetcher, Freshness};
use modelcut_manifests::lock::{Lock, Pin};
use modelcut_manifests::manifest::{Complaints, Manifest, Model, ModelSource, Ship};

use super::lock;
use crate::pipeline::input::Input;
use crate::pipeline::preflight::{self, Shipped};
use crate::terminal::Terminal;

pub struct Inputs {
    /// For each model of the manifest; `None` if it is prebuilt, or a lock spared its download.
    pub models: Vec<Option<Input>>,
    /// For each package that ships.
    pub packages: Vec<Package>,
    /// All the inputs, as they were found.
    pub lock: Lock,
}

impl Inputs {
    /// All that is left to get, once the [`models`] are here.
    pub fn fetch(
        manifest: &Manifest,
        ships: &[Shipped],
        held: Option<&Lock>,
        models: Vec<Option<Input>>,
        fetcher: &Fetcher,
    ) -> Result<Self> {
        let ships = manifest.audit.ships.iter().zip(ships);
        let packages =
            ships.map(|(ship, shipped)| scan(manifest, ship, shipped, fetcher)).collect::<Result<Vec<_>>>()?;
        Ok(Self { lock: lock::of(manifest, &models, &packages, held)?, models, packages })
    }
}

/// A Hub model stays at the commit that `held` pins, and is then fetched only if its index `is_needed`.
pub fn models(
    manifest: &Manifest,
    held: Option<&Lock>,
    is_needed: impl Fn(usize) -> bool,
    terminal: &Terminal,
) -> Result<Vec<Option<Input>>> {
    let mut checkpoints = Vec::new();
    for (index, model) in manifest.models.iter().enumerate() {
        let pinned = lock::pinned_source(held, model);
        let wanted = model.checkpoint().filter(|_| pinned.is_none() || is_needed(index));
        checkpoints.push(wanted.map(|source| checkpoint(source, pinned, base_of(held, model), terminal)).transpose()?);
    }
    let checks = manifest.models.iter().zip(checkpoints).map(|(model, checkpoint)| {
        let Some(checkpoint) = checkpoint else { return Ok(None) };
        Ok(Some((preflight::interfaces(manifest, model, &checkpoint.source_files())?, checkpoint)))
    });
    let hash = |(interfaces, checkpoint)| Input::hash(checkpoint, interfaces, terminal);
    Complaints::gather(checks)?.into_iter().map(|checked| checked.map(hash).transpose()).collect()
}

fn checkpoint(
    source: &ModelSource,
    pinned: Option<ModelSource>,
    base: Base,
    terminal: &Terminal,
) -> Result<Checkpoint> {
    terminal.note(format!("Fetching {source}"));
    if let Some(hub) = pinned.as_ref().filter(|pinned| *pinned != source).and_then(ModelSource::hub) {
        terminal.note(format!("note: the lock holds it at {:.12}; `modelcut update` moves it", hub.revision()));
    }
    self::source(pinned.as_ref().unwrap_or(source), base, Freshness::Current, terminal)
}

/// For an adapter: the base that the user names, and the lock's pin of its base.
type Base<'a> = (Option<&'a ModelSource>, Option<&'a Pin>);

pub fn base_of<'a>(held: Option<&'a Lock>, model: &'a Model) -> Base<'a> {
    (model.base.as_ref(), held.and_then(|lock| lock.inputs.get(&lock::names_of(model)[1])))
}

/// All the files of a source, with the data that its graphs name, or with its base.
pub fn source(
    source: &ModelSource,
    (named, pin): Base,
    freshness: Freshness,
    terminal: &Terminal,
) -> Result<Checkpoint> {
    let fetch = |source: &ModelSource| -> Result<_> {
        let checkpoint = Checkpoint::fetch(source, freshness, terminal)?.with_data(onnx_data_files, terminal)?;
        checkpoint.caveat.iter().for_each(|caveat| terminal.note(format!("note: {caveat}")));
        Ok(checkpoint)
    };
    let checkpoint = fetch(source)?;
    let Some(base) = checkpoint.base_source(named)? else { return Ok(checkpoint) };
    terminal.note(format!("Fetching its base, {base}"));
    let found = fetch(lock::held_at(pin, &base).as_ref().unwrap_or(&base))?;
    Ok(checkpoint.on_base(base, found)?)
}

/// As [`source`], but `None` where that would need the network.
pub fn at_hand(source: &ModelSource, (named, pin): Base) -> Result<Option<Checkpoint>> {
    let Some(checkpoint) = Checkpoint::at_hand(source, onnx_data_files)? else { return Ok(None) };
    let Some(base) = checkpoint.base_source(named)? else { return Ok(Some(checkpoint)) };
    let found = Checkpoint::at_hand(lock::held_at(pin, &base).as_ref().unwrap_or(&base), onnx_data_files)?;
    Ok(found.map(|found| checkpoint.on_base(base, found)).transpose()?)
}

fn scan(manifest: &Manifest, ship: &Ship, Shipped { target, app }: &Shipped, fetcher: &Fetcher) -> Result<Package> {
    let of_app = app.as_ref().map(|app| app.sha256(fetcher)).transpose()?.flatten();
    let package = Package::scan(target, ship.sha256.or(of_app), &manifest.audit.ledger, &Sources::new(fetcher))?;
    // Where a file lay on this machine is no part of a release.
    Ok(match target {
        PackageSpec::Path(path) => package.renamed(path.file_name().unwrap_or(".".as_ref()).to_string_lossy()),
        _ => package,
    })
}
