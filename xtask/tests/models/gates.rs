//! Each check of the smoke test, failing on an artifact that deserves it.

use std::fs;

use candle_core::{Device, Tensor};
use modelcut_formats::pte::read::{Summary, Usage};
use modelcut_io::progress::Silent;
use modelcut_manifests::Precision::{self, Fp32, Int4, Int8};
use modelcut_manifests::export::{ExportOptions, Interface, LayerPrecision, WeightRole};
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};
use modelcut_smoke as smoke;

use crate::harness::{
    Artifact, assert_check, assert_failed, assert_passed, change_tensors, checkpoint, options, scale_tensors,
};
use crate::support::tokenizer::{ASSISTANT, END, PAD, PARIS, byte};
use crate::support::{Module, Tiny};

fn embedder() -> Tiny {
    Tiny::new("bert")
}

fn decoder() -> Tiny {
    Tiny::new("llama")
}

/// Replies "Paris" to anything, and stops.
fn geographer() -> Tiny {
    decoder().reciting(&[(ASSISTANT, PARIS), (PARIS, END)])
}

fn edit(artifact: &Artifact, file: &str, from: &str, to: &str) {
    let file = artifact.checkpoint.join(file);
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.contains(from), "{text}");
    fs::write(file, text.replace(from, to)).unwrap();
}

#[test]
fn wrong_weights_fail_in_every_precision() {
    let (embeddings, predictions) = (Artifact::of(&embedder(), Fp32).cases(), Artifact::of(&decoder(), Fp32).cases());
    for &precision in modelcut_manifests::Target::Xnnpack.precisions() {
        assert_failed(&Artifact::of(&embedder().seed(2), precision).smoke_against(&embeddings), "cosine", "floor");
        let result = Artifact::of(&decoder().seed(2), precision).smoke_against(&predictions);
        for check in ["divergence", "top-1", "prompts"] {
            assert_failed(&result, check, "");
        }
    }
}

#[test]
fn a_setting_that_the_exporter_ignored_would_fail() {
    let cases = Artifact::of(&decoder().set("rope_theta", 600.0), Fp32).cases();
    assert_failed(&Artifact::of(&decoder(), Fp32).smoke_against(&cases), "divergence", "ceiling");

    let cases = Artifact::of(&embedder(), Fp32).cases();
    let result = Artifact::of(&embedder().modules(&[Module::Pooling(&["mean_tokens"])]), Fp32).smoke_against(&cases);
    assert_check(&result, "cosine", Pass, "");
    assert_failed(&result, "magnitude", "off by");
}

/// Freshly initialized weights predict almost nothing, so any two such models are close.
#[test]
fn wrong_weights_fail_even_where_the_model_is_nearly_undecided() {
    let undecided = |seed| {
        let folder = checkpoint(&decoder().seed(seed));
        let file = folder.path().join("model.safetensors");
        let mut tensors = candle_core::safetensors::load(&file, &Device::Cpu).unwrap();
        tensors.entry("lm_head.weight".to_owned()).and_modify(|head| *head = (&*head * 0.05).unwrap());
        candle_core::safetensors::save(&tensors, file).unwrap();
        (Artifact::from_folder(folder.path(), &options(Int4)), folder)
    };
    let ((right, _folder), (wrong, _other_folder)) = (undecided(1), undecided(2));
    let cases = right.cases();
    let result = right.smoke_against(&cases);
    assert_passed("undecided", &result);
    assert_check(&result, "top-1", NotRun, "clear favourite at only");
    assert_failed(&wrong.smoke_against(&cases), "divergence", "(ceiling 0.00");
}

#[test]
fn the_manifests_floors_apply() {
    let mut artifact = Artifact::of(&embedder(), Int4);
    artifact.floors.mean_cosine = Some(0.99999);
    assert_failed(&artifact.smoke(), "cosine", "(floor 0.99999)");
}

#[test]
fn a_truncated_file_fails() {
    let artifact = Artifact::of(&embedder(), Int8);
    let bytes = fs::read(&artifact.file).unwrap();
    fs::write(&artifact.file, &bytes[..bytes.len() - 1]).unwrap();
    assert_failed(&artifact.smoke(), "file", "truncated");
}

