//! The forms of four bits, in layers and in tables, on the SDK and on the app's own libraries.

use modelcut_formats::pte::read::{Group, Summary};
use modelcut_manifests::Precision::{self, Fp32, Int4, Int4G64, Int4G128, Int4G256, Int4Row, Int8};
use modelcut_manifests::export::{ExportOptions, LayerPrecision, WeightRole};
use modelcut_manifests::smoke::Outcome;
use modelcut_runtime::{Session, Tensor};
use modelcut_smoke::cosine;

use crate::graphs::bounded;
use crate::harness::{Artifact, SHIPPED, assert_check, assert_failed, assert_passed, checkpoint, host, options};
use crate::support::Tiny;
use crate::support::onnx::{F32, Graph, I64};

fn with_layers(precision: Precision, layers: &[(&str, Precision)]) -> ExportOptions {
    let layers = layers.iter().map(|&(pattern, precision)| LayerPrecision { pattern: pattern.to_owned(), precision });
    ExportOptions { layers: layers.collect(), ..options(precision) }
}

/// Kernels differ between several rows and one, so this has the logits of both.
fn logits(mut session: Session) -> Vec<f32> {
    let mut call = |tokens, position| {
        session.call("forward", &[Tensor::row(tokens), Tensor::position(position)]).unwrap().into_row().unwrap().values
    };
    [call(5..24, 0), call(30..31, 19)].concat()
}

/// No width is a multiple of any group, and the widest layer has several of each.
#[test]
fn each_form_is_right_on_odd_widths_with_a_tied_table() {
    let tiny = Tiny::new("llama").set("hidden_size", 72).set("head_dim", 18).set("intermediate_size", 300);
    let folder = checkpoint(&tiny.set("tie_word_embeddings", true).set("mlp_bias", true));
    let exact = logits(Artifact::from_folder(folder.path(), &options(Fp32)).load());
    for form in Precision::INT4 {
        let artifact = Artifact::from_folder(folder.path(), &with_layers(form, &[("*embed_tokens", form)]));
        let [sdk, shipped] = [artifact.load(), artifact.load_on(&*SHIPPED)].map(logits);
        let [kept, agreed] = [&exact, &shipped].map(|other| cosine(&sdk, other));
        assert!(kept > 0.95 && agreed > 0.9995, "{form}: {kept}, {agreed}");
    }
}

/// Layers of different forms read one rounded input, which arm64 packs in each kernel's own way.
#[test]
fn all_forms_in_one_file_are_right_on_arm64() {
    let layers = [
        ("*.q_proj", Int4G64),
        ("*.k_proj", Int4Row),
        ("*.v_proj", Int8),
        ("*.o_proj", Int4G256),
        ("*.gate_proj", Int4Row),
        ("*.0.mlp.down_proj", Int4G128),
        ("*.1.mlp.down_proj", Int4Row),
        ("*embed_tokens", Int4Row),
    ];
    let tiny = Tiny::new("gemma4_text").set("intermediate_size", 138);
    let artifact = Artifact::with_options(&tiny, &with_layers(Int4, &layers));
    let expected = logits(artifact.load());
    for (abi, library) in [("x86_64", &*SHIPPED), ("arm64", &host("0.9.2", "arm64-v8a"))] {
        let agreed = cosine(&logits(artifact.load_on(library)), &expected);
        assert!(agreed > 0.995, "{abi}: {agreed}");
    }
}

/// Gemma's rows hold those of both its tables, and are gathered from several chunks.
#[test]
fn a_tables_rows_come_back_within_a_step() {
    let folder = checkpoint(&Tiny::new("gemma4"));
    let rows = |mut session: Session| {
        let mut embed = |ids| session.call("token_embedding", &[Tensor::row(ids)]).unwrap().into_floats(3).unwrap();
        let ((shape, long), (_, short)) = (embed(3..20), embed(40..43));
        assert_eq!(shape, [1, 17, 64 + 5 * 32]);
        [long.values, short.values].concat()
    };
    let exact = rows(Artifact::from_folder(folder.path(), &options(Fp32)).load());
    let step = exact.iter().fold(0.0, |largest, value| value.abs().max(largest)) / 7.0;
    for [own, words] in [[Int4, Int4Row], [Int4G64, Int4G256], [Int4Row, Int4G128]] {
        let options = ExportOptions { prefill_chunk: Some(7), ..with_layers(own, &[("*embed_tokens", words)]) };
        let artifact = Artifact::from_folder(folder.path(), &options);
        let found = rows(artifact.load());
        assert_eq!(rows(artifact.load_on(&*SHIPPED)), found);
        assert!(found.iter().zip(&exact).all(|(a, b)| (a - b).abs() < 2.0 * step) && cosine(&found, &exact) > 0.99);
        let mut session = artifact.load();
        assert!(session.call("token_embedding", &[Tensor::row([1 << 20])]).is_err());
    }
}

#[test]
fn a_graph_of_tokens_takes_the_forms_too() {
    let graph = Graph::new().input("input_ids", I64, "1,n").weight("table", &[5000, 40]);
    let graph = graph.node("Gather", "table,input_ids", "x").weight("up", &[40, 150]).node("MatMul", "x,up", "a");
    let graph = graph.weight("down", &[150, 40]).node("MatMul", "a,down", "y").output("y", F32, "*");
    for (form, group) in [(Int4G64, Group::Columns(64)), (Int4Row, Group::Row)] {
        let options = ExportOptions { onnx: bounded("n=1..9").onnx, ..with_layers(form, &[("*", form)]) };
        let artifact = Artifact::of_graph(&graph, &options);
        let weights = Summary::read(&artifact.file).unwrap().weights;
        assert_eq!(Vec::from_iter(weights.iter().filter_map(|weight| weight.group)), [group; 3]);
        assert_passed("the SDK", &artifact.smoke());
        assert_passed("the shipped library", &artifact.smoke_on(&*SHIPPED));
    }
}

#[test]
fn a_record_that_states_other_groups_fails() {
    let mut artifact = Artifact::with_options(&Tiny::new("bert"), &with_layers(Int4Row, &[("*word_emb*", Int4G64)]));
    let (cases, honest) = (artifact.cases(), artifact.export.weights.clone());
    assert_check(&artifact.examine(&cases), "label", Outcome::Pass, "are 8da4w-row");
    // Each has as many weights with its padding as the form that the file holds.
    for (role, label) in [(WeightRole::Layer, Int4), (WeightRole::Vocabulary, Int4Row)] {
        (artifact.export.weights, artifact.precision) = (honest.clone(), label);
        artifact.export.weights.iter_mut().filter(|it| it.role == role).for_each(|it| it.precision = Int4);
        assert_failed(&artifact.examine(&cases), "label", "in 8da4w, which does not fit");
    }
}
