//! The id of an embedding space, and `diff` between tags whose spaces differ.

use candle_core::{DType, Device, Tensor};
use modelcut_exporter::embedding_space;
use modelcut_manifests::export::Interface;
use serde_json::{Value, json};

use super::column;
use crate::assert_holds;
use crate::project::{MANIFEST, Project};
use crate::support::{Module, Tiny};

const MEAN: Module = Module::Pooling(&["mean_tokens"]);
const FIRST: Module = Module::Pooling(&["cls_token"]);

impl Project {
    fn amend(&self, file: &str, edit: impl FnOnce(&mut Value)) -> &Self {
        let mut value = self.json(file);
        edit(&mut value);
        self.write(file, value.to_string())
    }

    fn space(&self) -> String {
        let embedder = Interface::TextEmbedding { max_tokens: 1, width: 1, pooling: None };
        embedding_space(&self.path("tiny"), &embedder).unwrap().unwrap().to_string()
    }

    /// Releases the checkpoint as it stands, in fp32.
    fn cut_fp32(&self, tag: &str) {
        let manifest = MANIFEST.replace("    { backend = \"xnnpack\", precision = \"int8\" },\n", "");
        self.write("modelcut.toml", manifest);
        self.run(&format!("release --tag {tag}"), 0);
    }

    fn replace_checkpoint(&self, model: &Tiny) -> &Self {
        std::fs::remove_dir_all(self.path("tiny")).unwrap();
        model.write(self.path("tiny"));
        self
    }

    /// As a tag of 0.1.0.
    fn forget_space(&self, tag: &str) {
        let mut release = self.json(&format!("dist/{tag}/release.json"));
        release["models"][0].as_object_mut().unwrap().remove("embedding_space").unwrap();
        self.forge(&format!("dist/{tag}"), &release);
    }
}

/// No stored case has this word, so every reference vector stays as it was.
fn add_a_word(tokenizer: &mut Value) {
    let mut word = tokenizer["added_tokens"][6].clone();
    (word["id"], word["content"]) = (json!(263), json!("Zanzibar"));
    tokenizer["added_tokens"].as_array_mut().unwrap().push(word);
}

