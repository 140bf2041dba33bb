//! Evaluates a table for one device. `selector.ts` does the same in an app, and a test holds the two together.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::fleet::table::{Choice, Inference, Limit, Model, Variant};
use modelcut_manifests::fleet::{Facts, Table, Truth};
use modelcut_manifests::release::EmbeddingSpace;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Selection<'a> {
    pub model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedding_space: Option<&'a EmbeddingSpace>,
    /// `None` if no variant is safe.
    pub variant: Option<&'a Variant>,
    pub why: Option<&'a str>,
    pub on_cpu: BTreeSet<&'a str>,
    pub caps: BTreeMap<&'a str, u32>,
    /// Every limit that applies on this device, to any variant.
    pub limits: Vec<Applied<'a>>,
    /// Those that were given, with what follows from them.
    pub facts: Facts,
}

#[derive(Serialize, JsonSchema)]
pub struct Applied<'a> {
    #[serde(flatten)]
    pub limit: &'a Limit,
    /// The facts that could lift it, if they were known.
    pub unknown: Vec<&'a str>,
}

pub fn select<'a>(table: &Table, model: &'a Model, given: &Facts) -> Selection<'a> {
    among(model, &model.limits, &model.choices, complete(&table.inferences, given))
}

pub(crate) fn complete<'a>(inferences: impl IntoIterator<Item = &'a Inference>, given: &Facts) -> Facts {
    let mut facts = given.clone();
    for inference in inferences {
        if inference.when.judge(&facts) == Truth::Yes {
            facts = inference.then.clone().into_iter().chain(facts).collect();
        }
    }
    facts
}

/// Takes those of the model's rows that may concern the device, and its facts once they are complete.
pub(crate) fn among<'a>(
    model: &'a Model,
    limits: impl IntoIterator<Item = &'a Limit>,
    choices: impl IntoIterator<Item = &'a Choice>,
    facts: Facts,
) -> Selection<'a> {
    let applied = |limit: &'a Limit| match limit.when.judge(&facts) {
        Truth::Yes => Some(Applied { limit, unknown: Vec::new() }),
        Truth::Unknown(unknown) => Some(Applied { limit, unknown }),
        Truth::No => None,
    };
    let limits: Vec<Applied> = limits.into_iter().filter_map(applied).collect();
    let effects = |id: &'a String| limits.iter().filter(|it| it.limit.variants.contains(id)).map(|it| &it.limit.effect);

    let mut holding = choices.into_iter().filter(|choice| choice.when.judge(&facts) == Truth::Yes);
    let choice = holding.find(|choice| effects(&choice.variant).all(|effect| !effect.deny));
    let (mut on_cpu, mut caps) = (BTreeSet::new(), BTreeMap::new());
    for effect in choice.into_iter().flat_map(|choice| effects(&choice.variant)) {
        on_cpu.extend(effect.on_cpu.iter().map(String::as_str));
        for (setting, &cap) in &effect.caps {
            caps.entry(setting.as_str()).and_modify(|lowest: &mut u32| *lowest = cap.min(*lowest)).or_insert(cap);
        }
    }
    let (variant, why) = (choice.and_then(|it| model.variant(&it.variant)), choice.map(|it| it.why.as_str()));
    let embedding_space = model.embedding_space.as_ref();
    Selection { model: &model.name, embedding_space, variant, why, on_cpu, caps, limits, facts }
}
