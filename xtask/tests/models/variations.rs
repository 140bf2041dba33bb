//! Windows, longer RoPEs, Phi-3, and embedders with prompts or made from decoders, on every target that can hold them.
//!
//! `transformers.rs` holds each one's fp32 export and its reference to the libraries.

use std::path::Path;

use modelcut_manifests::Precision::{Fp16, Fp32, Int4, Int8};
use modelcut_manifests::export::{ExportOptions, Interface, Pooling};
use modelcut_manifests::smoke::Outcome::Pass;
use modelcut_manifests::{Calibration, Target};
use modelcut_reference::{self as reference, LanguageModel};
use modelcut_smoke::tasks::text_embedding::calls::embed;
use modelcut_smoke::tasks::text_generation::decoder::Decoder;
use serde_json::json;

use crate::catalogue::{last_token_embedder, phi4, variations};
use crate::exporting::{assert_refused, set_key};
use crate::gguf::running::export_with;
use crate::gguf::{self, SMOLLM};
use crate::harness::{Artifact, SHIPPED, assert_check, assert_passed, checkpoint, options, relative_error};
use crate::support::tokenizer::{BEGIN, END, IMAGE};
use crate::support::{Tiny, derived};

const SETTINGS: &str = "config_sentence_transformers.json";

fn named(name: &str) -> Tiny {
    variations().into_iter().find(|(known, _)| *known == name).unwrap().1
}

/// What the reference gives for 30 tokens, and the file.
fn outputs(artifact: &Artifact, session: modelcut_runtime::Session) -> [Vec<f32>; 2] {
    let (folder, mut session) = (&artifact.checkpoint, session);
    let tokens = Vec::from_iter([BEGIN].into_iter().chain((0..28).map(|index| 10 + index * 7)).chain([END]));
    if artifact.export.interface.is_embedder() {
        let expected = reference::Embedder::load(folder, None).unwrap().embed(&tokens).unwrap();
        return [expected, embed(&mut session, &tokens).unwrap().values];
    }
    let mut decoder = Decoder::new(session).unwrap();
    decoder.logits(&tokens[..29], 0).unwrap();
    [
        reference::Decoder::load(folder, 30).unwrap().logits(&tokens, 0).unwrap(),
        decoder.logits(&tokens[29..], 29).unwrap(),
    ]
}

#[test]
fn vulkan_turns_part_of_a_head_slides_a_window_and_pools_the_last_token() {
    for name in ["phi4", "qwen2-sliding", "qwen3-embedder"] {
        let artifact =
            Artifact::with_options(&named(name), &ExportOptions { backend: Target::Vulkan, ..options(Fp32) });
        let [expected, found] = outputs(&artifact, artifact.load_on(&*SHIPPED));
        assert!(relative_error(&found, &expected) < 1e-3, "{name}: {}", relative_error(&found, &expected));
    }
}

#[test]
fn llama_cpp_computes_what_a_gguf_file_can_hold() {
    let whole_window = named("mistral").set("sliding_window", 160);
    let others = ["phi4", "qwen3-yarn", "llama-yarn", "llama-bare", "qwen3-embedder"].map(|name| (name, named(name)));
    for (name, tiny) in others.into_iter().chain([("mistral", whole_window)]) {
        let folder = gguf::checkpoint(&tiny, SMOLLM);
        let artifact = export_with(folder.path(), &gguf::options(Fp16));
        let [expected, found] = outputs(&artifact, artifact.load_on(&artifact.runtime));
        assert!(relative_error(&found, &expected) < 5e-3, "{name}: {}", relative_error(&found, &expected));
    }
}

