//! What the exporter promises and refuses for models that see or hear, and for Gemma and LFM2.

use std::fs;
use std::path::Path;

use candle_core::{Device, Tensor as Weights};
use modelcut_manifests::export::{Encoder, ExportOptions, ImageSize, Interface};
use modelcut_manifests::manifest::list_calibration_media;
use modelcut_manifests::{Precision, Target};
use modelcut_media::{Audio, Image};
use modelcut_runtime::{Failure, Tensor};
use modelcut_smoke::tasks::image_embedding::calls::forward;
use modelcut_smoke::tasks::text_generation::decoder::Decoder;
use modelcut_text::{Message, Role, Tokenizer};
use serde_json::json;

use crate::exporting::{assert_refused, calibrated, set_key};
use crate::harness::{Artifact, assert_passed, change_tensors, checkpoint, options, relative_error};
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
        ("gemma3n_text", "config.json", "altup_num_inputs", json!(1)),
        ("gemma3n_text", "config.json", "altup_active_idx", json!(4)),
        ("gemma3n_text", "config.json", "activation_sparsity_pattern", json!([1.0, 0.0, 0.0, 0.0])),
        ("gemma3n_text", "config.json", "intermediate_size", json!([192, 128])),
        ("gemma3n_text", "config.json", "num_kv_shared_layers", json!(3)),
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
    assert!(matches!(of(Some(Encoder::Text)), Interface::TextEmbedding { width: 32, max_tokens: 48, .. }));
}

#[test]
fn a_model_that_sees_can_be_exported_as_its_decoder_alone() {
    let text_only = ExportOptions { encoder: Some(Encoder::Text), ..options(Precision::Fp32) };
    for model_type in ["idefics3", "gemma4", "lfm2_vl"] {
        let artifact = Artifact::with_options(&Tiny::new(model_type), &text_only);
        assert!(matches!(artifact.export.interface, Interface::TextGeneration { .. }), "{model_type}");
        assert_passed(model_type, &artifact.smoke());

        // The same without the tower's settings, which is how people take it off.
        set_key(&artifact.checkpoint.join("config.json"), "vision_config", json!(null));
        let stripped = Artifact::from_folder(&artifact.checkpoint, &options(Precision::Fp32));
        assert!(fs::read(&stripped.file).unwrap() == fs::read(&artifact.file).unwrap(), "{model_type}");
    }
}

#[test]
fn a_template_that_takes_only_parts_gets_them_without_a_processor_beside_it() {
    let folder = checkpoint(&Tiny::new("idefics3"));
    fs::remove_file(folder.path().join("preprocessor_config.json")).unwrap();
    let question = [Message { role: Role::User, content: "Paris".to_owned() }];
    assert!(Tokenizer::open(folder.path()).unwrap().encode_chat(&question).unwrap().contains(&tokenizer::PARIS));
}

#[test]
fn a_start_token_that_only_the_chat_template_writes_opens_every_text() {
    let folder = checkpoint(&Tiny::new("gemma4_text"));
    let calibrate = || fs::read(&Artifact::from_folder(folder.path(), &calibrated()).file).unwrap();
    let encode = || Tokenizer::open(folder.path()).unwrap().encode("Paris").unwrap();
    let before = calibrate();
    set_key(&folder.path().join("tokenizer.json"), "post_processor", json!(null));
    assert_eq!(encode(), [tokenizer::BEGIN, tokenizer::PARIS]);
    assert!(calibrate() == before);

    set_key(&folder.path().join("tokenizer_config.json"), "chat_template", json!("{{ messages[0].content }}"));
    assert_eq!(encode(), [tokenizer::PARIS]);
}

#[test]
fn a_model_that_sees_is_calibrated_with_or_without_a_chat_template() {
    let folder = checkpoint(&Tiny::new("idefics3"));
    let asked = Artifact::from_folder(folder.path(), &calibrated());
    assert_passed("asked about images", &asked.smoke());
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    let unasked = Artifact::from_folder(folder.path(), &calibrated());
    assert!(fs::read(&asked.file).unwrap() != fs::read(&unasked.file).unwrap());
}

/// With that neuron among them, every other weight of the layer would round to zero.
#[test]
fn a_neuron_with_outsized_weights_does_not_spoil_its_layer_in_int8() {
    let folder = checkpoint(&Tiny::new("vit"));
    let silent = |length: usize, value: f32| {
        Weights::from_iter((0..length).map(|i| if i == 5 { value } else { 0.0 }), &Device::Cpu)
    };
    change_tensors(folder.path(), "intermediate.dense.bias", |bias| bias + silent(bias.dim(0)?, -1000.0)?);
    for layer in ["0", "1"] {
        let name = format!("layer.{layer}.output.dense.weight");
        change_tensors(folder.path(), &name, |weights| weights.broadcast_add(&silent(weights.dim(1)?, 500.0)?));
    }
    assert_passed("outlier neuron", &Artifact::from_folder(folder.path(), &options(Precision::Int8)).smoke());
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    let on_gpu = |methods: &[&str]| ExportOptions {
        backend: Target::Vulkan,
        on_cpu: methods.iter().map(|&method| method.to_owned()).collect(),
        ..options(Precision::Fp16)
    };
    let cases = [
        ("vit", ExportOptions { max_tokens: Some(8), ..calibrated() }, "no token limit"),
        ("vit", ExportOptions { calibration_text: Some("A cat.".into()), ..calibrated() }, "takes no text"),
        ("whisper", ExportOptions { prefill_chunk: Some(8), ..calibrated() }, "no prefill chunk"),
        ("bert", ExportOptions { encoder: Some(Encoder::Text), ..calibrated() }, "no choice of encoder"),
        ("idefics3", ExportOptions { max_tokens: Some(4), ..calibrated() }, "an image is 4 tokens"),
        (
            "idefics3",
            ExportOptions { backend: Target::Xnnpack, ..on_gpu(&["vision_encoder"]) },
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
        let mut session = Artifact::from_folder(folder.path(), options).load();
        (2..12).map(|period| forward(&mut session, &stripes(period)).unwrap().values).collect()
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
        let listed = list_calibration_media(media.path(), &calibrated(), false);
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

    let hum = Audio { samples: (0..40_000).map(|time| (time as f32 / 9.0).sin() / 4.0).collect() }.to_wav().unwrap();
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
