//! What a file does at its limits: with an id that has no row, a long text in one call, and a full context.

use modelcut_formats::pte::read::Summary;
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::{Precision, Target};
use modelcut_runtime::{Executor, Failure, Tensor};
use modelcut_smoke::tasks::text_generation::decoder::Decoder;

use crate::harness::{Artifact, RUNTIME, options};
use crate::support::Tiny;
use crate::support::tokenizer::VOCABULARY;

/// One of each way to look a token up.
const READERS: [&str; 6] = ["bert", "clip_text_model", "llama", "gemma4_text", "idefics3", "whisper"];
/// One of each way to keep the past.
pub const DECODERS: [&str; 4] = ["llama", "gemma4_text", "lfm2", "idefics3"];

pub fn assert_bad_ids_fail_the_call(artifact: &Artifact, executor: &dyn Executor) {
    // The runner ends when a call fails.
    let call = |id: i64| {
        let mut session = artifact.load_on(executor);
        let (ids, start) = (Tensor::I64 { shape: vec![1, 1], data: vec![id] }, Tensor::position(0));
        match artifact.export.interface {
            Interface::TextEmbedding { .. } => session.call("forward", &[ids, Tensor::row([1])]),
            Interface::VisionLanguage { .. } => session.call("token_embedding", &[ids]),
            Interface::SpeechToText { frames, width, .. } => {
                let heard = Tensor::F32 { shape: vec![1, frames, width], data: vec![0.0; frames * width] };
                session.call("decode", &[ids, start, heard])
            }
            _ => session.call("forward", &[ids, start]),
        }
    };
    let name = format!("{} {}", artifact.export.architecture, artifact.precision);
    let rows = match artifact.export.interface {
        Interface::SpeechToText { vocabulary, .. } | Interface::VisionLanguage { vocabulary, .. } => vocabulary as i64,
        _ => VOCABULARY.into(),
    };
    call(rows - 1).unwrap();
    for id in [rows, -1, 1 << 32] {
        assert!(matches!(call(id), Err(Failure::Refused { .. })), "{name} with id {id}");
    }
}

/// `decoder` reads 24 tokens at once, and holds 100.
pub fn assert_takes_a_whole_context(mut decoder: Decoder) {
    // By these two, upstream's runner knows that the context has an end.
    assert_eq!((decoder.longest_call, decoder.prefill_chunk), (100, 24));
    let tokens: Vec<u32> = (0..100).map(|index| 10 + index * 7 % 250).collect();
    for (start, end) in [(0, 100), (3, 51), (51, 76), (76, 100), (0, 5)] {
        let [at_once, in_chunks] = [100, 24].map(|longest_call| {
            decoder.longest_call = longest_call;
            decoder.feed(&tokens[start..end], start).unwrap().values
        });
        assert_eq!(at_once, in_chunks, "from {start} to {end}");
    }

    // An app reads a reply that fills the context again, with the tokens that end the turn.
    let mut read = |length: usize| {
        let (session, ids) = (&mut decoder.session, Tensor::row(tokens[..length].iter().copied()));
        if !session.has_method("text_decoder") {
            return session.call("forward", &[ids, Tensor::position(90)]);
        }
        let (shape, rows) = session.call("token_embedding", &[ids])?.into_floats(3)?;
        session.call("text_decoder", &[Tensor::F32 { shape, data: rows.values }, Tensor::position(90)])
    };
    read(10 + 32).unwrap();
    assert!(matches!(read(10 + 33), Err(Failure::Refused { .. })));
}

pub fn in_chunks(options: ExportOptions) -> ExportOptions {
    ExportOptions { max_tokens: Some(100), prefill_chunk: Some(24), ..options }
}

#[test]
fn an_id_outside_the_word_table_fails_the_call_and_not_the_process() {
    for model_type in READERS {
        for &precision in Target::Xnnpack.precisions() {
            let artifact = Artifact::of(&Tiny::new(model_type), precision);
            assert_bad_ids_fail_the_call(&artifact, &*RUNTIME);
        }
    }
}

#[test]
fn a_decoder_takes_a_whole_context_in_one_call_and_the_end_of_a_turn_after_it() {
    for model_type in DECODERS {
        let artifact = Artifact::with_options(&Tiny::new(model_type), &in_chunks(options(Precision::Int8)));
        assert_takes_a_whole_context(Decoder::new(artifact.load()).unwrap());
    }
}

#[test]
fn memory_goes_by_the_chunk_and_not_by_the_longest_call() {
    let tiny = Tiny::new("llama").set("max_position_embeddings", 2048);
    let planned = |prefill_chunk| {
        let artifact = Artifact::with_options(&tiny, &ExportOptions { prefill_chunk, ..options(Precision::Fp32) });
        Summary::read(&artifact.file).unwrap().method("forward").unwrap().planned_bytes
    };
    assert!(planned(None) * 4 < planned(Some(2048)));
}
