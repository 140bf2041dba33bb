//! The models that a target holds itself, and which of them its libraries must answer for.

use std::io;

use modelcut_formats::archive::Input;

use super::{Loader, Model};
use crate::Package;

/// What the paths of an app's files have in them.
const APPS: [&str; 4] = [".apk!", ".aab!", ".ipa!", ".app/"];
/// How many of the models that nothing loads a report names.
const MAX_NAMED: usize = 20;

/// What the paths in its app start with, if it is in one.
fn app_of(path: &str) -> Option<&str> {
    let lower = path.to_ascii_lowercase();
    path.get(..APPS.iter().filter_map(|part| lower.find(part)?.checked_add(part.len())).min()?)
}

impl Model {
    /// `None` for a tokenizer outside an app: checkpoints and Python packages have many that no phone reads.
    pub(crate) fn carried(path: &str, file: &mut dyn Input) -> io::Result<Option<Self>> {
        Self::parse_or_flawed(path, file, |loader| loader != Loader::Tokenizer || app_of(path).is_some())
    }

    /// Gives the first part of each split model the needs of the others.
    pub(crate) fn join_parts(models: &mut [Model]) {
        for index in 0..models.len() {
            if models[index].is_first_part() {
                let (mut first, name) = (models[index].clone(), models[index].name.clone());
                first.join(&name, |part| Ok(models.iter().find(|model| model.name == part).cloned())).ok();
                models[index] = first;
            }
        }
    }
}

impl Package {
    /// Keeps those of `models` that it answers for, and names the others as unread.
    pub(crate) fn carrying(mut self, mut models: Vec<Model>) -> Self {
        // One app's runtime says nothing of another's model. But that of a split APK may be in another split.
        for model in &mut models {
            let app = app_of(&model.name).filter(|app| self.has_runtime(model.loader, app));
            model.scope = app.unwrap_or_default().to_owned();
        }
        let (models, others): (Vec<_>, Vec<_>) = models.into_iter().partition(|model| self.answers_for(model));
        let notes = others.iter().map(|model| format!("{} is a model, and nothing here loads it", model.name));
        self.target.skipped.extend(notes.take(MAX_NAMED));
        let more = others.len().saturating_sub(MAX_NAMED);
        self.target.skipped.extend((more > 0).then(|| format!("{more} more models")));
        Self { models, ..self }
    }

    fn has_runtime(&self, loader: Loader, scope: &str) -> bool {
        self.binaries.iter().any(|binary| binary.path.starts_with(scope) && binary.holds(loader.component(), None))
    }

    /// Whether it is judged. A library may hold a model for some other runtime, which its user brings. An app brings
    /// none, unless this is a split APK without libraries, or what it has reads such files in another way.
    fn answers_for(&self, model: &Model) -> bool {
        let has_runtime = self.has_runtime(model.loader, "");
        let is_stranded = model.loader != Loader::Tokenizer && !has_runtime && !self.binaries.is_empty();
        self.may_load(model) || (app_of(&model.name).is_some() && is_stranded)
    }
}
