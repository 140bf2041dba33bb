//! Which files of a checkpoint an export needs, wherever the checkpoint is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, fs};

use modelcut_formats::settings::{self, CONFIG};
use modelcut_formats::word_list;
use modelcut_io::disk::Scratch;
use modelcut_io::progress::{Progress, Unit};
use modelcut_io::{AtPath, Error, disk, one_line, side_by_side};
use modelcut_manifests::export::SourceFiles;
use modelcut_manifests::manifest::ModelSource;
use modelcut_manifests::release::{BaseRecord, FileRecord, Origin, SourceRecord, TOKENIZER, TOKENIZER_CONFIG};
use serde::Deserialize;

use super::download::Checksum;

pub(super) const CARD: &str = "README.md";
pub(super) const MODULES: &str = "modules.json";
pub(super) const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
pub(super) const ADAPTER: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

const OPTIONAL: &[&str] = &[
    settings::GENERATION,
    SENTENCE_CONFIG,
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_xlm-roberta_config.json",
    "config_sentence_transformers.json",
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    settings::PREPROCESSOR,
    settings::PROCESSOR,
];

/// A checkpoint or ONNX graphs, whose files are on this machine.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub dir: PathBuf,
    pub origin: Origin,
    /// Set when a branch was resolved from the cache, and so may have moved since; says why.
    pub caveat: Option<String>,
    /// The files that an export may read, with the checksums that their source states.
    pub(super) files: BTreeMap<String, Option<Checksum>>,
    /// Which of them is the ONNX graph in each role.
    pub graphs: BTreeMap<String, String>,
    /// Where those are that do not lie in `dir` under their names. Where a user keeps a graph is no part of a release.
    pub(super) elsewhere: BTreeMap<String, PathBuf>,
    /// Only an adapter has one. Its files are then among these.
    pub base: Option<Arc<Base>>,
}

pub struct Base {
    /// As it was asked for.
    pub source: ModelSource,
    /// Each with those of its files that count.
    pub checkpoint: Checkpoint,
    pub(super) adapter: Checkpoint,
    pub(super) _links: Scratch,
}

impl fmt::Debug for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checkpoint.fmt(f)
    }
}

impl Checkpoint {
    pub(super) fn new(dir: PathBuf, origin: Origin, files: BTreeMap<String, Option<Checksum>>) -> Self {
        Self { dir, origin, caveat: None, files, graphs: BTreeMap::new(), elsewhere: BTreeMap::new(), base: None }
    }

    pub fn source_files(&self) -> SourceFiles {
        match self.graphs.is_empty() {
            true => SourceFiles::from(&self.dir),
            false => SourceFiles::of_graphs(self.graphs.iter().map(|(role, name)| (role, self.path(name)))),
        }
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.elsewhere.get(file).cloned().unwrap_or_else(|| self.dir.join(file))
    }

    /// Refuses a path at which writing would destroy one of the checkpoint's own files.
    pub fn refuse_as_output(&self, path: &Path) -> Result<(), Error> {
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        if self.files.keys().any(|file| self.path(file).canonicalize().is_ok_and(|file| file == target)) {
            return Err(Error::new(path.display(), "is a file of the checkpoint", "write to another path"));
        }
        Ok(())
    }

    /// When each file was last written.
    pub fn modified(&self) -> Result<Vec<SystemTime>, Error> {
        let paths = self.files.keys().map(|file| self.path(file));
        paths.map(|path| fs::metadata(&path).and_then(|file| file.modified()).at(&path)).collect()
    }

    /// Hashes every file, and refuses one that has changed since it was downloaded.
    pub fn record(&self, progress: &dyn Progress) -> Result<SourceRecord, Error> {
        let size = |file: &str| fs::metadata(self.path(file)).map(|file| file.len()).at(self.path(file));
        let total = self.files.keys().map(|file| size(file)).sum::<Result<u64, Error>>()?;
        let task = progress.start("Hashing the checkpoint", Some(total), Unit::Bytes);
        let hash = |(file, stated): (&String, &Option<Checksum>)| {
            let path = self.path(file);
            let sha256 = disk::sha256(&path, task.as_ref())?;
            let intact = match stated {
                Some(Checksum::Sha256(stated)) => sha256 == *stated,
                Some(stated) => stated.recompute(&path)? == *stated,
                None => true,
            };
            if !intact {
                let hint = format!("delete {} and run again", path.canonicalize().at(&path)?.display());
                return Err(Error::new(path.display(), "has changed since it was downloaded", hint));
            }
            Ok((file.clone(), FileRecord { sha256, bytes: size(file)? }))
        };
        let files = BTreeMap::from_iter(side_by_side(&self.files, hash)?);
        let base = self.base.as_ref().map(|base| &base.checkpoint);
        let base = base.map(|it| BaseRecord { origin: it.origin.clone(), files: it.files.keys().cloned().collect() });
        Ok(SourceRecord { origin: self.origin.clone(), files, base })
    }
}

