//! `export` and `runtime build`, and the environment that they and `init` obey.

use std::process::Command;
use std::{env, fs};

use serde_json::json;

use crate::project::{Project, run};
use crate::server::{Reply, Repository, Server};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const FROM_HUB: &str = "export org/model --backend xnnpack --precision int8 -o hub.pte";

/// The project's checkpoint, as a repository on a Hub.
fn published(project: &Project) -> Repository {
    let files = names_in(&project.path("tiny")).into_iter().filter(|name| name.contains('.'));
    let files = files.chain(["1_Pooling/config.json".to_owned()]);
    Repository { files: files.map(|name| (name.clone(), project.read(&format!("tiny/{name}")))).collect() }
}

/// A command that knows no Hub but `hub`, and no token, cache or proxy of the person who runs the tests.
fn using(hub: &Server, project: &Project, arguments: &str) -> Command {
    let mut command = project.command(arguments);
    command.env_clear().env("HF_ENDPOINT", &hub.url).env("HF_HOME", project.path("hf"));
    command
}

#[test]
fn an_encoder_that_names_no_pooling_is_refused_until_the_user_does() {
    let project = Project::of(&Tiny::new("bert").modules(&[]));
    let export =
        |options: &str, status| project.run(&format!("export tiny --precision fp32 -o a.pte{options}"), status);
    assert_holds(export("", 2).stderr, ["modules.json: it is missing", "--pooling"]);
    assert_holds(export(" --pooling CLS --format json", 0).stdout, [r#""pooling": "cls""#]);
}

#[test]
fn an_export_takes_its_options_and_says_what_it_made() {
    let project = Project::of(&Tiny::new("llama"));
    let options = "--calibration none --max-tokens 64 --prefill-chunk 16 --layer *.q_proj=fp16 --format json";
    let report =
        project.run(&format!("export tiny --backend xnnpack --precision 8da4w -o out/a.pte {options}"), 0).json();
    assert_eq!(report["bytes"], project.read("out/a.pte").len());
    let export = &report["export"];
    assert_eq!([&export["interface"]["context"], &export["interface"]["prefill_chunk"]], [64, 16]);
    assert_eq!(export["layers"], json!([{ "pattern": "*.q_proj", "precision": "fp16" }]));
    assert_eq!(export["calibration"], json!(null));
}

#[test]
fn a_bad_export_writes_nothing_and_destroys_nothing() {
    let project = Project::embedder();
    let weights = project.read("tiny/model.safetensors");
    for (arguments, words) in [
        ("tiny --precision int9 -o a.pte", "did you mean `int8`?"),
        ("./tinny --precision int8 -o a.pte", "there is no folder"),
        ("tiny/model.safetensors --precision int8 -o a.pte", "or the checkpoint's folder"),
        ("tiny/1_Pooling --precision int8 -o a.pte", "has no model.safetensors"),
        ("tiny --precision int8 -o tiny/model.safetensors", "is a file of the checkpoint"),
    ] {
        assert_holds(project.run(&format!("export {arguments}"), 2).stderr, [words]);
    }
    assert!(project.read("tiny/model.safetensors") == weights && !project.path("a.pte").exists());
}

#[test]
fn a_model_from_the_hub_exports_as_from_its_folder_and_then_needs_no_network() {
    let project = Project::embedder();
    let hub = published(&project).serve();
    run(using(&hub, &project, FROM_HUB).env("HF_TOKEN", "hf_secret\n"), 0);
    assert!(hub.take_requests().iter().all(|request| request.headers["authorization"] == "Bearer hf_secret"));
    assert!(project.path("hf/hub/models--org--model/refs/main").exists());
    project.run("export tiny --precision int8 -o folder.pte", 0);
    assert!(project.read("hub.pte") == project.read("folder.pte"));

    fs::remove_file(project.path("hub.pte")).unwrap();
    let refresh = || using(&hub, &project, &format!("{FROM_HUB} --refresh"));
    assert_holds(run(refresh().env("HF_HUB_OFFLINE", "1"), 0).stderr, ["org/model@main is taken to be"]);
    assert!(hub.take_requests().is_empty() && project.path("hub.pte").exists());

    project.write("hf/token", "hf_saved\n");
    run(&mut refresh(), 0);
    assert_eq!(hub.take_requests()[0].headers["authorization"], "Bearer hf_saved");
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let project = Project::embedder();
    let (hub, proxy) = (Server::start(|_| Reply::new(403, "")), published(&project).serve());
    run(using(&hub, &project, FROM_HUB).env("HTTP_PROXY", &proxy.url).env("NO_PROXY", "127.0.0.1"), 2);
    assert_eq!([hub.take_requests().len(), proxy.take_requests().len()], [1, 0]);

    run(using(&hub, &project, FROM_HUB).env("HTTP_PROXY", &proxy.url), 0);
    assert!(hub.take_requests().is_empty());
    assert!(proxy.take_requests()[0].target.starts_with(&hub.url));
}

#[test]
fn init_pins_the_commit_if_the_hub_can_be_asked() {
    let repository = published(&Project::embedder());
    let (hub, online, offline) = (repository.serve(), Project::empty(), Project::empty());
    run(&mut using(&hub, &online, "init org/model"), 0);
    assert_holds(String::from_utf8_lossy(&online.read("modelcut.toml")), [&repository.commit()]);
    assert_holds(run(using(&hub, &offline, "init org/model").env("HF_HUB_OFFLINE", "1"), 0).stderr, ["unpinned"]);
    assert_holds(run(&mut using(&hub, &offline, "plan"), 0).stdout, ["org/model@main", "can move"]);
}

#[test]
fn runtime_build_makes_a_runner_or_says_what_to_install() {
    let project = Project::empty();
    let report = project.run("runtime build --format json", 0).json();
    assert_eq!(report["commit"], "4776f71b6f0daa5dfc7d758d5836fc1cc0d40154");
    assert!(project.path(report["runner"].as_str().unwrap()).is_file());

    let path = env::var_os("PATH").unwrap();
    let compiler = env::split_paths(&path).map(|folder| folder.join("c++")).find(|file| file.exists()).unwrap();
    let mut bare = project.command("runtime build");
    bare.env("PATH", project.path("nothing")).env("CXX", compiler).env("MODELCUT_CACHE", project.path("cache"));
    assert_holds(run(&mut bare, 2).stderr, ["pypi:executorch==1.6.0", "install Python 3 with pip"]);
}

#[test]
fn the_graph_is_printed_with_or_without_a_file() {
    let project = Project::of(&Tiny::new("llama"));
    let options = "--print-graph --max-tokens 64 --prefill-chunk 16";
    let lines = [
        "method forward, 16 tokens at once\n  %0: i64[1, tokens:1..64] = Input(Tokens)  # input\n",
        "f32[1, tokens:1..64, 32] = Linear %4  # model.layers.0.self_attn.k_proj, fp16\n",
        // The last layer has been narrowed to the last token.
        "f32[1, 96] = Activation(Silu)",
    ];
    let before = names_in(&project.path(""));
    assert_holds(project.run(&format!("export tiny {options}"), 0).stdout, lines);
    assert_eq!(names_in(&project.path("")), before);

    let both = project.run(&format!("export tiny {options} --precision int8 -o printed.pte"), 0);
    assert_holds(both.stdout, ["k_proj, int8\n", "Wrote printed.pte"]);
    project.run("export tiny --max-tokens 64 --prefill-chunk 16 --precision int8 -o plain.pte", 0);
    assert!(project.read("printed.pte") == project.read("plain.pte"));
    assert_holds(project.run("export tiny -o a.pte", 2).stderr, ["--precision"]);
    assert_holds(project.run("export tiny --precision int8", 2).stderr, ["--output"]);
}
