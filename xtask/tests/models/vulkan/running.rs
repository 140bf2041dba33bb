//! Runs the files on the Android library of react-native-executorch 0.9.2, with whichever Vulkan driver there is.

use std::path::Path;

use modelcut_fetch::{Checkpoint, Freshness};
use modelcut_io::progress::Silent;
use modelcut_manifests::export::{ExportOptions, Interface, LayerPrecision};
use modelcut_manifests::{Calibration, Precision, Target};
use modelcut_media::Image;
use modelcut_reference::{LanguageModel, SpeechModel};
use modelcut_runtime::{Executor, Failure, Tensor};
use modelcut_smoke::tasks::image_embedding::calls::forward;
use modelcut_smoke::tasks::speech_to_text::transcriber::Transcriber;
use modelcut_smoke::tasks::text_embedding::calls::{Rows, embed};
use modelcut_smoke::tasks::text_generation::decoder::Decoder;

use super::{awkward, every_architecture, in_every_form, options, short_of_memory};
use crate::harness::{self, Artifact, RUNTIME, SHIPPED, assert_passed, checkpoint, relative_error};
use crate::support::tokenizer::{IMAGE, PAD};
use crate::support::{Module, Tiny};
use crate::{bounds, framing};

/// Shaders take four tokens at a time, so each remainder occurs. Lengths go down too, which leaves stale data.
fn outputs(artifact: &Artifact, executor: &dyn Executor) -> Vec<f32> {
    let tokens: Vec<u32> = (0..24).map(|index| 10 + index * 7).collect();
    let image = |size| Image::draw(size, |x, y| [7 * x + y, 5 * x * y, 255 + x * x - 3 * y].map(|level| level as u8));
    let read = |decoder: &mut Decoder| -> Vec<f32> {
        let feed = |(start, end): (usize, usize)| decoder.feed(&tokens[start..end], start).unwrap().values;
        let calls = [(0, 6), (6, 7), (7, 8), (8, 15), (15, 16), (16, 17), (17, 24), (3, 7), (0, 1)];
        calls.into_iter().flat_map(feed).collect()
    };
    let mut session = artifact.load_on(executor);
    match artifact.export.interface {
        Interface::TextEmbedding { .. } => {
            let padded = Rows::padded(&tokens[..5], PAD, 6).call(&mut session).unwrap().values;
            let embed = |length: usize| embed(&mut session, &tokens[..length]).unwrap().values;
            [20, 1, 7, 6, 9].into_iter().flat_map(embed).chain(padded).collect()
        }
        Interface::ImageClassification { image: size, .. } | Interface::ImageEmbedding { image: size, .. } => {
            forward(&mut session, &image(size)).unwrap().values
        }
        Interface::SpeechToText { max_samples, context, .. } => {
            let mut transcriber = Transcriber::new(session, context);
            let hear = |length: usize| {
                let chirp = (0..length).map(|time| 0.3 * (1e-4 * (time * time) as f64).sin() as f32);
                transcriber.listen(&Vec::from_iter(chirp)).unwrap();
                transcriber.logits(&tokens[..6], 0).unwrap()
            };
            [max_samples, 4321].into_iter().flat_map(hear).collect()
        }
        Interface::VisionLanguage { image: size, image_tokens, .. } => {
            let mut decoder = Decoder::new(session).unwrap();
            decoder.look(&image(size), IMAGE).unwrap();
            let seen = decoder.logits(&[&tokens[..2], &vec![IMAGE; image_tokens]].concat(), 0).unwrap();
            [seen, read(&mut decoder)].concat()
        }
        _ => read(&mut Decoder::new(session).unwrap()),
    }
}

const PRECISIONS: [Precision; 4] = [Precision::Int4, Precision::Fp16, Precision::Int8, Precision::Fp32];

/// Holds the library's results to the SDK's on XNNPACK, which other tests hold to the reference.
fn assert_agree(name: &str, folder: &Path, options: &ExportOptions) {
    let on_cpu = ExportOptions { backend: Target::Xnnpack, on_cpu: Vec::new(), ..options.clone() };
    let expected = outputs(&Artifact::from_folder(folder, &on_cpu), &*RUNTIME);
    let error = relative_error(&outputs(&Artifact::from_folder(folder, options), &*SHIPPED), &expected);
    let tolerance = match options.precision {
        // The GELU is an approximation, and an embedder's norms may be stored as fp16.
        Precision::Fp32 | Precision::Fp16 => 0.003,
        // XNNPACK always rounds activations to 8 bits; Vulkan does so only for several tokens of 8da4w.
        _ => 0.05,
    };
    let name = format!("{name} {} {}", options.backend, options.precision);
    println!("{name:40} {error:.6}");
    assert!(error < tolerance, "{name}: {error}");
}

#[test]
fn every_architecture_agrees_with_the_sdk_on_xnnpack_in_every_precision() {
    for (name, tiny) in every_architecture() {
        let folder = checkpoint(&tiny);
        PRECISIONS.into_iter().for_each(|precision| assert_agree(name, folder.path(), &harness::options(precision)));
    }
}

