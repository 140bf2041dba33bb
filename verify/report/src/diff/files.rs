//! What changes from one `.litertlm` or `.tflite` file to another.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use modelcut_formats::litert::container::{data_type, model_type};
use modelcut_formats::litert::read::{Graph, Summary, Tensor};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use schemars::JsonSchema;
use serde::Serialize;

use super::Change;

#[derive(Serialize, JsonSchema)]
pub struct FileDiff {
    pub version: u32,
    pub files: Change<ModelFile>,
    pub differences: Vec<Difference>,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelFile {
    pub name: String,
    pub bytes: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Difference {
    pub topic: Topic,
    pub name: String,
    /// Null on the side that lacks it.
    #[serde(flatten)]
    pub value: Change<Option<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Defects,
    Header,
    /// The size and the digest of each, and its settings.
    Sections,
    Tokenizer,
    Metadata,
    Template,
    Decoder,
    Signatures,
    /// The number of calls to each.
    Operators,
    /// The bytes of each precision.
    Weights,
}

/// All that is compared of a file.
#[derive(Default)]
struct Facts(BTreeMap<(Topic, String), String>);

impl FileDiff {
    pub fn between(paths: &Change<&Path>) -> Result<Self, Error> {
        let files = paths.try_map(|path| Summary::read(path))?;
        let facts = Change { old: (paths.old, &files.old), new: (paths.new, &files.new) };
        let differences = differences(&facts.try_map(|(path, file)| Facts::of(path, file, true))?);
        let files = facts.map(|(path, file)| ModelFile { name: path.display().to_string(), bytes: file.file_bytes });
        Ok(Self { version: 1, files, differences })
    }
}

/// Without reading the weights, for files that are known to differ.
pub(super) fn of_tables(sides: &Change<(&Path, &Summary)>) -> Result<Vec<Difference>, Error> {
    Ok(differences(&sides.try_map(|(path, file)| Facts::of(path, file, false))?))
}

fn differences(facts: &Change<Facts>) -> Vec<Difference> {
    let keys = BTreeSet::from_iter(facts.old.0.keys().chain(facts.new.0.keys()));
    let difference = |key: &(Topic, String)| Difference {
        topic: key.0,
        name: key.1.clone(),
        value: facts.map(|side| side.0.get(key).cloned()),
    };
    keys.into_iter().map(difference).filter(|it| !it.value.is_same()).collect()
}

impl Facts {
    fn add(&mut self, topic: Topic, name: impl ToString, value: impl ToString) {
        self.0.insert((topic, name.to_string()), value.to_string());
    }

    fn of(path: &Path, file: &Summary, hashes_models: bool) -> Result<Self, Error> {
        let (mut facts, mut bytes) = (Self::default(), File::open(path).at(path)?);
        if let Some(version) = file.version_text() {
            facts.add(Topic::Header, "version", version);
            file.defects().iter().for_each(|defect| facts.add(Topic::Defects, &defect.what, defect.effect));
        }
        file.properties.iter().for_each(|(key, value)| facts.add(Topic::Header, key, value));
        // Sections could overlap, so no more is hashed than the file holds.
        let (mut left, mut seen) = (file.file_bytes, BTreeMap::<_, usize>::new());
        for section in &file.sections {
            let mut name = section.graph.as_ref().map_or_else(|| section.name(), |_| section.model_type());
            let count = *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            name.extend((count > 1).then(|| format!(" {count}")));
            if hashes_models || section.graph.is_none() {
                let overlap = || Error::new(path.display(), "its sections overlap", "export the file again");
                left = left.checked_sub(section.bytes).ok_or_else(overlap)?;
                bytes.seek(SeekFrom::Start(section.offset)).at(path)?;
                let digest = Digest::of_reader(bytes.by_ref().take(section.bytes)).at(path)?;
                let is_tokenizer = [data_type::TOKENIZER, data_type::SENTENCEPIECE].contains(&section.data_type);
                let (topic, name) = (
                    if is_tokenizer { Topic::Tokenizer } else { Topic::Sections },
                    if file.version.is_some() { &name } else { "model" },
                );
                facts.add(topic, name, format!("{} bytes, sha256 {digest:.12}", section.bytes));
            }
            section.items.iter().for_each(|(key, value)| facts.add(Topic::Sections, format!("{name}: {key}"), value));
            // The decoder's go by their own names, so that it can be compared with a bare model.
            let is_main = name == model_type::DECODER;
            section
                .graph
                .iter()
                .for_each(|graph| facts.graph(&if is_main { String::new() } else { format!("{name}: ") }, graph));
        }
        file.metadata().iter().for_each(|(key, value)| facts.add(Topic::Metadata, key, value));
        file.settings.iter().flat_map(|it| &it.template).for_each(|it| facts.add(Topic::Template, "chat template", it));
        if let Some(decoder) = file.decoder() {
            let sizes = [
                ("vocabulary", decoder.vocabulary()),
                ("context", decoder.context()),
                ("cache bytes", Some(decoder.cache_bytes())),
            ];
            sizes.iter().for_each(|(name, size)| size.iter().for_each(|size| facts.add(Topic::Decoder, name, size)));
            facts.add(Topic::Decoder, "prefill lengths", format!("{:?}", decoder.prefill_lengths()));
        }
        file.bytes_by_form().iter().for_each(|(form, bytes)| facts.add(Topic::Weights, form, format!("{bytes} bytes")));
        Ok(facts)
    }

    fn graph(&mut self, of: &str, graph: &Graph) {
        for signature in &graph.signatures {
            for (side, tensors) in [("in", &signature.inputs), ("out", &signature.outputs)] {
                for (name, dtype) in Tensor::grouped(tensors) {
                    self.add(Topic::Signatures, format!("{of}{} {side} {name}", signature.name), dtype);
                }
            }
        }
        graph
            .operators
            .iter()
            .for_each(|(operator, calls)| self.add(Topic::Operators, format!("{of}{operator}"), calls));
    }
}
