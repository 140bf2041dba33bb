//! The Hub client and the cache that it shares with `huggingface_hub`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use modelcut_fetch::{Checkpoint, Freshness, Hub};
use modelcut_io::Error;
use modelcut_io::progress::Silent;
use modelcut_manifests::Digest;
use serde_json::json;
use tempfile::TempDir;

use crate::server::{Reply, Repository, Server, git_id};
use crate::{assert_holds, names_in};

fn embedder() -> Repository {
    let modules = json!([{ "path": "" }, { "path": "1_Pooling" }, { "path": "2_Normalize" }]);
    Repository { files: Default::default() }
        .with("config.json", "{}")
        .with("tokenizer.json", "the tokenizer")
        .with("model.safetensors", "the weights")
        .with("modules.json", modules.to_string())
        .with("sentence_bert_config.json", "the length")
        .with("1_Pooling/config.json", "the pooling")
}

struct Client(TempDir);

impl Client {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn of(&self, server: &Server) -> Hub {
        Hub { endpoint: server.url.clone(), ..Hub::new(self.0.path()) }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join("models--org--model").join(path)
    }
}

fn fetch(hub: Hub, revision: &str, freshness: Freshness) -> Result<Checkpoint, Error> {
    hub.fetch(&format!("{}@{revision}", Repository::ID).parse().unwrap(), freshness, &Silent)
}

fn fetch_main(hub: Hub) -> Result<Checkpoint, Error> {
    fetch(hub, "main", Freshness::Current)
}

fn downloads(server: &Server) -> Vec<String> {
    let file = |target: &str| Some(target.split_once("/resolve/")?.1.split_once('/')?.1.to_owned());
    let mut files: Vec<String> = server.take_requests().iter().filter_map(|request| file(&request.target)).collect();
    files.sort();
    files
}

#[test]
fn only_what_an_export_needs_is_fetched_into_the_standard_layout() {
    let repository = embedder().with("pytorch_model.bin", "a pickle").with("onnx/config.json", "unrelated");
    let (client, server) = (Client::new(), repository.serve());
    let checkpoint = fetch_main(client.of(&server)).unwrap();

    assert_eq!(downloads(&server), Vec::from_iter(embedder().files.into_keys()));
    assert_eq!(fs::read_to_string(client.path("refs/main")).unwrap(), repository.commit());
    assert_eq!(checkpoint.dir, client.path("snapshots").join(repository.commit()));
    let link = |file| fs::read_link(checkpoint.dir.join(file)).unwrap().display().to_string();
    assert_eq!(link("model.safetensors"), format!("../../blobs/{}", Digest::of("the weights")));
    assert_eq!(link("1_Pooling/config.json"), format!("../../../blobs/{}", git_id(b"the pooling")));
    assert_eq!(names_in(&client.path("")), ["blobs", "refs", "snapshots", "trees"]);
}

#[test]
fn shards_come_from_the_index() {
    let index = json!({ "weight_map": { "a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors" } });
    let sharded = embedder().without("model.safetensors").with("model.safetensors.index.json", index.to_string());
    let half = sharded.with("1.safetensors", "one").with("unused.safetensors", "other");
    assert_holds(fetch_main(Client::new().of(&half.serve())).unwrap_err(), ["has no 2.safetensors"]);

    let server = half.with("2.safetensors", "two").serve();
    fetch_main(Client::new().of(&server)).unwrap();
    let shards: Vec<String> = downloads(&server).into_iter().filter(|file| file.ends_with(".safetensors")).collect();
    assert_eq!(shards, ["1.safetensors", "2.safetensors"]);
}