/// The precisions take turns, since a software driver spends most of a run on compiling shaders.
#[test]
fn every_architecture_agrees_with_the_sdk_on_vulkan() {
    for ((name, tiny), precision) in every_architecture().zip(PRECISIONS.into_iter().cycle()) {
        assert_agree(name, checkpoint(&tiny).path(), &options(precision));
    }
}

#[test]
fn a_node_that_is_too_wide_for_the_gpu_runs_on_cpu_kernels() {
    let pooling = Module::Pooling(&["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"]);
    let dense = Module::Dense { outputs: 32, activation: "Tanh", bias: true };
    let tiny = Tiny::new("bert").set("hidden_size", 1056).set("num_hidden_layers", 1).modules(&[pooling, dense]);
    assert_agree("4224 pooled columns", checkpoint(&tiny).path(), &options(Precision::Fp32));
}

#[test]
fn tiles_and_cuts_agree_with_the_sdk() {
    for (name, folder, options) in awkward(Precision::Int4) {
        assert_agree(name, folder.path(), &options);
    }
}

#[test]
fn a_long_layer_that_is_summed_from_parts_agrees_with_the_sdk() {
    for (model_type, precision) in [("bert", Precision::Fp16), ("llama", Precision::Fp32)] {
        let tiny = Tiny::new(model_type).set("num_hidden_layers", 1).set("intermediate_size", 216);
        assert_agree("three parts", checkpoint(&tiny).path(), &options(precision));
    }
}

#[test]
fn every_four_bit_form_agrees_with_the_sdk() {
    for (folder, options) in [Precision::Int4G128, Precision::Int4Row].map(in_every_form) {
        assert_agree("every form", folder.path(), &options);
    }
}

#[test]
fn a_decoder_that_ends_on_the_cpu_agrees_with_the_sdk() {
    // Four bits in a table alone, so that no rounded activation hides a fault.
    let layers = vec![LayerPrecision { pattern: "*embed_tokens_per_layer".to_owned(), precision: Precision::Int4 }];
    let (folder, options) = short_of_memory(ExportOptions { layers, ..options(Precision::Fp32) }, 0.55);
    assert!(modelcut_exporter::preview(folder.path(), &options).unwrap().layers_on_cpu.len() > 7);
    assert_agree("handed over", folder.path(), &options);
}

#[test]
#[ignore = "takes minutes; docs/contributing.md has the command"]
fn all_of_those_agree_in_every_precision() {
    for (name, tiny) in every_architecture() {
        let folder = checkpoint(&tiny);
        PRECISIONS.into_iter().for_each(|precision| assert_agree(name, folder.path(), &options(precision)));
    }
    for (name, folder, options) in [Precision::Fp16, Precision::Int8].into_iter().flat_map(awkward) {
        assert_agree(name, folder.path(), &options);
    }
}

#[test]
fn calibration_gives_biases_that_reach_the_result() {
    let calibrated = ExportOptions { calibration: Calibration::Auto, ..options(Precision::Int4) };
    for name in ["bert", "llama"] {
        assert_agree(name, checkpoint(&Tiny::new(name)).path(), &calibrated);
    }
}

#[test]
fn each_task_passes_smoke() {
    for model_type in ["mpnet", "vit", "clip_vision_model", "whisper", "idefics3"] {
        let artifact = Artifact::with_options(&Tiny::new(model_type), &options(Precision::Fp16));
        assert_passed(model_type, &artifact.smoke_on(&*SHIPPED));
    }
}

#[test]
#[ignore = "takes minutes; docs/contributing.md has the command"]
fn smollm2_in_fp16_agrees_with_the_sdk() {
    let source = "HuggingFaceTB/SmolLM2-135M-Instruct".parse().unwrap();
    let checkpoint = Checkpoint::fetch(&source, Freshness::Recent, &Silent).unwrap();
    assert_agree("SmolLM2", &checkpoint.dir, &options(Precision::Fp16));
}

#[test]
fn an_embedder_is_right_for_any_caller() {
    for tiny in framing::families() {
        let artifact = Artifact::with_options(&tiny, &options(Precision::Fp16));
        framing::assert_any_caller_is_right(&artifact, &*SHIPPED, &["a<s>b"], 0.005);
    }
}

#[test]
fn a_decoder_takes_a_whole_context_and_a_position_outside_the_cache_is_an_error() {
    for model_type in bounds::DECODERS {
        let artifact = Artifact::with_options(&Tiny::new(model_type), &bounds::in_chunks(options(Precision::Fp16)));
        bounds::assert_takes_a_whole_context(Decoder::new(artifact.load_on(&*SHIPPED)).unwrap());
    }
    let artifact = Artifact::with_options(&Tiny::new("llama"), &options(Precision::Fp16));
    let inputs = [Tensor::row([10, 11]), Tensor::I64 { shape: vec![1], data: vec![-1] }];
    assert!(matches!(artifact.load_on(&*SHIPPED).call("forward", &inputs), Err(Failure::Refused { .. })));
}

#[test]
fn an_id_outside_an_int8_table_fails_the_call() {
    for model_type in ["bert", "llama"] {
        let artifact = Artifact::with_options(&Tiny::new(model_type), &options(Precision::Int8));
        bounds::assert_bad_ids_fail_the_call(&artifact, &*SHIPPED);
    }
}
