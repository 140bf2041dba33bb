//! The smoke tests of models that see and hear, each failing on an artifact that deserves it.

use std::fs;
use std::num::NonZeroU32;

use modelcut_manifests::Precision::{Fp32, Int4, Int8};
use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::Cases;
use modelcut_manifests::smoke::Outcome::{NotRun, Pass};
use modelcut_reference::{Ending, SpeechModel};
use modelcut_smoke::tasks::speech_to_text::protocol::Protocol;
use serde_json::json;

use crate::harness::{Artifact, assert_check, assert_failed, assert_passed, checkpoint, options, scale_tensors};
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS, byte};

const CIRCLE: &str = "the 768x768 image of a red circle on white";

/// Replies "Paris" to anything, and stops.
fn geographer(model_type: &str) -> Tiny {
    Tiny::new(model_type).reciting(&[(ASSISTANT, PARIS), (PARIS, END)])
}

fn write(artifact: &Artifact, file: &str, contents: &serde_json::Value) {
    fs::write(artifact.checkpoint.join(file), contents.to_string()).unwrap();
}

#[test]
fn a_classifier_is_held_to_its_logits_labels_and_preprocessor() {
    let artifact = Artifact::of(&Tiny::new("vit"), Int8);
    let cases = artifact.cases();
    let result = artifact.smoke_against(&cases);
    assert_passed("vit", &result);
    assert_eq!(result.reference, modelcut_reference::NAME);

    let wrong = Artifact::of(&Tiny::new("vit").seed(2), Int4).smoke_against(&cases);
    assert_failed(&wrong, "cosine", "all the images together");
    assert_failed(&wrong, "top-1", "and not \"class");

    write(&artifact, "config.json", &json!({ "id2label": { "0": "class 1" } }));
    write(&artifact, "preprocessor_config.json", &json!({ "resample": 0 }));
    let result = artifact.with_fault("flaky").smoke_against(&cases);
    assert_failed(&result, "labels", "\"class 1\" for \"class 0\"");
    assert_failed(&result, "preprocessor", "(nearest)");
}

#[test]
fn an_image_embedder_that_sees_something_else_fails_on_a_named_photograph() {
    let artifact = Artifact::of(&Tiny::new("clip_vision_model").set("projection_dim", 64), Int8);
    let cases = artifact.cases();
    assert_passed("clip", &artifact.smoke_against(&cases));
    let artifact = artifact.with_fault("reverses-media");
    assert_failed(&artifact.smoke_against(&cases), "cosine", "on the ");
    assert_failed(&artifact.with_fault("flaky").smoke_against(&cases), "repeatable", "the photograph of a cat");
}

#[test]
fn a_fault_on_the_image_path_alone_is_named() {
    let mut artifact = Artifact::of(&Tiny::new("idefics3"), Fp32);
    let cases = artifact.cases();
    let sound = artifact.smoke_against(&cases);
    assert_passed("idefics3", &sound);
    assert_check(&sound, "image-answer", NotRun, "the reference does not say \"circle\"");

    artifact = artifact.with_fault("reverses-media");
    let nonsense = artifact.smoke_against(&cases);
    assert_check(&nonsense, "divergence", Pass, "");
    assert_failed(&nonsense, "image-divergence", "on the ");

    artifact.limits.first_token_seconds = NonZeroU32::new(3);
    let hung = artifact.with_fault("hangs-on-media").smoke_against(&cases);
    assert_check(&hung, "repeatable", Pass, "");
    assert_failed(&hung, "image-answer", &format!("on {CIRCLE}: the runner was stopped"));
}

#[test]
fn a_blind_image_path_fails_even_under_the_loosest_ceiling() {
    let artifact = Artifact::of(&Tiny::new("idefics3"), Int4);
    let cases = artifact.cases();
    assert_check(&artifact.smoke_against(&cases), "image-contrast", Pass, "");
    let blind = artifact.with_fault("ignores-media").smoke_against(&cases);
    assert_check(&blind, "image-divergence", Pass, "");
    assert_failed(&blind, "image-contrast", &format!("swapping {CIRCLE} and the photograph of a cat"));
}

#[test]
fn both_the_shape_and_the_colour_must_be_named() {
    let artifact = Artifact::of(&geographer("idefics3"), Fp32);
    let cases = artifact.cases();
    // Its replies are a word long, and the ceiling is meant for a dozen predictions.
    for view in cases.suite["vision-language"]["views"].as_array().unwrap() {
        assert!(view["reading"]["predictions"].as_object().unwrap().len() >= 12);
    }
    let expecting = |words: [&str; 2]| {
        let mut cases = cases.clone();
        let views = cases.suite["vision-language"]["views"].as_array_mut().unwrap();
        views.iter_mut().zip(words).for_each(|(view, word)| view["answer"] = json!({ "fair": [word] }));
        artifact.smoke_against(&cases)
    };
    let result = expecting(["paris", "paris"]);
    assert_check(&result, "image-answer", Pass, "got \"Paris\"");
    assert_check(&result, "known-answer", Pass, "1 of 1");
    assert_failed(&expecting(["paris", "red"]), "image-answer", &format!("{CIRCLE} got \"Paris\", without \"red\""));

    let template = fs::read_to_string(artifact.checkpoint.join("tokenizer_config.json")).unwrap();
    fs::write(artifact.checkpoint.join("tokenizer_config.json"), template.replace("%}<image>", "%}<image> ")).unwrap();
    assert_failed(&artifact.smoke_against(&cases), "image-prompt", CIRCLE);
}

