//! A LoRA adapter and its base, as one checkpoint: a folder of links to the files of both, which lasts while it is used.

use std::os::unix::fs::symlink;
use std::path::{self, Path};
use std::sync::Arc;
use std::{env, fs};

use modelcut_formats::settings::{self, CONFIG};
use modelcut_formats::word_list::{ADDED_TOKENS, VOCABULARY};
use modelcut_io::disk::Scratch;
use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::manifest::{HubModel, ModelSource};
use modelcut_manifests::release::{Origin, TOKENIZER, TOKENIZER_CONFIG};
use serde::Deserialize;

use crate::checkpoint::{ADAPTER, Base, Checkpoint, MODULES};

const NAME_IT: &str = "name the model that it was trained on as `base` (--base): a Hugging Face id or a folder";

/// Where an adapter has one of the first files, those of its base that would overrule it or mix with it are left out.
const SETS: [(&[&str], &[&str]); 2] = [
    (&[TOKENIZER, VOCABULARY], &[TOKENIZER, VOCABULARY, ADDED_TOKENS]),
    (&[TOKENIZER_CONFIG], &["special_tokens_map.json", "chat_template.jinja", "chat_template.json"]),
];

#[derive(Default, Deserialize)]
struct Settings {
    base_model_name_or_path: Option<String>,
    revision: Option<String>,
    task_type: Option<String>,
}

impl Checkpoint {
    /// Where the base of an adapter is: the one that the user `named`, or else its own. `None` for a whole model.
    pub fn base_source(&self, named: Option<&ModelSource>) -> Result<Option<ModelSource>, Error> {
        match (self.files.contains_key(ADAPTER), named) {
            (false, None) => return Ok(None),
            (false, Some(_)) => {
                return Err(self.error("is no adapter, and so has no base", "leave `base` (--base) out"));
            }
            (true, Some(named)) => return Ok(Some(named.clone())),
            (true, None) => {}
        }
        let Settings { base_model_name_or_path: name, revision, .. } = settings::json(&self.dir, ADAPTER)?;
        let name = name.ok_or_else(|| self.error("is an adapter that names no base model", NAME_IT))?;
        // What comes from the Hub chooses no folder of this machine.
        if self.origin == Origin::Folder && Path::new(&name).is_dir() {
            return Ok(Some(ModelSource::Folder(name.into())));
        }
        let model = name.parse::<HubModel>().and_then(|model| revision.map_or(Ok(model.clone()), |it| model.at(&it)));
        let unknown = format!("is an adapter of `{}`, which is neither a folder here nor an org/name", one_line(&name));
        model.map(|model| Some(ModelSource::Hub(model))).map_err(|_| self.error(&unknown, NAME_IT))
    }

    /// This adapter with the `base` that was found at `source`.
    pub fn on_base(self, source: ModelSource, mut base: Self) -> Result<Self, Error> {
        if base.files.contains_key(ADAPTER) || !base.graphs.is_empty() {
            return Err(Error::new(source, "is no whole checkpoint, and so cannot be a base", NAME_IT));
        }
        let (mut adapter, task) = (self.clone(), settings::json::<Settings>(&self.dir, ADAPTER)?.task_type);
        // PEFT reads the base's configuration. A new head has its labels only in its own, and is no embedder.
        match task.as_deref() {
            Some("SEQ_CLS" | "TOKEN_CLS") => base.files.remove(MODULES),
            _ => adapter.files.remove(CONFIG),
        };
        let sets = SETS.iter().filter(|(own, _)| own.iter().any(|&file| adapter.files.contains_key(file)));
        let left_out = Vec::from_iter(sets.flat_map(|(_, others)| others.iter().copied()));
        base.files.retain(|file, _| !adapter.files.contains_key(file) && !left_out.contains(&&**file));

        let links = Scratch::within(&env::temp_dir())?;
        let mut both =
            Self { caveat: self.caveat, ..Self::new(links.path().to_owned(), self.origin, Default::default()) };
        for part in [&adapter, &base] {
            for (file, checksum) in &part.files {
                let (target, link) = (part.path(file), both.dir.join(file));
                fs::create_dir_all(link.parent().unwrap_or(&both.dir)).at(&link)?;
                symlink(path::absolute(&target).at(&target)?, &link).at(&link)?;
                both.files.insert(file.clone(), checksum.clone());
                both.elsewhere.insert(file.clone(), target);
            }
        }
        Ok(Self { base: Some(Arc::new(Base { source, checkpoint: base, adapter, _links: links })), ..both })
    }

    /// With the files that it names called by their own paths, and not by those of their links.
    pub fn unlinked(&self, error: Error) -> Error {
        let Some(base) = &self.base else { return error };
        let error = self
            .elsewhere
            .iter()
            .fold(error, |error, (file, path)| error.calling(&self.dir.join(file), path.display()));
        error.calling(&self.dir, format_args!("{} on {}", base.adapter.dir.display(), base.source))
    }

    fn error(&self, cause: &str, hint: &str) -> Error {
        match &self.origin {
            Origin::Hub { id, .. } => Error::new(id, cause, hint),
            _ => Error::new(self.dir.display(), cause, hint),
        }
    }
}