#[test]
fn paths_from_remote_files_cannot_leave_the_snapshot() {
    let index = |shard: &str| json!({ "weight_map": { "a": shard } }).to_string();
    let unsharded = || embedder().without("model.safetensors");
    for repository in [
        embedder().with("modules.json", r#"[{"path": "../.."}]"#).with("../../config.json", "outside"),
        unsharded().with("model.safetensors.index.json", index("../x")).with("../x", "outside"),
        unsharded().with("model.safetensors.index.json", index("/x")),
        unsharded().with("model.safetensors.index.json", index("..\\x")),
    ] {
        assert_holds(fetch_main(Client::new().of(&repository.serve())).unwrap_err(), ["not a plain path"]);
    }

    let repository = embedder();
    let server = Server::start(move |request| match request.target.contains("/tree/") {
        true => Reply::new(200, json!([{ "type": "file", "path": "config.json", "oid": "../../x" }]).to_string()),
        false => repository.answer(request),
    });
    assert_holds(fetch_main(Client::new().of(&server)).unwrap_err(), ["no checksum"]);
    let server = Server::start(|_| Reply::new(200, r#"{"sha": "../../x"}"#));
    assert_holds(fetch_main(Client::new().of(&server)).unwrap_err(), ["names no commit"]);
}

#[test]
fn a_cached_commit_needs_no_request_and_a_branch_needs_one() {
    let (client, server) = (Client::new(), embedder().serve());
    let requests = |revision: &str, freshness| {
        fetch(client.of(&server), revision, freshness).unwrap();
        server.take_requests().len()
    };
    assert_eq!(requests("main", Freshness::Recent), 8);
    assert_eq!(requests(&embedder().commit(), Freshness::Current), 0);
    assert_eq!(requests("main", Freshness::Current), 1);
    assert_eq!(requests("main", Freshness::Recent), 0);

    let branch = File::options().append(true).open(client.path("refs/main")).unwrap();
    branch.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert_eq!(requests("main", Freshness::Recent), 1);
}

#[test]
fn a_branch_that_moved_brings_only_the_files_that_changed() {
    let client = Client::new();
    fetch_main(client.of(&embedder().serve())).unwrap();
    let server = embedder().with("model.safetensors", "new weights").serve();
    let checkpoint = fetch_main(client.of(&server)).unwrap();
    assert_eq!(fs::read_to_string(checkpoint.dir.join("model.safetensors")).unwrap(), "new weights");
    assert_eq!(downloads(&server), ["model.safetensors"]);
}

#[test]
fn without_the_hub_a_branch_is_its_last_commit_and_that_is_said() {
    let (client, server) = (Client::new(), embedder().serve());
    let offline = || Hub { offline: true, ..client.of(&server) };
    assert_holds(fetch_main(offline()).unwrap_err(), ["org/model@main", "HF_HUB_OFFLINE"]);
    assert!(server.take_requests().is_empty());

    assert_eq!(fetch_main(client.of(&server)).unwrap().caveat, None);
    assert_holds(fetch_main(offline()).unwrap().caveat.unwrap(), [&embedder().commit()[..12], "HF_HUB_OFFLINE"]);
    let down = Server::start(|_| Reply::new(502, ""));
    assert_holds(fetch_main(client.of(&down)).unwrap().caveat.unwrap(), ["could not be asked", "502"]);
    assert_eq!(down.take_requests().len(), 1);
    let deleted = Server::start(|_| Reply::new(404, ""));
    assert_holds(fetch_main(client.of(&deleted)).unwrap_err(), ["check the id and the revision"]);
}

#[test]
fn another_clients_snapshot_serves_offline_unless_its_pooling_may_be_missing() {
    let (client, server) = (Client::new(), embedder().serve());
    let snapshot = fetch_main(client.of(&server)).unwrap().dir;
    let offline = || fetch_main(Hub { offline: true, ..client.of(&server) });
    fs::remove_dir_all(client.path("trees")).unwrap();
    offline().unwrap();

    fs::remove_file(snapshot.join("modules.json")).unwrap();
    assert_holds(offline().unwrap_err(), ["not wholly in the Hugging Face cache"]);
    let absent = client.path(".no_exist").join(embedder().commit());
    fs::create_dir_all(&absent).unwrap();
    fs::write(absent.join("modules.json"), "").unwrap();
    offline().unwrap();
}

#[test]
fn a_corrupt_download_never_enters_the_cache() {
    for (file, wrong) in [("model.safetensors", "the wEights"), ("tokenizer.json", "the tOkenizer")] {
        let (client, repository) = (Client::new(), embedder());
        let server = Server::start(move |request| match request.target.ends_with(file) {
            true => Reply::new(200, wrong),
            false => repository.answer(request),
        });
        assert_holds(fetch_main(client.of(&server)).unwrap_err(), [file, "not the pinned"]);
        for blob in names_in(&client.path("blobs")) {
            assert_ne!(fs::read_to_string(client.path("blobs").join(blob)).unwrap(), wrong);
        }
        assert!(!client.path("refs/main").exists());
        fetch_main(client.of(&embedder().serve())).unwrap();
    }
}

#[test]
fn damage_in_the_cache_is_mended_if_the_size_shows_it_and_refused_by_a_release_if_not() {
    let (client, server) = (Client::new(), embedder().serve());
    let weights = fetch_main(client.of(&server)).unwrap().dir.join("model.safetensors");
    fs::write(&weights, "the wei").unwrap();
    let checkpoint = fetch_main(client.of(&server)).unwrap();
    assert_eq!(checkpoint.record(&Silent).unwrap().files["model.safetensors"].sha256, Digest::of("the weights"));

    fs::write(&weights, "the wEights").unwrap();
    assert_holds(checkpoint.record(&Silent).unwrap_err(), ["has changed since it was downloaded", "blobs"]);
}

#[test]
fn the_token_goes_to_the_hub_and_to_no_other_server() {
    let repository = embedder();
    // It redirects once more within itself, where a client that only compares neighbours would add the token again.
    let elsewhere = Server::start(move |request| match request.target.strip_prefix("/first") {
        Some("/page-2") => Reply::new(200, repository.tree().to_string()),
        Some(rest) => Reply::new(302, "").header("Location", rest),
        None => repository.answer(request),
    });
    let (repository, other) = (embedder(), format!("{}/first", elsewhere.url));
    let hub = Server::start(move |request| match &request.target {
        target if target.contains("/resolve/") => Reply::new(302, "").header("Location", &format!("{other}{target}")),
        target if target.contains("/tree/") => {
            Reply::new(200, "[]").header("Link", &format!("<{other}/page-2>; rel=\"next\""))
        }
        _ => repository.answer(request),
    });
    fetch_main(Hub { token: Some("hf_secret".to_owned()), ..Client::new().of(&hub) }).unwrap();

    assert!(hub.take_requests().iter().all(|request| request.headers["authorization"] == "Bearer hf_secret"));
    let requests = elsewhere.take_requests();
    assert_eq!(requests.len(), 1 + 2 * embedder().files.len());
    assert!(!format!("{requests:?}").contains("hf_secret"), "{requests:?}");
}

#[test]
fn a_refusal_says_what_to_do_and_keeps_the_token_out() {
    let gated = Server::start(|_| Reply::new(401, "hf_secret"));
    assert_holds(fetch_main(Client::new().of(&gated)).unwrap_err(), ["401", "needs HF_TOKEN"]);
    let error = fetch_main(Hub { token: Some("hf_secret".to_owned()), ..Client::new().of(&gated) }).unwrap_err();
    assert!(!format!("{error:?}").contains("hf_secret"));

    let pickled = embedder().without("model.safetensors").with("pytorch_model.bin", "a pickle");
    assert_holds(fetch_main(Client::new().of(&pickled.serve())).unwrap_err(), ["convert the weights to safetensors"]);
    let portal = Server::start(|_| Reply::new(200, "<html>Sign in to the network</html>"));
    assert_holds(fetch_main(Client::new().of(&portal)).unwrap_err(), ["is not a Hub's", "HF_ENDPOINT"]);
}

#[test]
fn what_is_named_in_place_of_a_model_is_told_apart() {
    let project = crate::project::Project::empty();
    project.write("lora/adapter_config.json", "{}").write("trainer/checkpoint-500/config.json", "{}");
    for (folder, words) in [("lora", "is an adapter"), ("trainer", "holds the model: checkpoint-500")] {
        assert_holds(project.run(&format!("export ./{folder} --precision int8 -o out.pte"), 2).stderr, [words]);
    }
}
