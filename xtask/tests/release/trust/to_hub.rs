//! `publish --hub`, against the local Hub alone.

use serde_json::json;

use super::local_hub::{Answer, LocalHub, PART_BYTES, TOKEN};
use super::{FP32, INT8, files_in, signed};
use crate::assert_holds;
use crate::project::{Project, Ran, run};

/// No run may show the token or a signed address.
#[track_caller]
pub fn publish(project: &Project, hub: &LocalHub, arguments: &str, status: i32) -> Ran {
    let ran = run(hub.admit(&mut project.command(&format!("publish {arguments} --hub org/model")), project), status);
    for secret in [TOKEN, "signature=secret"] {
        assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{}{}", ran.stdout, ran.stderr);
    }
    ran
}

fn paths_written(hub: &LocalHub, part: &str) -> Vec<String> {
    hub.take_writes().into_iter().map(|request| request.path).filter(|path| path.contains(part)).collect()
}

#[test]
fn no_test_has_a_hub_to_write_to_unless_it_is_given_the_local_one() {
    let project = signed();
    let command = project.command("publish dist/v1 --hub org/model");
    // Looked at before anything is run.
    assert!(command.get_envs().any(|(name, value)| name == "HF_ENDPOINT" && value.is_some_and(|it| it == "none")));
    assert_holds(project.run("publish dist/v1 --hub org/model", 2).stderr, ["HF_ENDPOINT: not an http"]);
}

#[test]
fn a_tag_holds_the_bundle_and_every_address_is_read_back() {
    let (project, hub) = (signed(), LocalHub::start());
    assert_holds(publish(&project, &hub, "dist/v1 --dry-run", 0).stdout, ["will be made private", INT8]);
    assert!(hub.take_writes().is_empty());

    assert_holds(publish(&project, &hub, "dist/v1.zip --public", 0).stdout, ["Published v1"]);
    let bundle = files_in(&project.path("dist/v1"));
    assert!(hub.state().tagged("v1") == bundle);
    for address in bundle.keys().map(|name| format!("/org/model/resolve/v1/{name}")) {
        assert!(hub.state().requests.iter().any(|it| it.path == address && it.authorization.is_none()), "{address}");
    }
    hub.take_writes();
    assert_holds(publish(&project, &hub, "dist/v1", 0).stdout, ["Kept v1"]);
    assert!(hub.take_writes().is_empty());
}

#[test]
fn a_tag_is_never_moved_and_the_next_one_replaces_only_what_a_release_wrote() {
    let (project, hub) = (signed(), LocalHub::start());
    assert_holds(publish(&project, &hub, "dist/v1", 0).stdout, ["private or gated"]);
    assert!(hub.state().is_private);
    hub.take_writes();
    project.reissue("again", |record, _| record["tag"] = "v1".into());
    assert_holds(publish(&project, &hub, "dist/again --overwrite", 1).stdout, ["never moved"]);
    project.reissue("main", |_, _| {});
    assert_holds(publish(&project, &hub, "dist/main", 2).stderr, ["cannot have a tag named main"]);

    project.reissue("v2", |record, files| {
        record["models"][0]["variants"].as_array_mut().unwrap().remove(0);
        files.remove(FP32);
    });
    hub.state().commit_by_hand("NOTES.md", "ours");
    hub.state().commit_by_hand("config.json", "edited");
    assert_holds(publish(&project, &hub, "dist/v2", 1).stdout, ["config.json is on main", "--overwrite"]);
    assert!(hub.take_writes().is_empty());

    let report = publish(&project, &hub, "dist/v2 --overwrite --format json", 0).json();
    assert!(report["superseded"].as_array().unwrap().contains(&json!(FP32)));
    assert_holds(&report["warnings"], ["NOTES.md is no part of the bundle"]);
    assert_eq!(paths_written(&hub, "storage"), [""; 0]);
    project.write("dist/v2/NOTES.md", "ours");
    assert!(hub.state().tagged("v2") == files_in(&project.path("dist/v2")));
    assert!(hub.state().tagged("v1") == files_in(&project.path("dist/v1")));
}

