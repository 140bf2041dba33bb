//! What the exporter promises and refuses for models that see or hear, and for Gemma and LFM2.

use std::fs;
use std::path::Path;

use modelcut_artifacts::media::{Audio, Image};
use modelcut_manifests::export::{Encoder, ExportOptions, ImageSize, Interface};
use modelcut_manifests::manifest::list_calibration_media;
use modelcut_manifests::{Backend, Precision};
use modelcut_runtime::{Decoder, Failure, ImageModel, Tensor};
use serde_json::json;

use crate::exporting::{assert_refused, calibrated, set_key};
use crate::harness::{Artifact, change_tensors, checkpoint, options, relative_error};
use crate::support::{Tiny, tokenizer};

fn stripes(period: usize) -> Image {
    Image::draw(ImageSize { height: 32, width: 32 }, |x, y| {
        [x * period, y * 8, (x + y) % period * 30].map(|level| level as u8)
    })
}

#[test]
fn settings_that_change_the_maths_are_refused_by_name() {
    let cases = [
        ("mpnet", "config.json", "relative_attention_num_buckets", json!(16)),
        ("vit", "config.json", "architectures", json!(["ViTModel"])),
        ("vit", "config.json", "num_channels", json!(1)),
        ("vit", "config.json", "image_size", json!([32, 1 << 20])),
        ("gemma3_text", "config.json", "num_hidden_layers", json!(1 << 24)),
        ("vit", "preprocessor_config.json", "image_std", json!([0.5, 0.0, 0.5])),
        ("vit", "preprocessor_config.json", "image_mean", json!(null)),
        ("whisper", "preprocessor_config.json", "sampling_rate", json!(8000)),
        ("whisper", "preprocessor_config.json", "chunk_length", json!(30)),
        ("whisper", "preprocessor_config.json", "dither", json!(0.1)),
        ("idefics3", "config.json", "scale_factor", json!(3)),
        ("gemma3_text", "config.json", "use_bidirectional_attention", json!(true)),
        ("gemma3_text", "config.json", "attn_logit_softcapping", json!(50.0)),
        ("gemma4_text", "config.json", "use_bidirectional_attention", json!("vision")),
        ("gemma4_text", "config.json", "enable_moe_block", json!(true)),
        ("gemma4_text", "config.json", "attention_k_eq_v", json!(true)),
        ("gemma4_text", "config.json", "num_kv_shared_layers", json!(3)),
        ("gemma4_text", "config.json", "per_layer_config", json!({ "2": { "sliding_window": 4 } })),
        ("lfm2", "config.json", "layer_types", json!(["conv", "mamba", "conv"])),
        ("lfm2_vl", "config.json", "vision_feature_layer", json!(-2)),
    ];
    for (model_type, file, key, value) in cases {
        let folder = checkpoint(&Tiny::new(model_type));
        set_key(&folder.path().join(file), key, value);
        assert_refused(folder.path(), &options(Precision::Fp32), &format!("`{key}"));
    }
}

#[test]
fn the_scaling_of_pixels_is_never_guessed() {
    let folder = checkpoint(&Tiny::new("vit"));
    let export = || fs::read(&Artifact::from_folder(folder.path(), &options(Precision::Fp32)).file).unwrap();
    let (own, before) = (folder.path().join("preprocessor_config.json"), export());
    let settings = fs::read_to_string(&own).unwrap();
    fs::remove_file(own).unwrap();
    assert_refused(folder.path(), &options(Precision::Fp32), "preprocessor_config.json: it is missing");

    fs::write(folder.path().join("processor_config.json"), format!("\u{feff}{{\"image_processor\": {settings}}}"))
        .unwrap();
    assert!(export() == before);
}

