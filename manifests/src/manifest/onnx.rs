//! The checking of the keys that only a model of ONNX graphs has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::checker::Checker;
use super::hub_model::{HubModel, is_segment};
use super::source::{ModelSource, in_repository};
use super::written::{self, Shape, Sizes};
use crate::Invalid;
use crate::export::{DimRange, OnnxOptions, SettingFile, TaskSettings, is_onnx};
use crate::reading::spanned::{Spanned, Word};

impl Checker<'_> {
    /// A model's `graphs`, within its repository or else its `folder`. The lock pins them with the model.
    pub(super) fn graphs(
        &mut self,
        written: &BTreeMap<String, Word>,
        repository: Option<HubModel>,
        folder: &Path,
    ) -> Option<ModelSource> {
        let graph = |(role, file): (&String, &Word)| {
            let path = match repository {
                _ if !is_segment(role) => {
                    self.refuse(file.span(), "this cannot name a role", "use letters, digits and _")
                }
                Some(_) => self.accept(file.span(), in_repository(file.get_ref())),
                None => self.graph(&Spanned::new(file.span(), folder.join(file.get_ref()))),
            };
            Some((role.to_lowercase(), path?))
        };
        let graphs = Vec::from_iter(written.iter().map(graph)).into_iter().collect::<Option<_>>()?;
        Some(ModelSource::Onnx { repository, graphs })
    }

    pub(super) fn graph(&mut self, path: &Spanned<PathBuf>) -> Option<PathBuf> {
        self.unpinned(path, ".onnx file", |path| path.is_file() && is_onnx(path))
    }

    pub(super) fn onnx_options(&mut self, model: &written::Model) -> OnnxOptions {
        let shape = |shape: &Shape| match shape {
            Shape::Text(text) => DimRange::shape(text),
            Shape::List(sizes) => sizes.iter().map(range).collect(),
        };
        let finite = |&value: &f64| {
            Some(value).filter(|value| value.is_finite()).ok_or_else(|| ("this is no number", "write one").into())
        };
        OnnxOptions {
            task: model.task.as_ref().and_then(|word| self.parse(word)).unwrap_or_default(),
            dims: self.table(&model.dims, range),
            shapes: self.table(&model.shapes, shape),
            values: self.table(&model.values, finite),
            settings: model.settings.as_ref().map(|settings| self.settings(settings)).unwrap_or_default(),
        }
    }

    fn table<W, T>(
        &mut self,
        written: &BTreeMap<String, Spanned<W>>,
        read: impl Fn(&W) -> Result<T, Invalid>,
    ) -> BTreeMap<String, T> {
        let entry = |(key, value): (&String, &Spanned<W>)| {
            Some((key.clone(), self.accept(value.span(), read(value.get_ref()))?))
        };
        written.iter().filter_map(entry).collect()
    }

    fn settings(&mut self, written: &Spanned<TaskSettings>) -> TaskSettings {
        let mut settings = written.get_ref().clone();
        for file in settings.files_mut() {
            let path = self.file(&Spanned::new(written.span(), file.path.clone()));
            if let Some(read) = path.and_then(|path| self.accept(written.span(), SettingFile::read(&path))) {
                *file = read;
            }
        }
        settings
    }
}

fn range(sizes: &Sizes) -> Result<DimRange, Invalid> {
    match sizes {
        Sizes::One(size) => size.to_string().parse(),
        Sizes::Range(text) => text.parse(),
    }
}

/// Settings as typed on a command line, with the table that a manifest would have for them.
///
/// Nothing there is in quotes or brackets, so a value is read in the first way that its key takes.
pub fn settings_of_arguments(pairs: &[(String, String)]) -> Result<(TaskSettings, Map<String, Value>), Invalid> {
    let mut table = Map::new();
    for (key, text) in pairs {
        let words = || text.trim_matches(['[', ']']).split(',').map(str::trim);
        let literal =
            |word: &str| word.parse::<f64>().map_or_else(|_| word.parse().unwrap_or(json!(word)), |it| json!(it));
        let earlier = table.get(key).and_then(Value::as_array).into_iter().flatten().cloned();
        let readings = [
            json!(text),
            text.parse().unwrap_or(literal(text)),
            words().map(literal).collect(),
            earlier.chain([json!(text)]).collect(),
        ];
        let read = |value: &Value| TaskSettings::deserialize(json!({ key: value }));
        // A list of files grows by one with each argument, whatever its name holds.
        let order = if Path::new(text).is_file() { &[0, 3][..] } else { &[0, 1, 2] };
        let Some(value) = order.iter().map(|&index| &readings[index]).find(|value| read(value).is_ok()) else {
            let cause = read(&readings[if words().count() > 1 { 2 } else { 0 }]).err();
            return Err(format!("the setting `{key}`: {}", cause.map(|it| it.to_string()).unwrap_or_default()).into());
        };
        table.insert(key.clone(), value.clone());
    }
    let mut settings = TaskSettings::deserialize(json!(table)).map_err(|error| error.to_string())?;
    settings.files_mut().try_for_each(|file| SettingFile::read(&file.path).map(|read| *file = read))?;
    Ok((settings, table))
}
