//! Whether a repository took a fix's commit, and kept it.

use modelcut_io::Error;
use modelcut_manifests::ledger::Fix;
use modelcut_manifests::receipt::Basis;

use super::change::{Change, Fate};
use super::evidence::Answer;
use crate::source::git::Git;
use crate::source::tree::Tree;

pub(super) struct Account {
    pub answer: Answer,
    /// The fix's own lines are seen to have been taken out again, whatever else is there.
    pub is_undone: bool,
}

/// Asks the repository and then each submodule, until one knows the commit.
pub(super) fn account(fix: &Fix, commit: &str, tree: &Tree, is_required: bool) -> Result<Account, Error> {
    let checkouts = &tree.checkouts;
    let unsure = |reason| Ok(Account { answer: Answer::Unsure(reason), is_undone: false });
    let Some(top) = checkouts.first() else {
        return unsure(format!("an archive has no history in which to find commit {commit:.12}"));
    };
    if is_required && !checkouts.iter().any(|checkout| checkout.git.has_commit(commit)) {
        top.store.look_for(commit);
    }
    for checkout in checkouts {
        let carrier = carrier(&checkout.git, commit);
        let known = checkout.git.has_commit(commit).then_some(commit).or(carrier.as_deref());
        // At the edge of a shallow clone, or in a partial one, a commit is there and its change is not.
        let Some((known, change)) = known.and_then(|it| Some((it, Change::of(&checkout.git, it)?))) else { continue };
        let mut account = judge(fix, commit, carrier.as_deref(), &change, &checkout.git)?;
        if let Answer::Yes(..) | Answer::Unsure(_) = account.answer {
            let is_built = |file| checkout.git.folder.join(file).starts_with(&tree.project);
            let outside = format!("commit {commit:.12} changes no line of text within the project");
            let outside = (!change.files().any(is_built)).then_some(Answer::Unsure(outside));
            account.answer = lost_move(&checkout.git, known).or(outside).unwrap_or(account.answer);
        }
        return Ok(account);
    }
    unsure(format!("the repository does not show what commit {commit:.12} changed, so it cannot be looked for"))
}

fn judge(fix: &Fix, commit: &str, carrier: Option<&str>, change: &Change, git: &Git) -> Result<Account, Error> {
    let (committed, patched) = (change.fates_in_commit(git), change.fates_on_disk(&git.folder)?);
    let revert = carrier.and_then(|carrier| revert(git, fix, commit, carrier));
    let file_with = |fate| change.files().zip(&patched).find(|(_, now)| **now == fate).map(|(file, _)| file);
    let is_whole = |fates: &[Fate]| !fates.is_empty() && fates.iter().all(|fate| *fate == Fate::Intact);
    let is_alive = patched.iter().any(|fate| *fate <= Fate::Edited);
    let mut harmed = change.files().zip(committed.iter().zip(&patched)).filter(|(_, (was, now))| now > was);
    let origin = match carrier {
        Some(carrier) if carrier == commit => {
            (Basis::Ancestry, format!("commit {commit:.12} is an ancestor of the pin"))
        }
        Some(carrier) => (Basis::CherryPick, format!("commit {commit:.12} was cherry-picked as {carrier:.12}")),
        None => (Basis::CherryPick, format!("the source has every change of commit {commit:.12}")),
    };

    let undone = |reason| Account { answer: Answer::No(reason), is_undone: true };
    if let Some((file, _)) = harmed.clone().find(|(_, (was, now))| **was <= Fate::Edited && **now == Fate::Undone) {
        return Ok(undone(format!("a patch reverts what commit {commit:.12} did to {file}")));
    }
    let answer = if is_whole(&patched) && !is_whole(&committed) {
        Answer::Yes(Basis::Patch, format!("with its patches, the source has every change of commit {commit:.12}"))
    } else if is_whole(&patched) {
        Answer::Yes(origin.0, origin.1)
    } else if carrier.is_none() {
        Answer::No(format!("commit {commit:.12} is not an ancestor of the pin, and the source lacks its changes"))
    } else if let Some(revert) = revert {
        let answer = Answer::No(format!("commit {commit:.12} was reverted by {revert:.12}"));
        return Ok(Account { answer, is_undone: !is_alive && file_with(Fate::Undone).is_some() });
    } else if let Some(file) = file_with(Fate::Undone) {
        let answer = Answer::No(format!("{}, but what it did to {file} was reverted", origin.1));
        return Ok(Account { answer, is_undone: !is_alive });
    } else if let Some((file, _)) = harmed.next() {
        Answer::Unsure(format!("{}, but a patch changes what it did to {file}", origin.1))
    } else if let Some(file) = file_with(Fate::Gone) {
        Answer::Unsure(format!("{}, but not all of its lines are left in {file}", origin.1))
    } else {
        Answer::Yes(origin.0, origin.1)
    };
    Ok(Account { answer, is_undone: false })
}