#[test]
fn clip_needs_to_be_told_which_encoder() {
    let folder = checkpoint(&Tiny::new("clip"));
    assert_refused(folder.path(), &options(Precision::Int8), "set `encoder`");
    let of = |encoder| {
        let artifact = Artifact::from_folder(folder.path(), &ExportOptions { encoder, ..options(Precision::Int8) });
        assert!(artifact.smoke().passed());
        artifact.export.interface
    };
    assert!(matches!(of(Some(Encoder::Image)), Interface::ImageEmbedding { width: 32, .. }));
    assert!(matches!(of(Some(Encoder::Text)), Interface::TextEmbedding { width: 32, max_tokens: 48 }));
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    let on_gpu = |methods: &[&str]| ExportOptions {
        backend: Backend::Vulkan,
        on_cpu: methods.iter().map(|&method| method.to_owned()).collect(),
        ..options(Precision::Fp16)
    };
    let cases = [
        ("vit", ExportOptions { max_tokens: Some(8), ..calibrated() }, "no token limit"),
        ("vit", ExportOptions { calibration_text: Some("A cat.".into()), ..calibrated() }, "takes no text"),
        ("whisper", ExportOptions { prefill_chunk: Some(8), ..calibrated() }, "no prefill chunk"),
        ("bert", ExportOptions { encoder: Some(Encoder::Text), ..calibrated() }, "no choice of encoder"),
        ("idefics3", ExportOptions { prefill_chunk: Some(3), ..calibrated() }, "an image is 4 tokens"),
        (
            "idefics3",
            ExportOptions { backend: Backend::Xnnpack, ..on_gpu(&["vision_encoder"]) },
            "only a vulkan variant",
        ),
        ("idefics3", on_gpu(&["vision_encodr"]), "did you mean `vision_encoder`"),
        ("idefics3", on_gpu(&["vision_encoder", "text_decoder"]), "leaves nothing for the GPU"),
    ];
    for (model_type, options, words) in cases {
        assert_refused(checkpoint(&Tiny::new(model_type)).path(), &options, words);
    }
}

#[test]
fn calibration_brings_an_image_tower_closer_to_the_exact_model() {
    let folder = checkpoint(&Tiny::new("vit"));
    // Uniform weights suit a uniform grid as no trained ones do. Cubing gives them a peak and tails.
    change_tensors(folder.path(), "dense.weight", |weights| (weights.sqr()? * weights)? * 30.0);
    let logits = |options: &ExportOptions| -> Vec<Vec<f32>> {
        let mut model = ImageModel::new(Artifact::from_folder(folder.path(), options).load());
        (2..12).map(|period| model.run(&stripes(period)).unwrap().values).collect()
    };
    let exact = logits(&options(Precision::Fp32));
    let error = |options| logits(options).iter().zip(&exact).map(|(a, b)| relative_error(a, b)).sum::<f32>();
    let (plain, fitted) = (error(&options(Precision::Int4)), error(&calibrated()));
    assert!(fitted < plain, "{fitted} against {plain}");
}

#[test]
fn the_users_media_are_calibrated_on_whatever_they_are_called() {
    let with = |files: &[(&str, &[u8])]| {
        let media = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(media.path().join(name), bytes).unwrap());
        let listed = list_calibration_media(media.path(), &calibrated());
        (listed.map(|calibration_media| ExportOptions { calibration_media, ..calibrated() }), media)
    };
    let export = |folder: &Path, files: &[(&str, &[u8])]| {
        let (options, _media) = with(files);
        let artifact = Artifact::from_folder(folder, &options.unwrap());
        (fs::read(&artifact.file).unwrap(), artifact.export.calibration.unwrap().media.unwrap().own)
    };
    let (vit, [a, b]) = (checkpoint(&Tiny::new("vit")), [3, 5].map(|period| stripes(period).to_png().unwrap()));
    let both = export(vit.path(), &[("a.png", &a), ("b.png", &b)]);
    assert_eq!(both.1, 2);
    assert!(both == export(vit.path(), &[("z.PNG", &a), ("y.png", &b), ("._z.PNG", b"a fork"), ("notes.txt", b"")]));
    assert!(both.0 != export(vit.path(), &[("a.png", &a)]).0);

    let hum = Audio { samples: (0..40_000).map(|time| (time as f32 / 9.0).sin() / 4.0).collect() }.to_wav();
    assert_eq!(export(checkpoint(&Tiny::new("whisper")).path(), &[("hum.wav", &hum)]).1, 3);

    let (sound, _media) = with(&[("hum.wav", &hum)]);
    assert_refused(vit.path(), sound.as_ref().unwrap(), "hum.wav");
    assert_refused(checkpoint(&Tiny::new("bert")).path(), &sound.unwrap(), "takes only text");
    assert!(with(&[("notes.txt", b"")]).0.unwrap_err().to_string().contains("holds no image or recording"));
}

