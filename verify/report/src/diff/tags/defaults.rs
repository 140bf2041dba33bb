//! Changes in what `defaults.json` tells an app.

use std::collections::BTreeSet;

use modelcut_manifests::fleet::table::{FAILED_RUN, Limit, Model, NOT_SHIPPED, UNTESTED};
use modelcut_manifests::fleet::{Table, When, fact, fold};

use super::variants::Download;
use super::{Aspect, Change, TagDiff, Tolerances};

impl TagDiff {
    pub(super) fn defaults(&mut self, tables: &Change<Table>, files: &Change<Vec<Download>>, tolerances: Tolerances) {
        for (old, new) in tables.old.models.iter().filter_map(|old| Some((old, tables.new.model(&old.name)?))) {
            self.limits(&Change { old, new });
            let (name, [was, is]) = (&new.name, [old, new].map(|it| it.general_choice().unwrap_or("nothing")));
            let detail = format!("{name}: an unmeasured device gets {is}, and no longer {was}");
            let found = [(&files.old, was), (&files.new, is)]
                .map(|(all, id)| all.iter().find(|it| it.name == format!("{name} {id}")));
            match found {
                _ if was == is => {}
                [_, None] => self.regress(Aspect::Interface, detail),
                [None, _] => self.changes.push(detail),
                [Some(old), Some(new)] => {
                    self.changes.push(detail);
                    self.replacement(&format!("the default of {name}"), &Change { old, new }, tolerances);
                }
            }
        }
    }

    /// A crash that is left out of the next tag's results has not been cured, least of all in the very same file.
    fn limits(&mut self, models: &Change<&Model>) {
        let Change { old, new } = *models;
        for (was, is) in old.variants.iter().filter_map(|was| Some((was, new.variant(&was.id)?))) {
            let name = format!("{} {}", new.name, is.id);
            let limits = models.map(|it| Vec::from_iter(it.limits.iter().filter(|it| it.variants.contains(&is.id))));
            let failures = limits.map(|all| Vec::from_iter(all.iter().copied().filter(|it| it.rule == FAILED_RUN)));
            let failed_on = failures.map(|all| BTreeSet::from_iter(all.iter().flat_map(|it| devices(&it.when))));
            let names = |limit: &Limit, among: &BTreeSet<String>| devices(&limit.when).any(|it| among.contains(&it));
            for Limit { why, .. } in failures.old.iter().filter(|it| was.file == is.file && !names(it, &failed_on.new))
            {
                self.doubt(Aspect::Quality, format!("{name} is the same file, and is no longer denied, though {why}"));
            }
            let chosen = old.choices.iter().filter(|choice| choice.variant == is.id);
            let ran_on = BTreeSet::from_iter(chosen.flat_map(|choice| devices(&choice.when)));
            for Limit { why, .. } in failures.new.iter().filter(|it| names(it, &ran_on) && !names(it, &failed_on.old)) {
                self.regress(Aspect::Quality, format!("{name} ran on a device, and now {why}"));
            }
            let rules = limits.map(|all| BTreeSet::from_iter(all.iter().map(|limit| &limit.rule)));
            for rule in rules
                .old
                .symmetric_difference(&rules.new)
                .filter(|rule| ![UNTESTED, NOT_SHIPPED].contains(&rule.as_str()))
            {
                let when = if rules.new.contains(rule) { "now" } else { "no longer" };
                self.changes.push(format!("{name} is {when} held back by {rule}"));
            }
        }
    }
}

fn devices(when: &When) -> impl Iterator<Item = String> {
    when.0.get(fact::DEVICE).into_iter().flat_map(|test| &test.is).map(|name| fold(name))
}