/// Asks `obtain` to put each file that an export may need in `dir`, or to say that the checkpoint has none such.
pub(super) fn select(
    name: &str,
    dir: &Path,
    obtain: impl Fn(&str) -> Result<bool, Error>,
) -> Result<BTreeSet<String>, Error> {
    let mut files = BTreeSet::new();
    let mut take = |file: &str| {
        if !disk::stays_inside(file) {
            let cause = format!("names the file {file:?}, which is not a plain path inside the checkpoint");
            return Err(Error::new(name, cause, "do not trust this checkpoint"));
        }
        let exists = obtain(file)?;
        files.extend(exists.then(|| file.to_owned()));
        Ok(exists)
    };
    let is_adapter = take(ADAPTER)?;
    if !take(CONFIG)? && !is_adapter {
        return Err(without_config(name, dir));
    }
    // A model that reads no text has neither.
    if !take(TOKENIZER)? && take(word_list::VOCABULARY)? {
        take(word_list::ADDED_TOKENS)?;
    }
    for file in OPTIONAL {
        take(file)?;
    }
    if take(MODULES)? {
        for Module { path } in settings::json::<Vec<Module>>(dir, MODULES)? {
            if !matches!(path.as_str(), "" | ".") {
                take(&format!("{path}/{CONFIG}"))?;
                take(&format!("{path}/{WEIGHTS}"))?;
            }
        }
    }
    if is_adapter {
        // Merging and saving into the adapter's folder leaves both, and the adapter must not count twice.
        if take(WEIGHTS)? || take(SHARD_INDEX)? {
            let hint = format!("if it has been merged, remove {ADAPTER}; if not, move it to a folder of its own");
            return Err(Error::new(name, "holds both an adapter and a whole model", hint));
        } else if !take(ADAPTER_WEIGHTS)? {
            let hint = "pickled files can run code, so they are not read: save it again with PEFT's `save_pretrained`";
            return Err(Error::new(name, format!("is an adapter, and has no {ADAPTER_WEIGHTS}"), hint));
        }
    } else if !take(WEIGHTS)? {
        if !take(SHARD_INDEX)? {
            let hint = "pickled files can run code, so they are not read: convert the weights to safetensors, as \
                        `save_pretrained` does. On the Hub a pull request may have done so: name it, as in `@refs/pr/15`";
            return Err(Error::new(name, format!("has no {WEIGHTS} and no {SHARD_INDEX}"), hint));
        }
        for shard in settings::json::<ShardIndex>(dir, SHARD_INDEX)?.weight_map.into_values().collect::<BTreeSet<_>>() {
            if !take(&shard)? {
                let hint = format!("{SHARD_INDEX} names it, so the checkpoint is incomplete");
                return Err(Error::new(name, format!("has no {shard}"), hint));
            }
        }
    }
    Ok(files)
}

#[derive(Deserialize)]
struct Module {
    #[serde(default)]
    path: String,
}

#[derive(Default, Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

/// Says what it is that people name in place of a model.
fn without_config(name: &str, dir: &Path) -> Error {
    let folders = fs::read_dir(dir).into_iter().flatten().flatten();
    let models = folders.filter(|folder| folder.path().join(CONFIG).is_file());
    let models = BTreeSet::from_iter(models.map(|folder| one_line(&folder.file_name().to_string_lossy())));
    let hint = match models.is_empty() {
        true => "name a model in the layout that `transformers` saves".to_owned(),
        false => format!("name the folder in it that holds the model: {}", Vec::from_iter(models).join(", ")),
    };
    Error::new(name, format!("has no {CONFIG}"), hint)
}
