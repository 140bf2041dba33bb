//! The models that a target holds itself, and which of them its libraries must answer for.

use modelcut_artifacts::archive::Input;

use super::{Loader, Model};
use crate::audit::Package;

/// What the paths of an app's files have in them.
const APPS: [&str; 5] = [".apk!", ".aab!", ".ipa!", ".app/", ".appex/"];
/// How many of the models that nothing loads a report names.
const MAX_NAMED: usize = 20;

fn is_in_app(path: &str) -> bool {
    let path = path.to_lowercase();
    APPS.iter().any(|part| path.contains(part))
}

impl Model {
    /// `None` for a tokenizer outside an app: checkpoints and Python packages have many that no phone reads.
    pub(in crate::audit) fn carried(path: &str, file: &mut dyn Input) -> Option<Self> {
        Self::parse_or_flawed(path, file, |loader| loader != Loader::Tokenizer || is_in_app(path))
    }

    /// Gives the first part of each split model the needs of the others.
    pub(in crate::audit) fn join_parts(models: &mut [Model]) {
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
    pub(in crate::audit) fn carrying(mut self, models: Vec<Model>) -> Self {
        let (models, others): (Vec<_>, Vec<_>) = models.into_iter().partition(|model| self.answers_for(model));
        let notes = others.iter().map(|model| format!("{} is a model, and nothing here loads it", model.name));
        self.target.skipped.extend(notes.take(MAX_NAMED));
        let more = others.len().saturating_sub(MAX_NAMED);
        self.target.skipped.extend((more > 0).then(|| format!("{more} more models")));
        Self { models, ..self }
    }

    /// Whether it is judged. A library may hold a model for some other runtime, which its user brings. An app brings
    /// none, unless this is a split APK without libraries, or what it has reads such files in another way.
    fn answers_for(&self, model: &Model) -> bool {
        let has_runtime = self.binaries.iter().any(|binary| binary.parts.contains_key(model.loader.component()));
        let is_stranded = model.loader != Loader::Tokenizer && !has_runtime && !self.binaries.is_empty();
        self.may_load(model) || (is_in_app(&model.name) && is_stranded)
    }
}