/// A window, a convolution's past and shared keys each cross the joins between calls.
#[test]
fn any_cutting_of_a_prompt_gives_the_same_logits_and_a_caller_may_go_back() {
    let text: Vec<u32> = "Sphinx of black quartz, judge my vow, twice.".bytes().map(tokenizer::byte).collect();
    for model_type in ["gemma3_text", "gemma4_text", "lfm2"] {
        let mut decoder = Decoder::new(Artifact::of(&Tiny::new(model_type), Precision::Fp32).load()).unwrap();
        let whole = decoder.feed(&text, 0).unwrap().values;
        for length in [1, 2, 5, 13] {
            let chunks = text.chunks(length).zip((0..).step_by(length));
            let logits: Vec<_> =
                chunks.map(|(chunk, position)| decoder.feed(chunk, position).unwrap().values).collect();
            assert!(relative_error(logits.last().unwrap(), &whole) < 1e-5, "{model_type} in chunks of {length}");
        }
        assert!(relative_error(&decoder.feed(&text[..14], 30).unwrap().values, &whole) > 0.01);
        assert!(relative_error(&decoder.feed(&text[30..], 30).unwrap().values, &whole) < 1e-5, "{model_type}");
    }
}

#[test]
fn a_tower_whose_width_is_no_multiple_of_a_group_still_takes_four_bits() {
    let tiny = Tiny::new("vit").set("intermediate_size", 80);
    for options in [options(Precision::Fp32), calibrated()] {
        assert!(Artifact::with_options(&tiny, &options).smoke().passed());
    }
}

#[test]
fn gemmas_token_without_a_row_fails_the_call_and_not_the_process() {
    let folder = checkpoint(&Tiny::new("gemma3_text").set("vocab_size", tokenizer::IMAGE));
    tokenizer::write(folder.path(), None, &["<image_soft_token>"], Some(tokenizer::CHAT_TEMPLATE));
    let artifact = Artifact::from_folder(folder.path(), &options(Precision::Int8));
    assert!(artifact.smoke().passed());
    let failure = Decoder::new(artifact.load()).unwrap().feed(&[tokenizer::IMAGE], 0).unwrap_err();
    assert!(matches!(failure, Failure::Refused { .. }), "{failure:?}");

    tokenizer::write(folder.path(), None, &["<other>"], None);
    assert_refused(folder.path(), &options(Precision::Int8), "word table has only");
}

#[test]
fn a_multimodal_decoder_takes_one_position_or_all_and_its_outer_stop_tokens() {
    let tiny = Tiny::new("idefics3").set("eos_token_id", json!([tokenizer::END, tokenizer::ASSISTANT]));
    let artifact = Artifact::with_options(&tiny, &ExportOptions { prefill_chunk: Some(8), ..options(Precision::Fp32) });
    assert!(
        matches!(&artifact.export.interface, Interface::VisionLanguage { stop_tokens, .. } if stop_tokens.len() == 2)
    );

    let mut session = artifact.load();
    session.call("token_embedding", &[Tensor::row(10..110)]).unwrap();
    let (shape, rows) = session.call("token_embedding", &[Tensor::row(10..14)]).unwrap().into_floats(3).unwrap();
    let [from_first, from_all] = [vec![0], vec![0, 1, 2, 3]].map(|data| {
        let inputs = [
            Tensor::F32 { shape: shape.clone(), data: rows.values.clone() },
            Tensor::I64 { shape: vec![data.len()], data },
        ];
        session.call("text_decoder", &inputs).unwrap().values
    });
    assert_eq!(from_first, from_all);
}
