//! Changes in what `defaults.json` tells an app.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_bundle::Bundle;
use modelcut_io::Error;
use modelcut_manifests::fleet::table::{FAILED_RUN, Limit, Model, UNTESTED};
use modelcut_manifests::fleet::{When, fact, fold};

use super::{Aspect, Change, TagDiff};

impl TagDiff {
    pub(super) fn defaults(&mut self, bundles: &Change<&Bundle>) -> Result<(), Error> {
        let tables = bundles.try_map(|bundle| bundle.defaults())?;
        for (old, new) in tables.old.models.iter().filter_map(|old| Some((old, tables.new.model(&old.name)?))) {
            let Change { old: was, new: is } = Change { old, new }.map(|it| it.general_choice().unwrap_or("nothing"));
            if was != is {
                self.changes.push(format!("{}: an unmeasured device gets {is}, and no longer {was}", new.name));
            }
            self.denials(old, new);
        }
        Ok(())
    }

    /// A crash that is left out of the next tag's results has not been cured, least of all in the very same file.
    fn denials(&mut self, old: &Model, new: &Model) {
        let mut kept: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
        denials(new).for_each(|(limit, id)| kept.entry((id, &limit.rule)).or_default().extend(devices(&limit.when)));
        let mut lifted = BTreeSet::new();
        for (limit, id) in denials(old).filter(|(limit, _)| limit.rule != UNTESTED) {
            let Some((was, is)) = old.variant(id).zip(new.variant(id)) else { continue };
            let (rule, still) = (&limit.rule, kept.get(&(id, &limit.rule)));
            let is_kept = |device: &String| still.is_some_and(|devices| devices.contains(device));
            if rule == FAILED_RUN && was.file == is.file && !devices(&limit.when).iter().any(is_kept) {
                let detail =
                    format!("{} {id} is the same file, and is no longer denied, though {}", new.name, limit.why);
                self.doubt(Aspect::Quality, detail);
            } else if still.is_none() {
                lifted.insert(format!("{} {id} is no longer held back by {rule}", new.name));
            }
        }
        self.changes.extend(lifted);
    }
}

fn denials(model: &Model) -> impl Iterator<Item = (&Limit, &str)> {
    let denying = model.limits.iter().filter(|limit| limit.effect.deny);
    denying.flat_map(|limit| limit.variants.iter().map(move |id| (limit, id.as_str())))
}

fn devices(when: &When) -> Vec<String> {
    when.0.get(fact::DEVICE).iter().flat_map(|test| &test.is).map(|name| fold(name)).collect()
}