/// What is wrong with a submodule that `commit` moved, if one does not hold the commit that it was moved to.
fn lost_move(git: &Git, commit: &str) -> Option<Answer> {
    let listing = git.run(["diff-tree", "-r", "-z", "--no-renames", &format!("{commit}^"), commit]).ok()?;
    Vec::from_iter(listing.split('\0')).chunks(2).find_map(|entry| {
        let [change, path] = entry else { return None };
        let [_, "160000", _, wanted, _] = Vec::from_iter(change.split(' '))[..] else { return None };
        let (submodule, moves) = (git.folder.join(path), format!("commit {commit:.12} moves {path} to {wanted:.12}"));
        if !submodule.join(".git").exists() {
            return Some(Answer::Unsure(format!("{moves}, and that submodule is left out")));
        }
        let is_ancestor = Git::isolated(&submodule).run(["merge-base", "--is-ancestor", wanted, "HEAD"]).is_ok();
        (!is_ancestor).then(|| Answer::No(format!("{moves}, which is not an ancestor of that submodule's pin")))
    })
}

/// The commit by which the fix came into the pin's history: itself, one that names it, or one with the same change.
fn carrier(git: &Git, commit: &str) -> Option<String> {
    if git.run(["merge-base", "--is-ancestor", commit, "HEAD"]).is_ok() {
        return Some(commit.to_owned());
    }
    let named = mentions(git, "HEAD", &[format!("cherry picked from commit {commit}")]).into_iter().next();
    named.or_else(|| {
        let (range, parents) = (format!("{commit}...HEAD"), format!("{commit}^@"));
        let marked = git.run(["rev-list", "--cherry-mark", "--right-only", &range, "--not", &parents]).ok()?;
        marked.lines().find_map(|line| line.strip_prefix('=')).map(str::to_owned)
    })
}

/// A later commit that says that it reverts the fix, in git's words or in GitHub's, and that was not reverted itself.
fn revert(git: &Git, fix: &Fix, commit: &str, carrier: &str) -> Option<String> {
    let reverts = |commit: &str| format!("This reverts commit {commit}");
    let pull = fix.upstream.strip_prefix("https://github.com/").and_then(|path| path.split_once("/pull/"));
    let pull = pull.map(|(repository, number)| format!("Reverts {repository}#{number}([^0-9]|$)"));
    let phrases = Vec::from_iter([reverts(commit), reverts(carrier)].into_iter().chain(pull));
    let stands = |revert: &String| {
        let again = |last: &String| mentions(git, &format!("{last}..HEAD"), &[reverts(last)]).into_iter().next();
        std::iter::successors(Some(revert.clone()), again).count() % 2 == 1
    };
    mentions(git, &format!("{carrier}..HEAD"), &phrases).into_iter().find(stands)
}

/// The commits whose message matches any of the regular expressions, the newest first.
fn mentions(git: &Git, range: &str, phrases: &[String]) -> Vec<String> {
    let searches = phrases.iter().map(|phrase| format!("--grep={phrase}"));
    let arguments = ["rev-list", "--extended-regexp", range].map(String::from).into_iter().chain(searches);
    git.run(arguments).unwrap_or_default().lines().map(str::to_owned).collect()
}
