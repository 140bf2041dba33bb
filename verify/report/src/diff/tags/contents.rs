//! Changes inside a variant's `.litertlm` file, which holds what other formats leave to the app and to `release.json`.

use modelcut_bundle::Bundle;
use modelcut_formats::litert::read::Summary;
use modelcut_io::Error;
use modelcut_manifests::Format;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::ModelRecord;

use super::{Aspect, Change, TagDiff};
use crate::diff::files::{self, Difference, Topic};

impl TagDiff {
    pub(super) fn contents(&mut self, Change { old, new }: &Change<(&Bundle, &ModelRecord)>) -> Result<(), Error> {
        for is in new.1.variants.iter().filter(|it| it.backend.format() == Format::Litertlm) {
            let Some(was) = old.1.variants.iter().find(|was| was.id() == is.id() && was.sha256 != is.sha256) else {
                continue;
            };
            let (name, paths) = (new.1.label(is), Change { old: old.0.file(&was.file)?, new: new.0.file(&is.file)? });
            let files = paths.try_map(|path| Summary::read(path))?;
            // A record of ours states the context, and is compared by itself.
            let contexts = files.map(|file| file.decoder()?.context());
            if let (Interface::Prebuilt { .. }, Some((had, has))) =
                (&is.export.interface, contexts.old.zip(contexts.new))
                && has < had
            {
                self.regress(Aspect::Interface, format!("{name}: context {had} -> {has}"));
            }
            for processor in ["cpu", "gpu"].into_iter().filter(|it| files.old.allows(it) && !files.new.allows(it)) {
                self.regress(Aspect::Interface, format!("{name} no longer allows the {processor}"));
            }
            let sides = Change { old: (&*paths.old, &files.old), new: (&*paths.new, &files.new) };
            self.changes.extend(files::of_tables(&sides)?.iter().filter_map(told).map(|it| format!("{name}: {it}")));
        }
        Ok(())
    }
}

/// What bears on an app: its prompts, and what its runtime must have.
fn told(Difference { topic, name, value }: &Difference) -> Option<String> {
    let Change { old, new } = value.map(|side| side.as_deref().unwrap_or("none"));
    match topic {
        Topic::Metadata | Topic::Decoder => Some(format!("{name} {old} -> {new}")),
        Topic::Template | Topic::Tokenizer => Some(format!("its {name} differs")),
        Topic::Operators if value.old.is_none() => Some(format!("it now calls {name}")),
        _ => None,
    }
}
