//! Repositories with SHA-256 ids or with version 2 of Xet's storage, and the Hub's limit on requests.
//!
//! Each hash of Xet's here, and each digest of a request to it, is what `hf_xet` 1.8.2 gave for [`sample`].

use std::fs;
use std::time::{Duration, Instant};

use modelcut_fetch::{Checkpoint, Freshness, Hub};
use modelcut_io::Error;
use modelcut_io::progress::Silent;
use modelcut_manifests::Digest;
use serde_json::{Value, json};

use super::local_hub::{Answer, LocalHub};
use super::signed;
use super::to_hub::publish;
use crate::assert_holds;
use crate::project::Project;
use crate::server::{Reply, Repository, Server};

const FILE_HASH: &str = "14ecc73a74576ebfe96631e420dc198d28f0df79becfe4f89c38ec8837984976";
const XORB_HASH: &str = "b60a6bc1e971805aa90ba0461af66d0ff7acf50477906b859644d96dde259679";
const XORB_SHA256: &str = "8e20994bbf0785feb1170b9f83b08a4d3b20c6c13dcfa1509200de2002a4c67d";
const SHARD_SHA256: &str = "5e5bb061a79ba4db7ba9aed9afc25d86a54ffdb60c50ebc364c7883649f1b7eb";

/// Its 29 chunks make a tree of three levels, and the zeros make one of the largest size.
fn sample() -> Vec<u8> {
    (0..50_000).flat_map(|number| Digest::of(number.to_string()).bytes()).chain([0; 200_000]).collect()
}

fn fetch(project: &Project, server: &Server, revision: &str) -> Result<Checkpoint, Error> {
    let hub = Hub { endpoint: server.url.clone(), ..Hub::new(project.path("hf")) };
    hub.fetch(&format!("org/model@{revision}").parse().unwrap(), Freshness::Current, &Silent)
}

fn plain() -> Repository {
    Repository { files: Default::default() }.with("config.json", "{}").with("model.safetensors", "the weights")
}

#[test]
fn a_repository_with_sha256_ids_and_only_xet_hashes_is_fetched_and_checked() {
    let commit = Digest::of("a commit").to_string();
    let serve = |config: &'static str, weights: Vec<u8>| {
        let pointer = Digest::of("a pointer");
        let tree = json!([
            { "type": "file", "path": "config.json", "size": 2, "oid": Digest::of("blob 2\0{}") },
            { "type": "file", "path": "model.safetensors", "size": weights.len(), "oid": pointer, "xetHash": FILE_HASH },
        ]);
        let revision = json!({ "sha": commit });
        Server::start(move |request| match request.target.as_str() {
            target if target.ends_with("config.json") => Reply::new(200, config),
            target if target.ends_with("model.safetensors") => Reply::file(&weights, request),
            target => Reply::new(200, if target.contains("/tree/") { &tree } else { &revision }.to_string()),
        })
    };
    let (project, server) = (Project::empty(), serve("{}", sample()));
    let checkpoint = fetch(&project, &server, "main").unwrap();
    assert_eq!(checkpoint.record(&Silent).unwrap().files["model.safetensors"].sha256, Digest::of(sample()));
    server.take_requests();
    assert!(fetch(&project, &server, &commit).unwrap().dir.ends_with(&commit) && server.take_requests().is_empty());

    let mut rotten = sample();
    rotten[900_000] ^= 1;
    fs::write(checkpoint.dir.join("model.safetensors"), &rotten).unwrap();
    assert_holds(checkpoint.record(&Silent).unwrap_err(), ["has changed since it was downloaded"]);
    for server in [serve("[]", sample()), serve("{}", rotten)] {
        assert_holds(fetch(&Project::empty(), &server, "main").unwrap_err(), ["not the pinned"]);
    }
}

#[test]
fn a_large_file_goes_up_through_xet_as_the_official_client_sends_it() {
    const NAME: &str = "tiny/sample.bin";
    let (project, hub) = (signed(), LocalHub::start());
    project.reissue("v2", |_, files| drop(files.insert(NAME.into(), sample())));
    let storage = publish(&project, &hub, "dist/v2 --dry-run --format json", 0).json()["address"].clone();
    let storage = storage.as_str().unwrap().replace("/org/model/tree/v2", "/cas");
    // The local Hub has only Git LFS, so this stands in for all that concerns the one file.
    hub.set_fault(move |request, state| {
        let reply = |value: Value| Some(Answer::bytes(value.to_string()));
        match request.path.trim_start_matches("/api/models/org/model/") {
            "xet-write-token/main" => reply(json!({ "casUrl": storage, "exp": 0, "accessToken": "for-xet" })),
            path if path.starts_with("/cas/") => reply(json!({})),
            "commit/main" => {
                let (ours, others): (Vec<_>, Vec<_>) =
                    request.json().into_iter().partition(|it| it["value"]["path"] == NAME);
                let value = json!({ "path": NAME, "algo": "xet", "oid": FILE_HASH, "size": sample().len() });
                assert_eq!(ours, [json!({ "key": "lfsFile", "value": value })]);
                let mut rest = request.clone();
                rest.body = String::from_iter(others.iter().map(Value::to_string)).into();
                let answer = state.answer(&rest);
                state.commits.last_mut().unwrap().insert(NAME.into(), sample());
                Some(answer)
            }
            path if path == "preupload/main" || path.starts_with("tree/") => {
                let mut answer: Value = serde_json::from_slice(&state.answer(request).2).unwrap();
                let files = if answer.is_array() { &mut answer } else { &mut answer["files"] };
                for file in files.as_array_mut().unwrap().iter_mut().filter(|file| file["path"] == NAME) {
                    (file["uploadMode"], file["xetHash"], file["oid"]) =
                        (json!("xet"), json!(FILE_HASH), json!("0".repeat(40)));
                }
                reply(answer)
            }
            _ => None,
        }
    });
    assert_holds(publish(&project, &hub, "dist/v2", 0).stdout, ["Published v2"]);
    let stored = Vec::from_iter(hub.take_writes().into_iter().filter(|request| request.path.starts_with("/cas/")));
    assert!(stored.iter().all(|it| it.authorization.as_deref() == Some("Bearer for-xet")));
    assert_eq!(
        Vec::from_iter(stored.iter().map(|request| format!("{} {}", request.path, Digest::of(&request.body)))),
        [format!("/cas/v1/xorbs/default/{XORB_HASH} {XORB_SHA256}"), format!("/cas/v1/shards {SHARD_SHA256}")]
    );
    assert_holds(publish(&project, &hub, "dist/v2", 0).stdout, ["Kept v2"]);
}

#[test]
fn a_spent_quota_is_waited_out_unless_that_would_take_too_long() {
    let mut first = None;
    let server = Server::start(move |request| match first.get_or_insert_with(Instant::now).elapsed() {
        early if early < Duration::from_secs(1) => {
            Reply::new(429, "").header("RateLimit", r#""pages";r=9;t=999, "api"; r=0; t=0"#)
        }
        _ => plain().answer(request),
    });
    fetch(&Project::empty(), &server, "main").unwrap();
    assert_eq!(server.take_requests().iter().filter(|request| request.target.contains("/revision/")).count(), 2);

    let server = Server::start(|_| Reply::new(429, "").header("RateLimit", r#""api";r=0;t=3599"#));
    assert_holds(fetch(&Project::empty(), &server, "main").unwrap_err(), ["429", "a pause of 3600 s"]);
    assert_eq!(server.take_requests().len(), 1);
}