#[test]
fn the_id_is_the_same_in_every_version_since_apps_store_it() {
    let project = Project::empty();
    let tokenizer = json!({ "model": { "type": "WordLevel", "vocab": { "a": 0 }, "unk_token": "a" } });
    let module = |class| json!({ "path": if class == "Pooling" { "1" } else { "" }, "type": format!("sentence_transformers.{class}") });
    project.write("tiny/config.json", r#"{"model_type": "bert"}"#).write("tiny/tokenizer.json", tokenizer.to_string());
    project.write("tiny/modules.json", json!(["Transformer", "Pooling"].map(module)).to_string());
    project.write("tiny/1/config.json", r#"{"pooling_mode": "mean"}"#);
    let weights = Tensor::new(&[1f32, 0.5], &Device::Cpu).unwrap();
    for dtype in [DType::F32, DType::BF16] {
        weights.to_dtype(dtype).unwrap().save_safetensors("w", project.path("tiny/model.safetensors")).unwrap();
        assert_eq!(project.space(), "1d6519685f5bfc4d");
    }
}

#[test]
fn the_id_outlives_every_way_of_saving_a_model_and_no_change_to_its_vectors() {
    let bert = || Tiny::new("bert");
    let id = Project::embedder().space();
    for same in
        [bert().shards(3), bert().legacy_names(), bert().set("transformers_version", "9").set("is_decoder", false)]
    {
        assert_eq!(Project::of(&same).space(), id);
    }
    let saved = Project::embedder();
    saved.amend("tiny/tokenizer.json", |file| {
        file["truncation"] = json!({ "max_length": 9, "stride": 0, "strategy": "LongestFirst", "direction": "Right" });
        file.sort_all_objects();
    });
    saved.write("tiny/1_Pooling/config.json", "\u{feff}{\r\n\"pooling_mode\": \"mean\"}\r\n");
    assert_eq!(saved.write("tiny/sentence_bert_config.json", r#"{"max_seq_length": 20}"#).space(), id);

    let dense = |activation| Module::Dense { outputs: 64, activation, bias: true };
    let others = [
        bert().seed(2),
        bert().set("hidden_act", "relu"),
        bert().modules(&[FIRST, Module::Normalize]),
        bert().modules(&[MEAN]),
        bert().modules(&[MEAN, dense("Tanh"), Module::Normalize]),
        bert().modules(&[MEAN, dense("Identity"), Module::Normalize]),
        Tiny::new("clip"),
        Tiny::new("clip").seed(2),
    ];
    let mut ids = Vec::from_iter(others.iter().map(|model| Project::of(model).space()));
    ids.push(Project::embedder().amend("tiny/tokenizer.json", add_a_word).space());
    ids.push(Project::embedder().write("tiny/sentence_bert_config.json", r#"{"do_lower_case": true}"#).space());
    let brighter = |file: &mut Value| file["image_mean"] = json!([0.1, 0.1, 0.1]);
    ids.extend([Project::of(&Tiny::new("clip")).amend("tiny/preprocessor_config.json", brighter).space(), id]);
    assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), ids.len(), "{ids:?}");
}

#[test]
fn another_space_is_another_interface_whether_or_not_the_tags_have_ids() {
    let (project, bert) = (Project::embedder(), || Tiny::new("bert"));
    project.cut_fp32("v1");
    let id = project.space();
    assert_eq!(project.json("dist/v1/defaults.json")["models"][0]["embedding_space"], id);
    assert_holds(project.run("select dist/v1", 0).stdout, [&id]);
    let module = project.run("defaults --bundle dist/v1 --format typescript --url https://example.com", 0).stdout;
    assert_holds(module, [&id, "embeddingSpace"]);

    project.amend("tiny/tokenizer.json", add_a_word).cut_fp32("word");
    project.replace_checkpoint(&bert().set("transformers_version", "9")).cut_fp32("saved");
    project.replace_checkpoint(&bert().modules(&[FIRST, Module::Normalize])).cut_fp32("first");
    project.replace_checkpoint(&bert().modules(&[MEAN])).cut_fp32("long");

    for has_id in [true, false] {
        let diff = |tag, status| {
            let report =
                project.run(&format!("diff dist/v1 dist/{tag} --fail-on interface --format json"), status).json();
            column(&report["regressions"], "detail")
        };
        assert_eq!(diff("saved", 0), json!([]));
        assert_holds(diff("first", 1), ["another space", "the mean cosine between the tags' vectors is 0."]);
        assert_holds(diff("long", 1), ["another space", "times as long"]);
        assert_holds(diff("word", 1), ["another space", if has_id { &id } else { "its tokenizer differs" }]);
        if has_id {
            ["v1", "saved", "word", "first", "long"].iter().for_each(|tag| project.forget_space(tag));
        }
    }
}

#[test]
fn an_image_embedder_with_other_weights_has_another_space() {
    let project = Project::of(&Tiny::new("clip"));
    let cut = |tag| {
        let manifest = MANIFEST.replace("path = \"tiny\"", "path = \"tiny\"\nencoder = \"image\"");
        project.write("modelcut.toml", manifest.replace("    { backend = \"xnnpack\", precision = \"int8\" },\n", ""));
        project.run(&format!("release --tag {tag}"), 0);
    };
    cut("v1");
    project.replace_checkpoint(&Tiny::new("clip").seed(2));
    cut("v2");
    project.forget_space("v1");
    assert_holds(project.run("diff dist/v1 dist/v2 --fail-on interface", 1).stdout, ["another space", "mean cosine"]);
}

#[test]
fn a_prebuilt_embedder_keeps_its_space_with_its_first_case_and_its_tokenizer() {
    let project = Project::of_first_version();
    let manifest = String::from_utf8(project.read("modelcut.toml")).unwrap();
    project.write("modelcut.toml", manifest.split("[[models]]").next().unwrap());
    let cut = |tag: &str, status| {
        project.run(&format!("release --tag {tag}"), 0);
        let diff = project.run(&format!("diff dist/a dist/{tag} --fail-on interface"), status).stdout;
        (project.json(&format!("dist/{tag}/defaults.json"))["models"][0]["embedding_space"].take(), diff)
    };
    let (id, cases) = (cut("a", 0).0, project.read("cases.json"));
    assert!(id.is_string());
    project.amend("cases.json", |file| _ = file["cases"].as_array_mut().unwrap().pop());
    assert_eq!(cut("fewer", 0).0, id);

    project.write("cases.json", &cases).amend("cases.json", |file| _ = file["cases"].as_array_mut().unwrap().remove(1));
    let (other, diff) = cut("other", 1);
    assert_holds(diff, ["another space", other.as_str().unwrap()]);

    project.write("cases.json", cases).amend("tiny/tokenizer.json", |file| {
        file["normalizer"] = json!({ "type": "Sequence", "normalizers": [{ "type": "NFKC" }, { "type": "Lowercase" }] })
    });
    assert_holds(cut("folded", 1).1, ["another space", "its tokenizer differs"]);
}

#[test]
fn a_setting_beside_the_tokenizer_is_part_of_the_id_only_if_it_overrules_that() {
    let project = Project::embedder();
    let lowering =
        json!({ "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true });
    let plain = project.amend("tiny/tokenizer.json", |it| it["normalizer"] = lowering).space();
    let with = |lowers: bool| {
        project.write("tiny/tokenizer_config.json", json!({ "do_lower_case": lowers }).to_string()).space()
    };
    assert!(with(true) == plain && with(false) != plain);
}
