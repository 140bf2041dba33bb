//! Attention on XNNPACK: the cache, its windows, and heads that take turns.

use modelcut_formats::pte::read::Summary;
use modelcut_manifests::Precision::{Fp16, Fp32, Int8};
use modelcut_manifests::export::ExportOptions;
use modelcut_runtime::{Session, Tensor};
use modelcut_smoke::cosine;
use modelcut_smoke::tasks::text_embedding::calls::embed;

use crate::harness::{Artifact, SHIPPED, checkpoint, options, relative_error, scale_tensors};
use crate::support::Tiny;

fn read(session: &mut Session, tokens: impl IntoIterator<Item = u32>, position: usize) -> Vec<f32> {
    session.call("forward", &[Tensor::row(tokens), Tensor::position(position)]).unwrap().into_row().unwrap().values
}

fn planned_bytes(artifact: &Artifact, method: &str) -> u64 {
    Summary::read(&artifact.file).unwrap().method(method).unwrap().planned_bytes
}

#[test]
fn the_cache_is_fp16_only_under_rounded_layers_that_cannot_overflow_it() {
    let folder = checkpoint(&Tiny::new("llama"));
    let export = |precision| {
        let options = ExportOptions { prefill_chunk: Some(1), ..options(precision) };
        let artifact = Artifact::from_folder(folder.path(), &options);
        // Two layers keep 32 keys and 32 values for each of 192 tokens.
        (planned_bytes(&artifact, "forward") / (2 * 64 * 192), read(&mut artifact.load(), 5..20, 0))
    };
    let [(wide, exact), (rounded, _)] = [Fp16, Int8].map(export);
    scale_tensors(folder.path(), "v_proj.weight", 1e6);
    scale_tensors(folder.path(), "o_proj.weight", 1e-6);
    let (loud, logits) = export(Int8);
    assert_eq!([wide, rounded, loud], [4, 2, 3]);
    assert!(cosine(&logits, &exact) > 0.999);
}

#[test]
fn a_caller_may_go_back_further_than_a_window() {
    let options = ExportOptions { prefill_chunk: Some(5), ..options(Int8) };
    let artifact = Artifact::with_options(&Tiny::new("gemma4_text"), &options);
    for mut session in [artifact.load(), artifact.load_on(&*SHIPPED)] {
        read(&mut session, 3..33, 0);
        let expected = read(&mut session, 40..43, 30);
        read(&mut session, (0..100).map(|it| 7 + it % 40), 30);
        assert_eq!(read(&mut session, 40..43, 30), expected);
    }
}

#[test]
fn a_decoder_of_rows_keeps_no_copy_of_them() {
    let planned = |max_tokens| {
        let options = ExportOptions { max_tokens: Some(max_tokens), prefill_chunk: Some(2), ..options(Int8) };
        let artifact = Artifact::with_options(&Tiny::new("gemma4"), &options);
        ["token_embedding", "text_decoder"].map(|method| planned_bytes(&artifact, method))
    };
    let ([short, long], rows) = ([80, 160].map(planned), 80 * 4 * (64 + 5 * 32));
    assert!(long[0] - short[0] < rows * 11 / 10 && long[1] - short[1] < rows / 2, "{short:?}, {long:?}");
}

#[test]
fn heads_that_take_turns_give_the_same_vector() {
    // MPNet adds a bias of its own to each head.
    let folder = checkpoint(&Tiny::new("mpnet").set("max_position_embeddings", 1102));
    let [(together, expected), (apart, found)] = [40, 1100].map(|tokens| {
        let artifact =
            Artifact::from_folder(folder.path(), &ExportOptions { max_tokens: Some(tokens), ..options(Fp32) });
        let summary = Summary::read(&artifact.file).unwrap();
        let softmaxes = summary.delegates().filter_map(|it| it.operators.as_ref()?.get("XNNSoftmax")).sum::<usize>();
        let mut session = artifact.load_on(&*SHIPPED);
        embed(&mut session, &[5]).unwrap();
        (softmaxes, embed(&mut session, &[5, 9, 30, 11, 8]).unwrap().values)
    });
    assert!((together, apart) == (2, 8) && relative_error(&found, &expected) < 1e-5);
}
