//! Device rules: known faults as reviewed data.

mod rule;
mod written;

use std::collections::BTreeSet;

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::fleet::fold;
use modelcut_manifests::fleet::table::{FAILED_RUN, NOT_SHIPPED, UNTESTED};
use modelcut_manifests::ledger::Ledger;
use toml::Spanned;

pub use self::rule::{Allowance, KnownDevice, Rule, Rules};

const BUILT_IN: [(&str, &str); 7] = [
    ("devices.toml", include_str!("../../rules/devices.toml")),
    ("powervr.toml", include_str!("../../rules/powervr.toml")),
    ("mediapipe.toml", include_str!("../../rules/mediapipe.toml")),
    ("small-subgroups.toml", include_str!("../../rules/small-subgroups.toml")),
    ("mali.toml", include_str!("../../rules/mali.toml")),
    ("adreno.toml", include_str!("../../rules/adreno.toml")),
    ("memory.toml", include_str!("../../rules/memory.toml")),
];

impl Rules {
    pub fn load(own: &[Document], ledger: &Ledger) -> Result<Self, Error> {
        let built_in = BUILT_IN.map(|(name, text)| Document::new(name, text));
        let documents = built_in.iter().map(|document| (document, true)).chain(own.iter().map(|own| (own, false)));
        let mut all = Self::default();
        let mut files = Vec::new();
        for (document, is_built_in) in documents {
            let file = written::File::parse(document)?;
            all.devices.splice(..0, file.devices.into_iter().map(Spanned::into_inner));
            all.gpu_families.splice(..0, file.gpu_families.into_iter().map(Spanned::into_inner));
            files.push((document, file.rules, is_built_in));
        }
        for (place, device) in all.devices.iter().enumerate().rev() {
            all.places.extend(device.names.iter().map(|name| (fold(name), place)));
        }
        let mut ids = BTreeSet::from([UNTESTED, FAILED_RUN, NOT_SHIPPED].map(String::from));
        for (document, entries, is_built_in) in files {
            for entry in entries {
                let reader = written::Reader { document, ledger, so_far: &all, is_built_in };
                let (rule, replaced) = reader.rule(entry, &mut ids)?;
                if let Some(replaced) = replaced {
                    all.rules.retain(|rule| rule.id != replaced);
                }
                all.rules.extend(rule.for_longer_gpu_names().into_iter().chain([rule]));
            }
        }
        Ok(all)
    }
}