#[test]
fn a_nan_fails_and_names_the_input() {
    for (tiny, check, input) in
        [(embedder(), "outputs", "The ferry"), (decoder(), "divergence", "token 1 of the passage")]
    {
        let artifact = Artifact::of(&tiny, Fp32);
        let weights = Summary::read(&artifact.file).unwrap().weights;
        let mut bytes = fs::read(&artifact.file).unwrap();
        for extent in
            weights.into_iter().filter(|weight| weight.usage == Usage::Filter).flat_map(|weight| weight.extent)
        {
            bytes[extent.start as usize..extent.end as usize].fill(0xff);
        }
        fs::write(&artifact.file, bytes).unwrap();
        let result = artifact.smoke();
        assert_failed(&result, check, "NaN");
        assert_failed(&result, check, input);
    }
}

#[test]
fn a_wrong_label_fails_whatever_the_record_says() {
    for (tiny, real) in [(embedder(), Fp32), (embedder(), Int8), (decoder(), Fp32)] {
        let mut artifact = Artifact::of(&tiny, real);
        let cases = artifact.cases();
        artifact.precision = Int4;
        assert_failed(&artifact.smoke_against(&cases), "label", "only 0 of");

        artifact.export.layers.push(LayerPrecision { pattern: "*".to_owned(), precision: real });
        assert_failed(&artifact.smoke_against(&cases), "label", "only 0 of");

        artifact.export.weights = Artifact::of(&tiny, Int4).export.weights;
        assert_failed(&artifact.smoke_against(&cases), "label", "does not fit");
    }
}

#[test]
fn a_layer_left_unquantized_fails_unless_the_user_asked_for_it() {
    let layers = vec![LayerPrecision { pattern: "*.0.mlp.down_proj".to_owned(), precision: Fp32 }];
    let mut artifact = Artifact::with_options(&decoder(), &ExportOptions { layers, ..options(Int4) });
    artifact.export.layers.clear();
    assert_failed(&artifact.smoke(), "label", "only 55296 of 61440");

    artifact.export.weights.retain(|share| !(share.role == WeightRole::Layer && share.precision == Fp32));
    let fp32 = artifact.export.weights.iter_mut().filter(|share| share.precision == Fp32);
    fp32.for_each(|share| share.count = share.count.min(6000));
    assert_failed(&artifact.smoke(), "label", "in fp32, which does not fit");
}

#[test]
fn a_record_that_promises_other_lengths_fails() {
    let mut artifact = Artifact::of(&decoder(), Fp32);
    let cases = artifact.cases();
    let Interface::TextGeneration { context, .. } = &mut artifact.export.interface else { unreachable!() };
    *context += 1;
    assert_failed(&artifact.smoke_against(&cases), "interface", "and forward(int64[1, 161], int64[1])");

    let mut artifact = Artifact::of(&embedder(), Fp32);
    let cases = artifact.cases();
    artifact.export.interface = Interface::TextEmbedding { max_tokens: 49, width: 64, pooling: None };
    assert_failed(&artifact.smoke_against(&cases), "interface", "int64[1, 49]");
}

#[test]
fn another_tokenizer_or_chat_template_fails() {
    let artifact = Artifact::of(&embedder(), Fp32);
    let cases = artifact.cases();
    edit(&artifact, "tokenizer.json", "\"version\"", "\"normalizer\": { \"type\": \"Lowercase\" }, \"version\"");
    assert_failed(&artifact.smoke_against(&cases), "tokenizer", "The ferry");

    let artifact = Artifact::of(&geographer(), Fp32);
    let cases = artifact.cases();
    edit(&artifact, "tokenizer_config.json", "{{ bos_token }}", "");
    assert_failed(&artifact.smoke_against(&cases), "tokenizer", "the bundled chat template");
    edit(&artifact, "tokenizer_config.json", "chat_template", "mislaid");
    assert_failed(&artifact.smoke_against(&cases), "tokenizer", "there is no chat template");
}

#[test]
fn a_backend_that_ignores_the_mask_fails() {
    for precision in [Fp32, Int4] {
        assert_failed(
            &Artifact::of(&embedder(), precision).with_fault("reads-the-padding").smoke(),
            "padding",
            "pad tokens",
        );
    }
}

#[test]
fn a_table_that_wraps_round_fails_on_the_highest_ids() {
    assert_failed(
        &Artifact::of(&embedder(), Int8).with_fault("wraps-high-ids").smoke(),
        "cosine",
        "the highest token ids",
    );
}

#[test]
fn one_flaky_bit_fails() {
    for tiny in [embedder(), decoder()] {
        assert_failed(&Artifact::of(&tiny, Int8).with_fault("flaky").smoke(), "repeatable", "other bits");
    }
}

#[test]
fn a_prefill_that_is_wrong_past_32_tokens_fails_though_decoding_is_right() {
    let result = Artifact::of(&decoder(), Int4).with_fault("wrong-past-32-tokens").smoke();
    assert_check(&result, "divergence", Pass, "");
    assert_failed(&result, "prefill", "from token-by-token decoding");
}

