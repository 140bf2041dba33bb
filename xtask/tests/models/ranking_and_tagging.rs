//! Rerankers and token classifiers: that they pass, that their gates can fail, and the two published ones.

use std::path::Path;

use modelcut_fetch::{Checkpoint, Freshness};
use modelcut_io::progress::Silent;
use modelcut_manifests::Precision::{Fp16, Fp32, Int8};
use modelcut_manifests::Target;
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};
use modelcut_manifests::smoke::{Cases, SmokeResult};
use modelcut_reference::Embedder;
use modelcut_smoke::tasks::text_embedding::calls::{Rows, embed};
use modelcut_text::Tokenizer;
use serde_json::json;

use crate::catalogue::{reranker, tagger};
use crate::exporting::{assert_refused, set_key};
use crate::harness::{
    Artifact, SHIPPED, assert_check, assert_failed, assert_passed, change_tensors, checkpoint, options, relative_error,
    scale_tensors,
};
use crate::support::tokenizer::{BEGIN, END, PAD};
use crate::support::{Module, Tiny};

/// The smoke test of the model once it is changed, on the cases of the model as it was.
fn changed(tiny: &Tiny, cases: &Cases, change: fn(&Path)) -> SmokeResult {
    Artifact::of(&tiny.clone().then(change), Fp32).smoke_against(cases)
}

#[test]
fn a_reranker_passes_and_one_that_ranks_otherwise_or_ignores_the_token_types_fails() {
    let (tiny, sound) = (reranker("bert"), Artifact::of(&reranker("bert"), Int8));
    assert_eq!(sound.export.interface, Interface::TextRanking { max_tokens: 48, token_types: true });
    let (result, cases) = (sound.smoke_on(&*SHIPPED), sound.cases());
    assert_passed("int8", &result);
    ["ranking", "padding", "app-0.9"].iter().for_each(|check| assert_check(&result, check, Pass, ""));

    assert_failed(
        &changed(&tiny, &cases, |folder| scale_tensors(folder, "classifier.weight", -1.0)),
        "ranking",
        "mean nDCG",
    );
    let one_type =
        |folder: &Path| change_tensors(folder, "token_type_embeddings.weight", |it| it.narrow(0, 0, 1)?.repeat((2, 1)));
    assert_failed(&changed(&tiny, &cases, one_type), "cosine", "all the pairs together");
}

#[test]
fn a_cross_encoder_as_sentence_transformers_saves_it_is_a_reranker() {
    let folder = checkpoint(&reranker("roberta").set("type_vocab_size", 1).modules(&[Module::Normalize]));
    set_key(&folder.path().join("config_sentence_transformers.json"), "model_type", json!("CrossEncoder"));
    assert_refused(folder.path(), &options(Fp32), "Normalize` is not implemented");
    crate::support::derived::edit(&folder.path().join("modules.json"), |list| *list = json!([list[0]]));
    let interface = modelcut_exporter::preview(folder.path(), &options(Fp32)).unwrap().interface;
    assert_eq!(interface, Interface::TextRanking { max_tokens: 48, token_types: false });
}

#[test]
fn a_tagger_passes_and_one_that_finds_other_entities_fails() {
    let tiny = tagger("bert").set("max_position_embeddings", 24);
    let sound = Artifact::of(&tiny, Int8);
    let (result, cases) = (sound.smoke_on(&*SHIPPED), sound.cases());
    assert_passed("int8", &result);
    ["entities", "top-1", "padding", "app-0.9"].iter().for_each(|check| assert_check(&result, check, Pass, ""));
    assert_check(&result, "privacy-filter", NotRun, "not BIOES");

    let swapped = changed(&tiny, &cases, |folder| change_tensors(folder, "classifier.weight", |it| it.roll(2, 0)));
    assert_failed(&swapped, "entities", "it lacks");
    assert_failed(&swapped, "top-1", "and not");
}

#[test]
fn a_tagger_for_the_privacy_filter_takes_a_full_window_without_special_tokens() {
    let labels = ["O", "B-name", "I-name", "E-name", "S-name"];
    let folder =
        checkpoint(&Tiny::with_head("roberta", "ForTokenClassification", &labels).set("max_position_embeddings", 26));
    let artifact = Artifact::from_folder(folder.path(), &options(Fp32));
    assert_eq!(artifact.export.interface, Interface::TokenClassification { max_tokens: 22, classes: 5 });
    let result = artifact.smoke();
    assert_passed("BIOES", &result);
    assert_check(&result, "privacy-filter", Pass, "BIOES");
    assert_refused(folder.path(), &ExportOptions { max_tokens: Some(24), ..options(Fp32) }, "1 to 22 tokens");
}

#[test]
fn both_agree_with_the_reference_on_vulkan() {
    let (tokens, types) = ([BEGIN, 50, 60, END, 70, 80, END], [0, 0, 0, 0, 1, 1, 1]);
    let on_gpu = |tiny: Tiny, types: &[u32], load: fn(&Path) -> Result<Embedder, modelcut_io::Error>| {
        let artifact = Artifact::with_options(&tiny, &ExportOptions { backend: Target::Vulkan, ..options(Fp16) });
        let found = Rows::padded(&tokens, PAD, 3).with_types(types).call(&mut artifact.load_on(&*SHIPPED)).unwrap();
        relative_error(&found.values, &load(&artifact.checkpoint).unwrap().embed_pair(&tokens, types).unwrap())
    };
    assert!(on_gpu(reranker("bert"), &types, Embedder::load_classifier) < 0.01);
    assert!(on_gpu(tagger("bert"), &[], Embedder::load_tagger) < 0.01);
}

fn published(id: &str) -> (Artifact, Tokenizer) {
    let folder = Checkpoint::fetch(&id.parse().unwrap(), Freshness::Recent, &Silent).unwrap().dir;
    (Artifact::from_folder(&folder, &options(Fp32)), Tokenizer::open(&folder).unwrap())
}

/// The logits are those of `transformers` 5.27.
#[test]
#[ignore = "downloads 520 MB; docs/contributing.md has the command"]
fn the_published_models_give_the_logits_of_transformers() {
    let (artifact, tokenizer) = published("cross-encoder/ms-marco-MiniLM-L6-v2");
    let (tokens, types) =
        tokenizer.encode_pair("how many legs does a spider have", "A spider has eight legs.").unwrap();
    let of_reference = Embedder::load_classifier(&artifact.checkpoint).unwrap().embed_pair(&tokens, &types).unwrap();
    for found in [of_reference, Rows::unpadded(&tokens).with_types(&types).call(&mut artifact.load()).unwrap().values] {
        assert!(relative_error(&found, &[10.0748]) < 1e-4, "{found:?}");
    }

    let (artifact, tokenizer) = published("dslim/bert-base-NER");
    let tokens = tokenizer.encode("to Paris").unwrap();
    let of_reference = Embedder::load_tagger(&artifact.checkpoint).unwrap().embed(&tokens).unwrap();
    for found in [of_reference, embed(&mut artifact.load(), &tokens).unwrap().values] {
        let of_paris = [-0.5433, -0.5871, -2.2817, -0.8764, -2.6077, -0.0917, -1.5773, 9.0441, -1.8518];
        assert!(relative_error(&found[2 * 9..3 * 9], &of_paris) < 1e-4, "{found:?}");
    }
}
