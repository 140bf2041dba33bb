//! Text classifiers against the reference, and the reference against `transformers`.

use std::fs;

use modelcut_fetch::{Checkpoint, Freshness};
use modelcut_io::progress::Silent;
use modelcut_manifests::Precision::{Fp16, Fp32, Int8};
use modelcut_manifests::Target;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::smoke::Outcome::Pass;
use modelcut_reference as reference;
use modelcut_smoke::tasks::text_embedding::calls::embed;
use modelcut_text::Tokenizer;

use crate::harness::{
    Artifact, SHIPPED, assert_check, assert_failed, assert_passed, change_tensors, checkpoint, options, scale_tensors,
};
use crate::support::{Module, Tiny};

fn classifier() -> Tiny {
    Tiny::text_classifier(&["low", "middle", "high"])
}

#[test]
fn a_classifier_passes_on_the_sdk_and_on_the_shipped_library() {
    let result = Artifact::of(&classifier(), Fp32).smoke();
    assert_passed("fp32", &result);
    for check in ["padding", "app-0.9", "app-0.10", "labels", "top-1"] {
        assert_check(&result, check, Pass, "");
    }
    assert_passed("int8", &Artifact::of(&classifier(), Int8).smoke_on(&*SHIPPED));
    let on_gpu = ExportOptions { backend: Target::Vulkan, ..options(Fp16) };
    assert_passed(
        "vulkan",
        &Artifact::with_options(&classifier().set("max_position_embeddings", 16), &on_gpu).smoke_on(&*SHIPPED),
    );
}

#[test]
fn swapped_classes_scaled_logits_and_other_labels_fail() {
    let sound = Artifact::of(&classifier(), Fp32);
    let cases = sound.cases();
    let changed = |change: &dyn Fn(&std::path::Path)| {
        let folder = checkpoint(&classifier());
        change(folder.path());
        Artifact::from_folder(folder.path(), &options(Fp32)).smoke_against(&cases)
    };
    // The names of both layers of the head end alike, and only the last has three rows.
    let swapped = changed(&|folder| {
        change_tensors(folder, "classifier.weight", |it| if it.dim(0)? == 3 { it.roll(1, 0) } else { Ok(it.clone()) });
    });
    assert_failed(&swapped, "top-1", "and not");
    assert_failed(&swapped, "cosine", "all the texts together");
    assert_failed(&changed(&|folder| scale_tensors(folder, "classifier.weight", 1.1)), "magnitude", "off by");

    let config = sound.checkpoint.join("config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("high", "tall")).unwrap();
    assert_failed(&sound.smoke_against(&cases), "labels", "\"tall\" for \"high\"");
}

#[test]
fn a_head_that_ignores_the_text_fails_though_its_export_is_true() {
    let folder = checkpoint(&classifier());
    scale_tensors(folder.path(), "pre_classifier.weight", 0.0);
    assert_failed(&Artifact::from_folder(folder.path(), &options(Fp32)).smoke(), "contrast", "check its weights");
}

#[test]
fn what_does_not_choose_one_class_is_refused_and_an_embedder_stays_one() {
    let preview = |tiny: Tiny| modelcut_exporter::preview(checkpoint(&tiny).path(), &options(Fp32));
    assert_eq!(preview(Tiny::text_classifier(&["score"])).unwrap().interface.task(), "text-ranking");
    let several = classifier().set("problem_type", "multi_label_classification");
    assert!(preview(several).unwrap_err().to_string().contains("problem_type"));
    assert!(preview(classifier().modules(&[Module::Pooling(&["mean_tokens"])])).unwrap().interface.is_embedder());
}

/// The logits are those that the Hugging Face course prints for these two texts.
#[test]
#[ignore = "downloads 270 MB: cargo test --release --workspace --test models -- --ignored sst_2"]
fn the_reference_and_the_export_of_sst_2_give_the_logits_of_transformers() {
    let source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english".parse().unwrap();
    let folder = Checkpoint::fetch(&source, Freshness::Recent, &Silent).unwrap().dir;
    let (model, tokenizer) =
        (reference::Embedder::load_classifier(&folder).unwrap(), Tokenizer::open(&folder).unwrap());
    let artifact = Artifact::from_folder(&folder, &options(Fp32));
    let known = [
        ("I've been waiting for a HuggingFace course my whole life.", [-1.5607, 1.6123]),
        ("I hate this so much!", [4.1692, -3.3464]),
    ];
    for (text, expected) in known {
        let tokens = tokenizer.encode(text).unwrap();
        for found in [model.embed(&tokens).unwrap(), embed(&mut artifact.load(), &tokens).unwrap().values] {
            assert!(
                found.len() == 2 && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
                "{text}: {found:?}"
            );
        }
    }
    assert_passed("sst-2", &artifact.smoke());
}