#[test]
fn a_fault_near_the_end_of_the_context_fails() {
    let artifact = Artifact::of(&decoder().set("max_position_embeddings", 400), Precision::Fp16);
    let result = artifact.with_fault("wrong-far-into-the-context").smoke();
    assert_check(&result, "divergence", Pass, "");
    assert_failed(&result, "prompts", "at 389 of");
}

#[test]
fn a_known_answer_is_asked_for_only_where_the_reference_has_it() {
    let result = Artifact::of(&geographer(), Int4).smoke();
    assert_passed("geographer", &result);
    assert_check(&result, "known-answer", Pass, "1 of 1 answers are right and end at a stop token");

    let base = decoder().without_chat_template().reciting(&[(byte(b'f'), PARIS)]);
    assert_check(&Artifact::of(&base, Fp32).smoke(), "known-answer", Pass, "stopping was not tried");

    let result = Artifact::of(&decoder(), Fp32).smoke();
    assert_check(&result, "known-answer", NotRun, "the reference answers none");
    assert_check(&result, "repetition", NotRun, "little better than chance");
}

#[test]
fn a_wrong_answer_and_a_loop_fail() {
    let cases = Artifact::of(&geographer(), Fp32).cases();
    let wrong = decoder().reciting(&[(ASSISTANT, byte(b'X')), (byte(b'X'), END)]);
    assert_failed(&Artifact::of(&wrong, Fp32).smoke_against(&cases), "known-answer", "got \"X\", without \"Paris\"");

    let looping = decoder().reciting(&[(ASSISTANT, PARIS), (PARIS, PARIS)]);
    let result = Artifact::of(&looping, Fp32).smoke_against(&cases);
    assert_failed(&result, "known-answer", "fills the context of 160 tokens");
    assert_failed(&result, "repetition", "ParisParis");
}

#[test]
fn a_wrong_stop_token_fails() {
    let cases = Artifact::of(&geographer(), Fp32).cases();
    let folder = checkpoint(&geographer().set("eos_token_id", PAD));
    let config = folder.path().join("tokenizer_config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("\"</s>\"", "\"<pad>\"")).unwrap();

    let result = Artifact::from_folder(folder.path(), &options(Fp32)).smoke_against(&cases);
    assert_check(&result, "divergence", Pass, "");
    assert_failed(&result, "stop-tokens", "the file stops at [1]; the checkpoint names [2]");
}

#[test]
fn an_end_of_turn_that_stops_nothing_and_a_broken_template_are_refused() {
    let refusal = |artifact: &Artifact| {
        let interfaces = std::slice::from_ref(&artifact.export.interface);
        smoke::prepare(&artifact.checkpoint, interfaces, &Silent).map(drop).unwrap_err().to_string()
    };
    let runaway = Artifact::of(&decoder().reciting(&[(ASSISTANT, PARIS), (PARIS, ASSISTANT)]), Fp32);
    assert!(refusal(&runaway).contains("token 5, which is not one of its stop tokens"));

    let broken = Artifact::of(&geographer(), Fp32);
    fs::write(broken.checkpoint.join("chat_template.jinja"), "{% for %}").unwrap();
    assert!(refusal(&broken).contains("cannot render the chat template"));
}

#[test]
fn wrong_weights_fail_even_where_all_embeddings_are_alike() {
    let folder = checkpoint(&embedder());
    scale_tensors(folder.path(), "1.output.LayerNorm.bias", 1000.0);
    let cases = Artifact::from_folder(folder.path(), &options(Int8)).cases();
    scale_tensors(folder.path(), "word_embeddings.weight", -1.0);
    let result = Artifact::from_folder(folder.path(), &options(Int8)).smoke_against(&cases);
    assert_check(&result, "cosine", Pass, "");
    assert_failed(&result, "contrast", "floor");
}

#[test]
fn a_decoder_whose_word_table_is_wrong_only_at_its_end_fails() {
    let folder = checkpoint(&decoder());
    let cases = Artifact::from_folder(folder.path(), &options(Fp32)).cases();
    let sound = byte(250) as usize;
    change_tensors(folder.path(), "embed_tokens.weight", |table| {
        Tensor::cat(&[table.narrow(0, 0, sound)?, table.narrow(0, 0, table.dim(0)? - sound)?], 0)
    });
    assert_failed(&Artifact::from_folder(folder.path(), &options(Fp32)).smoke_against(&cases), "prompts", "");
}
