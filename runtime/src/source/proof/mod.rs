//! Whether a patched source holds each fix. History says what was once done, and the files say what is there now.
//!
//! `history` finds the commit that brought a fix, `change` what is left of its lines, and `evidence` the ledger's traces.

mod change;
mod evidence;
mod history;

use std::collections::{BTreeMap, BTreeSet};

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::audit::Verdict;
use modelcut_manifests::ledger::{Fix, Ledger};
use modelcut_manifests::receipt::{Proof, SourceRecord};
use modelcut_manifests::recipe::Recipe;
use serde::{Deserialize, Serialize};

use self::evidence::Answer;
use self::history::Account;
use super::pattern;
use super::tree::Tree;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Findings {
    pub source: SourceRecord,
    /// Each fix that concerns this source, and that the ledger says how to find in one.
    pub fixes: BTreeMap<String, Proof>,
}

impl Findings {
    pub(super) fn of(
        tree: &Tree,
        recipe: &Recipe,
        ledger: &Ledger,
        required: &[String],
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        let _task = progress.start(&format!("Looking for fixes in {}", recipe.name), None, Unit::Steps);
        let is_here = |file: &String| !pattern::files(&tree.project, file).is_empty();
        let components = ledger.components().iter().filter(|(_, component)| component.sources.iter().any(is_here));
        let components: BTreeSet<&str> =
            components.map(|(name, _)| name.as_str()).chain(recipe.smoke.map(|role| role.component())).collect();
        let mut fixes = BTreeMap::new();
        for fix in ledger.fixes().filter(|fix| fix.shows_in_source()) {
            let is_named = recipe.required.contains(&fix.id);
            let is_ours = fix.component.as_deref().map(|component| components.contains(component));
            if !is_named && is_ours == Some(false) {
                continue;
            }
            let is_required = is_named || required.contains(&fix.id);
            let (verdict, basis, reason) = match answer(fix, tree, is_required)? {
                Answer::Yes(basis, reason) => (Verdict::Present, Some(basis), reason),
                Answer::No(reason) => (Verdict::Missing, None, reason),
                Answer::Unsure(reason) if is_required || is_ours.is_some() => (Verdict::Unknown, None, reason),
                // Nothing ties it to this source.
                Answer::Unsure(_) => continue,
            };
            fixes.insert(fix.id.clone(), Proof { verdict, basis, reason, upstream: fix.upstream.clone() });
        }
        Ok(Self { source: tree.record.clone(), fixes })
    }
}

/// The ledger's traces were chosen for this fix, so they outweigh history, unless the change was undone outright.
fn answer(fix: &Fix, tree: &Tree, is_required: bool) -> Result<Answer, Error> {
    let traces = fix.source.as_ref().map(|traces| evidence::answer(traces, &tree.project)).transpose()?;
    let account = fix.commit.as_ref().map(|commit| history::account(fix, commit, tree, is_required));
    Ok(match (account.transpose()?, traces) {
        (Some(Account { answer, is_undone: true }), _) => answer,
        (Some(Account { answer: Answer::No(reason), .. }), Some(Answer::No(_))) => Answer::No(reason),
        (_, Some(no @ Answer::No(_))) => no,
        (Some(Account { answer: yes @ Answer::Yes(..), .. }), _) | (_, Some(yes @ Answer::Yes(..))) => yes,
        (Some(Account { answer, .. }), _) | (None, Some(answer)) => answer,
        (None, None) => Answer::Unsure("its ledger entry has no `commit` and no [source]".to_owned()),
    })
}
