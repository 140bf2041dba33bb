//! A LoRA adapter in a folder of its own: where its base comes from, and that both are pinned.

use std::fs;

use serde_json::json;

use crate::assert_holds;
use crate::project::{MANIFEST, Project, run};
use crate::server::Repository;
use crate::support::{Tiny, derived};

/// The base is in `tiny`, and the adapter in `lora`.
fn adapted(base: &str) -> Project {
    let project = Project::embedder();
    derived::adapt(&project.path("tiny"), json!({ "target_modules": ["value"], "base_model_name_or_path": base }));
    assert_holds(project.run("export tiny --precision fp32 -o both.pte", 2).stderr, ["adapter", "tiny"]);
    fs::create_dir(project.path("lora")).unwrap();
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        fs::rename(project.path("tiny").join(file), project.path("lora").join(file)).unwrap();
    }
    project
}

#[test]
fn an_adapter_is_released_on_the_base_that_it_names_and_the_lock_pins_both() {
    let (project, base) = (adapted(Repository::ID), Repository::of(&Tiny::new("bert")));
    let (hub, moved) = (base.serve(), base.clone().with("tokenizer_config.json", "{}").serve());
    let on = |hub, arguments, status| {
        let mut command = project.on_hub(hub, arguments);
        project.write("modelcut.toml", MANIFEST.replace("tiny", "lora"));
        run(&mut command, status)
    };
    on(&hub, "release", 0);
    let source = project.json("dist/v1/release.json")["models"][0]["source"].take();
    assert_holds(&source["files"], ["adapter_model.safetensors"]);
    assert_holds(&source["base"], [Repository::ID, &base.commit(), "model.safetensors"]);
    assert_holds(project.lock(), ["model lora", "model lora base", &base.commit()]);
    project.run("verify dist/v1", 0);

    on(&hub, "update --check", 0);
    assert_holds(on(&moved, "update --check", 1).stdout, ["model lora base"]);
    // The release keeps to the commit that is pinned.
    on(&moved, "release --locked --tag v2", 0);
    assert_eq!(project.json("dist/v2/release.json")["models"][0]["source"], source);
    derived::edit(&project.path("lora/adapter_config.json"), |settings| settings["lora_alpha"] = 1.into());
    assert_holds(on(&hub, "update --check", 1).stdout, ["model lora"]);
}

#[test]
fn a_base_that_is_not_found_can_be_named_and_only_an_adapter_has_one() {
    let project = adapted("/home/trainer/models/tiny");
    assert_holds(
        project.run("export lora --precision fp32 -o lora.pte", 2).stderr,
        ["/home/trainer/models/tiny", "--base"],
    );
    project.run("export lora --base tiny --precision fp32 -o lora.pte", 0);
    project.run("export tiny --precision fp32 -o tiny.pte", 0);
    assert_ne!(project.read("lora.pte"), project.read("tiny.pte"));
    assert_holds(project.run("export tiny --base tiny --precision fp32 -o no.pte", 2).stderr, ["is no adapter"]);
    assert_holds(project.run("export lora --base lora --precision fp32 -o no.pte", 2).stderr, ["cannot be a base"]);

    project.write("modelcut.toml", MANIFEST.replace(r#"path = "tiny""#, "path = 'lora'\nbase = './tiny'"));
    project.run("update", 0);
    assert_holds(project.write("tiny/tokenizer_config.json", "{}").run("update --check", 1).stdout, ["lora base"]);
}
