//! Runs the files on a real Vulkan backend, which the SDK lacks. `docs/vulkan.md` has the command.

use std::path::Path;

use modelcut_artifacts::fetch::{Checkpoint, Freshness};
use modelcut_artifacts::media::Image;
use modelcut_artifacts::progress::Silent;
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::{Backend, Calibration, Precision};
use modelcut_runtime::{Decoder, Embedder, ImageModel, LanguageModel, Listener, Transcriber, Viewer};

use super::{awkward, every_architecture, options};
use crate::harness::{Artifact, assert_passed, checkpoint, relative_error};
use crate::support::Tiny;
use crate::support::tokenizer::{IMAGE, PAD};

fn export(folder: &Path, options: &ExportOptions) -> Artifact {
    let mut artifact = Artifact::from_folder(folder, options);
    if options.backend == Backend::Vulkan {
        let library = std::env::var_os("VULKAN_BACKEND").expect("VULKAN_BACKEND names the backend's library");
        artifact.runtime.backends.push(library.into());
    }
    artifact
}

/// Shaders take four tokens at a time, so each remainder occurs. Lengths go down too, which leaves stale data.
fn outputs(artifact: &Artifact) -> Vec<f32> {
    let tokens: Vec<u32> = (0..24).map(|index| 10 + index * 7).collect();
    let image = |size| Image::draw(size, |x, y| [7 * x + y, 5 * x * y, 255 + x * x - 3 * y].map(|level| level as u8));
    let read = |decoder: &mut Decoder| -> Vec<f32> {
        let feed = |(start, end): (usize, usize)| decoder.feed(&tokens[start..end], start).unwrap().values;
        let calls = [(0, 6), (6, 7), (7, 8), (8, 15), (15, 16), (16, 17), (17, 24), (3, 7), (0, 1)];
        calls.into_iter().flat_map(feed).collect()
    };
    match artifact.export.interface {
        Interface::TextEmbedding { .. } => {
            let mut embedder = Embedder::new(artifact.load());
            let padded = embedder.embed_padded(&tokens[..5], PAD, 6).unwrap().values;
            let embed = |length: usize| embedder.embed(&tokens[..length]).unwrap().values;
            [20, 1, 7, 6, 9].into_iter().flat_map(embed).chain(padded).collect()
        }
        Interface::ImageClassification { image: size, .. } | Interface::ImageEmbedding { image: size, .. } => {
            ImageModel::new(artifact.load()).run(&image(size)).unwrap().values
        }
        Interface::SpeechToText { max_samples, context, .. } => {
            let mut transcriber = Transcriber::new(artifact.load(), context);
            let hear = |length: usize| {
                let chirp = (0..length).map(|time| 0.3 * (1e-4 * (time * time) as f64).sin() as f32);
                transcriber.listen(&Vec::from_iter(chirp)).unwrap();
                transcriber.logits(&tokens[..6], 0).unwrap()
            };
            [max_samples, 4321].into_iter().flat_map(hear).collect()
        }
        Interface::VisionLanguage { image: size, image_tokens, .. } => {
            let mut decoder = Decoder::new(artifact.load()).unwrap();
            decoder.look(&image(size), IMAGE).unwrap();
            let seen = decoder.logits(&[&tokens[..2], &vec![IMAGE; image_tokens]].concat(), 0).unwrap();
            [seen, read(&mut decoder)].concat()
        }
        _ => read(&mut Decoder::new(artifact.load()).unwrap()),
    }
}

/// XNNPACK's files, which other tests hold to the reference, have the same weights. So only activations can differ.
fn assert_agree(name: &str, folder: &Path, options: &ExportOptions) {
    let on_cpu = ExportOptions { backend: Backend::Xnnpack, on_cpu: Vec::new(), ..options.clone() };
    let error = relative_error(&outputs(&export(folder, options)), &outputs(&export(folder, &on_cpu)));
    let tolerance = match options.precision {
        // The GELU is an approximation, and an embedder's norms may be stored as fp16.
        Precision::Fp32 | Precision::Fp16 => 0.003,
        // XNNPACK always rounds activations to 8 bits; Vulkan does so only for several tokens of 8da4w.
        _ => 0.05,
    };
    println!("{name:20} {:6} {error:.6}", options.precision);
    assert!(error < tolerance, "{name} {}: {error}", options.precision);
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/vulkan.md has the command"]
fn every_architecture_agrees_with_xnnpack() {
    for (name, tiny) in every_architecture() {
        let folder = checkpoint(&tiny);
        [Precision::Fp16, Precision::Int8, Precision::Int4]
            .into_iter()
            .for_each(|precision| assert_agree(name, folder.path(), &options(precision)));
    }
    let calibrated = ExportOptions { calibration: Calibration::Auto, ..options(Precision::Int4) };
    for (name, options) in [("bert", &calibrated), ("llama", &calibrated), ("llama", &options(Precision::Fp32))] {
        assert_agree(name, checkpoint(&Tiny::new(name)).path(), options);
    }
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/vulkan.md has the command"]
fn tiles_and_cuts_agree_with_xnnpack() {
    for (name, folder, options) in [Precision::Fp16, Precision::Int8, Precision::Int4].into_iter().flat_map(awkward) {
        assert_agree(name, folder.path(), &options);
    }
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/vulkan.md has the command"]
fn each_task_and_family_passes_smoke() {
    for model_type in ["mpnet", "vit", "clip_vision_model", "whisper", "idefics3", "gemma3_text", "gemma4", "lfm2_vl"] {
        let folder = checkpoint(&Tiny::new(model_type));
        assert_passed(model_type, &export(folder.path(), &options(Precision::Fp16)).smoke());
    }
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/vulkan.md has the command"]
fn smollm2_in_fp16_agrees_with_xnnpack() {
    let source = "HuggingFaceTB/SmolLM2-135M-Instruct".parse().unwrap();
    let checkpoint = Checkpoint::fetch(&source, Freshness::Recent, &Silent).unwrap();
    assert_agree("SmolLM2", &checkpoint.dir, &options(Precision::Fp16));
}

#[test]
#[ignore = "needs a Vulkan backend in VULKAN_BACKEND; docs/vulkan.md has the command"]
fn a_position_outside_the_cache_is_an_error() {
    let folder = checkpoint(&Tiny::new("llama"));
    let artifact = export(folder.path(), &options(Precision::Fp16));
    let call = |position: i64| {
        let start = modelcut_runtime::Tensor::I64 { shape: vec![1], data: vec![position] };
        artifact.load().call("forward", &[modelcut_runtime::Tensor::row([10, 11]), start])
    };
    call(158).unwrap();
    for position in [159, -1] {
        assert!(matches!(call(position), Err(modelcut_runtime::Failure::Refused { .. })), "at {position}");
    }
}