#[test]
fn what_llama_cpp_would_compute_differently_is_refused() {
    let other_ramp = json!({ "type": "yarn", "factor": 4.0, "beta_fast": 4 });
    let truncated = last_token_embedder().then(|folder| set_key(&folder.join(SETTINGS), "truncate_dim", json!(8)));
    for (tiny, words) in [
        (named("mistral"), "set `max_tokens` (--max-tokens) to 12"),
        (Tiny::new("qwen2").set("rope_scaling", other_ramp), "as YaRN's paper says"),
        (named("bert-prompted"), "a default prompt"),
        (truncated, "`truncate_dim`"),
    ] {
        assert_refused(checkpoint(&tiny).path(), &gguf::options(Fp16), words);
    }
}

#[test]
fn embedders_pass_however_the_app_calls_them() {
    for (name, precision) in [("qwen3-embedder", Int8), ("llama-embedder", Fp32), ("bert-prompted", Fp32)] {
        let result =
            Artifact::with_options(&named(name), &ExportOptions { max_tokens: Some(16), ..options(precision) }).smoke();
        assert_passed(name, &result);
        ["padding", "app-0.9", "app-0.10"].iter().for_each(|check| assert_check(&result, check, Pass, ""));
    }
}

#[test]
#[ignore = "takes a minute; docs/contributing.md has the command"]
fn each_passes_in_every_precision_on_the_shipped_library() {
    for (name, tiny) in variations() {
        // With random weights, a decoder may choose a spare row, for which the app has no token.
        let key = if tiny.config["text_config"].is_object() { "text_config.vocab_size" } else { "vocab_size" };
        let folder = checkpoint(&tiny.set(key, IMAGE));
        for (backend, precision) in [(Target::Xnnpack, Int8), (Target::Xnnpack, Int4), (Target::Vulkan, Fp16)] {
            let options =
                ExportOptions { backend, calibration: Calibration::Auto, max_tokens: Some(24), ..options(precision) };
            let result = Artifact::from_folder(folder.path(), &options).smoke_on(&*SHIPPED);
            assert_passed(&format!("{name} {backend} {precision}"), &result);
        }
    }
}

#[test]
fn long_rope_ends_where_its_frequencies_would_change() {
    let folder = checkpoint(&phi4());
    assert_eq!(modelcut_exporter::preview(folder.path(), &options(Fp32)).unwrap().interface.max_tokens(), Some(256));
    assert_refused(folder.path(), &ExportOptions { max_tokens: Some(257), ..options(Fp32) }, "1 to 256 tokens");
}

#[test]
fn a_decoder_without_its_head_is_an_embedder_once_its_pooling_is_known() {
    let folder = checkpoint(&Tiny::decoder_embedder("llama", &[]));
    assert_refused(folder.path(), &options(Fp32), "set `pooling` (--pooling)");
    let pooling = Some(Pooling::Last);
    let artifact = Artifact::from_folder(folder.path(), &ExportOptions { pooling, ..options(Fp32) });
    assert_eq!(artifact.export.interface, Interface::TextEmbedding { max_tokens: 48, width: 64, pooling });
    let expected = reference::Embedder::load(folder.path(), pooling).unwrap().embed(&[BEGIN, 50, 60]).unwrap();
    assert!(relative_error(&embed(&mut artifact.load(), &[50, 60]).unwrap().values, &expected) < 1e-4);
}

#[test]
fn a_prompt_a_cut_and_an_adapter_each_make_another_embedding_space() {
    let changes: [fn(&Path); 4] = [
        |_| {},
        derived::prompt_and_truncate,
        |folder| set_key(&folder.join(SETTINGS), "truncate_dim", json!(24)),
        |folder| derived::adapt(folder, json!({ "target_modules": ["value"] })),
    ];
    let spaces = changes.map(|change| {
        let folder = checkpoint(&Tiny::new("bert").then(change));
        let interface = modelcut_exporter::preview(folder.path(), &options(Fp32)).unwrap().interface;
        modelcut_exporter::embedding_space(folder.path(), &interface).unwrap().unwrap()
    });
    assert!((1..spaces.len()).all(|index| !spaces[..index].contains(&spaces[index])));
}