#[test]
fn a_speech_model_is_held_to_the_reference_on_every_length() {
    let mut artifact = Artifact::of(&Tiny::new("whisper"), Fp32);
    let cases = artifact.cases();
    let sound = artifact.smoke_against(&cases);
    assert_passed("whisper", &sound);
    assert_check(&sound, "transcript", NotRun, "");
    assert_failed(&Artifact::of(&Tiny::new("whisper").seed(2), Int4).smoke_against(&cases), "divergence", "ceiling");

    artifact = artifact.with_fault("cuts-media-short");
    assert_failed(&artifact.smoke_against(&cases), "divergence", "the recording of Kennedy");
    artifact = artifact.with_fault("overflows-on-silence");
    assert_failed(&artifact.smoke_against(&cases), "silence", "201 samples of silence");

    let mut promising: Cases = cases.clone();
    promising.suite["speech-to-text"]["transcript"] = json!({ "fair": "ask not" });
    write(&artifact, "generation_config.json", &json!({ "no_timestamps_token_id": 271 }));
    let Interface::SpeechToText { max_samples, .. } = &mut artifact.export.interface else { unreachable!() };
    *max_samples += 1;
    let result = artifact.with_fault("flaky").smoke_against(&promising);
    assert_failed(&result, "interface", "encode(fp32[16001])");
    assert_failed(&result, "prompt", "[0, 271]");
    assert_failed(&result, "transcript", "of words differ");
    assert_failed(&result, "repeatable", "other bits");
}

/// Always likes the same tokens best, in this order.
struct Stubborn([usize; 6]);

impl SpeechModel for Stubborn {
    type Error = ();

    fn context(&self) -> usize {
        20
    }

    fn logits(&mut self, _: &[u32], _: usize) -> Result<Vec<f32>, ()> {
        Ok((0..30).map(|token| -(self.0.iter().position(|&liked| liked == token).unwrap_or(9) as f32)).collect())
    }

    fn listen(&mut self, _: &[f32]) -> Result<(), ()> {
        Ok(())
    }
}

#[test]
fn whisper_is_prompted_and_its_tokens_suppressed_as_its_checkpoint_says() {
    let transcribe = |more: serde_json::Value, language: Option<&str>| {
        let folder = tempfile::tempdir().unwrap();
        let older = json!({ "decoder_start_token_id": 11, "eos_token_id": 10, "suppress_tokens": [3] });
        fs::write(folder.path().join("config.json"), older.to_string()).unwrap();
        let mut config = json!({
            "begin_suppress_tokens": [10], "no_timestamps_token_id": 20,
            "lang_to_id": { "<|de|>": 13, "<|en|>": 12 }, "task_to_id": { "translate": 15, "transcribe": 16 },
        });
        config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        fs::write(folder.path().join("generation_config.json"), config.to_string()).unwrap();
        let protocol = Protocol::read(folder.path()).unwrap();
        let language = language.map_or(Ok(None), |code| protocol.language_token(code))?;
        // A timestamp, a suppressed token and the end come before the word 7.
        let transcript = protocol.transcribe(&mut Stubborn([25, 3, 10, 7, 12, 13]), &[], language, 9).unwrap();
        assert_eq!((&transcript.generation.tokens[..], transcript.generation.ending), (&[7][..], Ending::Stop(10)));
        Ok::<_, String>(transcript.prompt)
    };
    assert_eq!(transcribe(json!({ "forced_decoder_ids": [[1, null], [2, 16]] }), None).unwrap(), [11, 12, 16, 20]);
    assert_eq!(transcribe(json!({}), Some("DE")).unwrap(), [11, 13, 16, 20]);
    assert_eq!(transcribe(json!({ "language": "<|de|>" }), None).unwrap(), [11, 13, 16, 20]);
    assert!(transcribe(json!({}), Some("fr")).unwrap_err().contains("choose from de, en"));

    let english = json!({ "is_multilingual": false, "forced_decoder_ids": [[1, 20]] });
    assert_eq!(transcribe(english.clone(), Some("en")).unwrap(), [11, 20]);
    assert!(transcribe(english, Some("de")).unwrap_err().contains("no choice"));
}

#[test]
fn layers_with_the_same_bytes_bear_out_their_label() {
    let folder = checkpoint(&Tiny::new("llama"));
    let file = folder.path().join("model.safetensors");
    let tensors = candle_core::safetensors::load(&file, &candle_core::Device::Cpu).unwrap();
    let merged = tensors.keys().map(|name| (name, tensors[&name.replace("layers.1.", "layers.0.")].clone()));
    candle_core::safetensors::save(&merged.collect(), &file).unwrap();
    scale_tensors(folder.path(), "mlp.up_proj.weight", 0.0);
    for precision in [Fp32, Int4] {
        assert_check(
            &Artifact::from_folder(folder.path(), &options(precision)).smoke(),
            "label",
            Pass,
            "61440 of 61440",
        );
    }
}

#[test]
fn a_reply_that_fills_the_context_is_not_blamed_on_the_stop_token() {
    let cases = Artifact::of(&geographer("llama"), Fp32).cases();
    let wordy = Tiny::new("llama").reciting(&[(ASSISTANT, PARIS), (PARIS, byte(b'!')), (byte(b'!'), PARIS)]);
    let result = Artifact::of(&wordy, Fp32).smoke_against(&cases);
    assert_failed(&result, "known-answer", "fills the context of 160 tokens");
}
