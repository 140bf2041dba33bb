//! Keeps each file from the apps that lack its runtime.

use std::collections::BTreeSet;

use modelcut_manifests::fleet::table::{Effect, Limit, Model, NOT_SHIPPED, Variant};
use modelcut_manifests::fleet::{Engine, Facts, Test, When, fact, fold};

pub fn runtimes_of(model: &Model) -> BTreeSet<&'static str> {
    model.variants.iter().filter_map(runtime).collect()
}

fn runtime(variant: &Variant) -> Option<&'static str> {
    variant.backend.parse().ok().map(|engine: Engine| engine.runtime)
}

/// Denies a runtime's variants to an app that has none of it. Only a choice between runtimes, or `facts` that say so
/// already, call for such a limit. An app that says nothing has them all.
pub fn limit_to_shipped(model: &mut Model, facts: &Facts) {
    let runtimes = runtimes_of(model);
    for &name in &runtimes {
        let version = fact::version_of(name);
        let is_limited = model.limits.iter().any(|it| it.rule == NOT_SHIPPED && it.when.0.contains_key(&version));
        if is_limited {
            continue;
        }
        if runtimes.len() > 1 || facts.get(&version).is_some_and(|stated| fold(stated) == fact::NO_RUNTIME) {
            model.limits.push(Limit {
                rule: NOT_SHIPPED.to_owned(),
                variants: model
                    .variants
                    .iter()
                    .filter(|it| runtime(it) == Some(name))
                    .map(|it| it.id.clone())
                    .collect(),
                when: When::of(&version, Test { known: true, ..Test::is([fact::NO_RUNTIME]) }),
                effect: Effect { deny: true, ..Effect::default() },
                why: format!("the app has no {name}"),
                source: None,
            });
        }
    }
}