#[test]
fn an_upload_resumes_at_the_part_where_it_stopped_or_starts_again_if_that_has_expired() {
    for has_expired in [false, true] {
        let (project, hub) = (signed(), LocalHub::start());
        hub.set_fault(|request, _| request.path.ends_with("/3").then(|| Answer::error(503, "down")));
        assert_holds(publish(&project, &hub, "dist/v1", 2).stderr, ["503", "run the same command again"]);
        assert!(hub.state().tags.is_empty() && hub.state().commits.len() == 1);
        let mut parts = paths_written(&hub, "/part/");
        parts.retain(|path| !path.ends_with("/3"));

        hub.set_fault(|_, _| None);
        hub.state().uploads.retain(|_, _| !has_expired);
        publish(&project, &hub, "dist/v1", 0);
        assert!(hub.state().tagged("v1") == files_in(&project.path("dist/v1")));
        parts.extend(paths_written(&hub, "/part/"));
        let sizes = [FP32, INT8].map(|name| project.read(&format!("dist/v1/{name}")).len());
        let needed: usize = sizes.iter().filter(|size| **size > PART_BYTES).map(|size| size.div_ceil(PART_BYTES)).sum();
        // Expiry costs the two parts that had arrived, and the try that found it out.
        assert_eq!(parts.len(), needed + if has_expired { 3 } else { 0 });
        assert!(files_in(&project.path("cache")).values().all(Vec::is_empty));
    }
}

#[test]
fn a_run_that_stopped_after_its_commit_only_tags_and_a_lost_answer_does_no_harm() {
    let (project, hub) = (signed(), LocalHub::start());
    let mut is_lost = true;
    hub.set_fault(move |request, state| match request.path.as_str() {
        path if path.contains("/commit/") && std::mem::take(&mut is_lost) => {
            state.answer(request);
            Some(Answer::error(502, "lost"))
        }
        path => path.contains("/tag/").then(|| Answer::error(403, &format!("{TOKEN} may not tag"))),
    });
    assert_holds(publish(&project, &hub, "dist/v1", 2).stderr, ["<token> may not tag", "HF_TOKEN"]);
    hub.take_writes();
    hub.set_fault(|_, _| None);
    assert_holds(publish(&project, &hub, "dist/v1", 0).stdout, ["Published v1"]);
    assert_eq!((hub.take_writes().len(), hub.state().commits.len()), (1, 2));
}

#[test]
fn what_others_do_meanwhile_is_never_tagged_or_overwritten() {
    let (project, hub) = (signed(), LocalHub::start());
    hub.set_fault(|request, state| {
        request.path.contains("/preupload/").then(|| state.commit_by_hand("NOTES.md", "theirs")).and(None)
    });
    assert_holds(publish(&project, &hub, "dist/v1", 2).stderr, ["nothing was tagged"]);
    assert!(hub.state().tags.is_empty());

    hub.set_fault(|request, state| request.path.contains("/tag/").then(|| state.tags.insert("v1".into(), 0)).and(None));
    assert_holds(publish(&project, &hub, "dist/v1", 1).stdout, ["never moved"]);
    assert_eq!(hub.state().tags["v1"], 0);
}

#[test]
fn an_address_that_serves_other_bytes_or_none_fails() {
    let (project, hub) = (signed(), LocalHub::start());
    hub.set_fault(|request, _| match request.path.strip_prefix("/org/model/resolve/v1/")? {
        INT8 => Some(Answer::bytes("stale")),
        "config.json" => Some(Answer::error(404, "gone")),
        _ => None,
    });
    let stdout = publish(&project, &hub, "dist/v1", 1).stdout;
    assert_holds(stdout, [&format!("{INT8} gives the sha256"), "v1/config.json is not there"]);
}

#[test]
fn without_a_good_token_or_a_private_repository_nothing_is_sent() {
    let (project, hub) = (signed(), LocalHub::start());
    for (name, value, words) in
        [("HF_TOKEN", "", "needs a token"), ("HF_TOKEN", "bad", "401"), ("HF_HUB_OFFLINE", "1", "OFFLINE")]
    {
        let mut command = project.command("publish dist/v1 --hub org/model");
        assert_holds(run(hub.admit(&mut command, &project).env(name, value), 2).stderr, [words]);
    }
    assert!(hub.take_writes().is_empty());

    hub.set_fault(|_, state| {
        state.is_private = false;
        None
    });
    assert_holds(publish(&project, &hub, "dist/v1", 2).stderr, ["was to be private"]);
    assert_eq!(paths_written(&hub, ""), ["/api/repos/create"]);
    assert_holds(publish(&project, &hub, "dist/v1 --dry-run", 0).stdout, ["the repository is public"]);
}
