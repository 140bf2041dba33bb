//! Models that detect speech and that speak: each contract passes, and each gate fails.

use std::fs;
use std::path::Path;

use modelcut_formats::pte::read::Summary;
use modelcut_io::progress::Silent;
use modelcut_manifests::export::{DimRange, ExportOptions, OnnxTask, SourceFiles, part_path};
use modelcut_manifests::smoke::{Outcome, SmokeResult};
use modelcut_manifests::{Precision, Target};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::harness::{Artifact, SHIPPED, assert_check, assert_failed, assert_passed, options};
use crate::support::onnx::Graph;
use crate::support::speech;

fn for_task(task: OnnxTask, dims: &[(&str, usize)]) -> ExportOptions {
    let mut options = options(Precision::Fp32);
    options.onnx.task = task;
    options.onnx.dims = dims.iter().map(|&(name, most)| (name.to_owned(), DimRange::fixed(most))).collect();
    options
}

fn detector(graph: &Graph) -> Artifact {
    Artifact::of_graph(graph, &for_task(OnnxTask::VoiceActivity, &[]))
}

fn speaker(source: impl Into<SourceFiles>, dims: &[(&str, usize)]) -> Artifact {
    Artifact::from_folder(source, &for_task(OnnxTask::TextToSpeech, dims))
}

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_str(fs::read_to_string(path).unwrap().trim_start_matches('\u{feff}')).unwrap();
    change(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

#[track_caller]
fn assert_released(artifact: &Artifact, result: &SmokeResult) {
    assert_passed("speech", result);
    assert!(result.passed_as(&artifact.export.interface) && result.pictures.len() == 1);
}

#[test]
fn each_kind_of_detector_passes_and_only_fsmn_as_the_apps() {
    let folder = tempdir().unwrap();
    let funasr = Artifact::from_folder(speech::funasr(folder.path()), &for_task(OnnxTask::VoiceActivity, &[]));
    let cases = [(funasr, Outcome::Pass), (detector(&speech::silero()), Outcome::NotRun)];
    for (artifact, in_the_app) in cases.into_iter().chain([(detector(&speech::fsmn(-13.0, "Softmax")), Outcome::Pass)])
    {
        let result = artifact.smoke();
        assert_released(&artifact, &result);
        ["app-0.9", "app-0.10"].into_iter().for_each(|app| assert_check(&result, app, in_the_app, ""));
    }
}

#[test]
fn each_gate_of_a_detector_fails() {
    let cases = detector(&speech::fsmn(-13.0, "Softmax")).cases();
    let result = |threshold, ending| detector(&speech::fsmn(threshold, ending)).smoke_against(&cases);
    let deafer = result(-11.0, "Softmax");
    assert_failed(&deafer, "frames", "floor 0.999");
    assert_failed(&deafer, "boundaries", "ceiling 5");
    assert_failed(&result(-40.0, "Softmax"), "speech", "100% of the silence");
    assert_failed(&result(40.0, "Softmax"), "speech", "takes 0% of the recording");
    assert_failed(&result(-13.0, "Identity"), "outputs", "is no probability");
    assert_failed(&result(-13.0, "RandomUniformLike"), "repeatable", "other bits");

    let options = for_task(OnnxTask::VoiceActivity, &[("frames", 400)]);
    let short = Artifact::of_graph(&speech::fsmn(-13.0, "Softmax"), &options).smoke();
    assert_failed(&short, "app-0.9", "the file takes up to 400");
    assert_check(&short, "app-0.10", Outcome::Pass, "100 to 400 frames");
}

#[test]
fn a_piper_voice_passes_and_each_of_its_gates_fails() {
    let (folder, other, dims) = (tempdir().unwrap(), tempdir().unwrap(), [("phonemes", 101)]);
    let voice = speaker(speech::piper(folder.path(), 2.0), &dims);
    let (cases, config) = (voice.cases(), folder.path().join("voice.onnx.json"));
    assert_released(&voice, &voice.smoke_against(&cases));

    let slower = speaker(speech::piper(other.path(), 2.5), &dims).smoke_against(&cases);
    assert_failed(&slower, "duration", "ceiling 0.20%");
    assert_failed(&slower, "mel", "ceiling 0.1");
    // What outlasts the bound must never come back cut short.
    let endless = speaker(speech::piper(other.path(), 6.0), &dims);
    assert_failed(&endless.smoke_against(&cases), "outputs", "the longest input: the runtime refused it");
    assert_failed(&endless.smoke(), "outputs", "raise `frames`");

    edit(&config, |it| it["inference"] = json!({ "noise_scale": 100 }));
    assert_failed(&voice.smoke_against(&cases), "noise", "as loud");
    edit(&config, |it| it["phoneme_id_map"]["a"] = json!([9]));
    assert_failed(&voice.smoke_against(&cases), "tokenizer", "other ids");
}

#[test]
fn supertonic_passes_on_the_sdk_and_the_shipped_library_and_each_of_its_files_counts() {
    let folder = tempdir().unwrap();
    let source = speech::supertonic(folder.path(), 0.003);
    let model = speaker(source.clone(), &[]);
    let (cases, result) = (model.cases(), model.smoke_on(&*SHIPPED));
    assert_released(&model, &result);
    assert_check(&result, "app-0.10", Outcome::Pass, "250 characters");
    assert_released(&model, &model.smoke_against(&cases));

    let narrow = speaker(source, &[("characters", 200)]);
    assert_failed(&narrow.smoke_against(&cases), "app-0.10", "the files take 200");
    edit(&folder.path().join("voice_styles/M1.json"), |it| it["style_ttl"]["data"] = json!(vec![0.5; 50 * 256]));
    assert_failed(&model.smoke_against(&cases), "mel", "a passage of two chunks");
    edit(&folder.path().join("voice_styles/F1.json"), |it| it["style_dp"]["data"] = json!([[[1]]]));
    assert_failed(&model.smoke_against(&cases), "tokenizer", "voice-F1.json: `style_dp` must hold");

    let [vocoder, encoder] = ["vocoder", "text_encoder"].map(|part| part_path(&model.file, part));
    let mut bytes = fs::read(&vocoder).unwrap();
    let factor = bytes.windows(8).position(|it| it == b"[3072,0]").unwrap();
    bytes[factor + 6] = b'1';
    fs::write(&vocoder, bytes).unwrap();
    assert_failed(&model.examine(&cases), "interface", "A = 3072 L, and the file declares other constraints");
    fs::copy(&model.file, &encoder).unwrap();
    assert_failed(&model.examine(&cases), "interface", "text_encoder: the app needs");
    fs::remove_file(&encoder).unwrap();
    assert_failed(&model.examine(&cases), "file", "text_encoder-model.pte");
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn supertonics_files_pass_on_the_shipped_vulkan_backend() {
    let folder = tempdir().unwrap();
    let on_cpu = vec!["duration_predictor".to_owned()];
    let options = for_task(OnnxTask::TextToSpeech, &[("latents", 32)]);
    let options = ExportOptions { backend: Target::Vulkan, precision: Precision::Fp16, on_cpu, ..options };
    let model = Artifact::from_folder(speech::supertonic(folder.path(), 0.003), &options);
    assert_released(&model, &model.smoke_on(&*SHIPPED));
    let is_on_gpu = |part| Summary::read(&part_path(&model.file, part)).unwrap().gpu().is_some();
    assert!(is_on_gpu("vocoder") && !is_on_gpu("duration_predictor"));
}

#[test]
fn a_source_that_does_not_fit_its_task_is_refused() {
    let folder = tempdir().unwrap();
    let refusal = |source: SourceFiles, task, dims: &[(&str, usize)]| {
        let out = folder.path().join("out.pte");
        let error = modelcut_exporter::export(source, &for_task(task, dims), &out, &Silent).unwrap_err();
        assert!(!out.exists());
        error.to_string()
    };
    let (voice, funasr) = (speech::piper(folder.path(), 2.0), speech::funasr(folder.path()));
    let (mut four, listens, speaks) =
        (speech::supertonic(folder.path(), 0.003), OnnxTask::VoiceActivity, OnnxTask::TextToSpeech);
    assert!(refusal((&voice).into(), listens, &[]).contains("neither FSMN nor Silero"));
    assert!(refusal((&funasr).into(), speaks, &[]).contains("no Piper voice"));
    assert!(refusal((&voice).into(), speaks, &[("B", 2)]).contains("`dims` can bound phonemes and frames"));
    four.graphs.insert("vocoder".to_owned(), four.graphs["text_encoder"].clone());
    assert!(refusal(four.clone(), speaks, &[]).contains("has an input `text_ids`, and its task gives only latent"));

    ["am.mvn", "voice.onnx.json"].into_iter().for_each(|name| fs::remove_file(folder.path().join(name)).unwrap());
    fs::remove_dir_all(folder.path().join("voice_styles")).unwrap();
    assert!(refusal(funasr.into(), listens, &[]).contains("has no am.mvn beside it"));
    assert!(refusal(voice.into(), speaks, &[]).contains("voice.onnx.json: is missing"));
    assert!(refusal(four, speaks, &[]).contains("the model has no voice"));
}
