//! Images and recordings as people save them. The files here were made with Pillow, SoX and LAME.

use std::fs;
use std::path::PathBuf;

use modelcut_manifests::export::ImageSize;
use modelcut_media::{Audio, Framing, Image, SAMPLE_RATE};
use modelcut_smoke::tasks::speech_to_text::transcriber::split_at_pauses;
use serde_json::json;

use crate::harness::repository;

const SQUARE: ImageSize = ImageSize { height: 32, width: 32 };

fn sample(name: &str) -> PathBuf {
    repository().join("xtask/tests/models/media").join(name)
}

/// The mean difference between two images, in levels of 255.
fn difference(a: &Image, b: &Image) -> f32 {
    assert_eq!(a.size(), b.size());
    a.planes().iter().zip(b.planes()).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.planes().len() as f32
}

fn framing(file: &str, config: &serde_json::Value) -> Result<Framing, modelcut_io::Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file), format!("\u{feff}{config}\r\n")).unwrap();
    Framing::read(folder.path(), SQUARE)
}

#[test]
fn every_way_to_save_one_picture_reads_alike() {
    let picture = Image::draw(ImageSize { height: 16, width: 32 }, |x, _| [if x < 16 { 0 } else { 255 }; 3]);
    for name in ["turned.jpg", "cmyk.jpg", "lossy.webp", "grey16.png", "transparent.png"] {
        assert!(difference(&Image::read(&sample(name)).unwrap(), &picture) < 1.0, "{name}");
    }
    assert_eq!(Image::decode("copy", &picture.to_png().unwrap()).unwrap(), picture);
}

/// Each `cat-*.png` is what that family's preprocessor in transformers 5.27.1 made of the photograph.
#[test]
fn images_are_framed_as_transformers_frames_them() {
    let cat = Image::read(&repository().join("verify/smoke/src/media/cat.jpg")).unwrap();
    let tiled = json!({ "image_processor_type": "Idefics3ImageProcessor", "size": { "longest_edge": 128 } });
    let clip = json!({ "feature_extractor_type": "CLIPFeatureExtractor", "size": 36 });
    for (family, file, config) in [
        ("vit", "preprocessor_config.json", json!({ "size": 32 })),
        ("clip", "preprocessor_config.json", clip),
        ("idefics3", "processor_config.json", json!({ "image_processor": tiled })),
    ] {
        let (framing, expected) = (framing(file, &config).unwrap(), sample(&format!("cat-{family}.png")));
        let levels = difference(&framing.apply(&cat), &Image::read(&expected).unwrap());
        println!("{family}: {levels:.2} levels apart");
        assert!(levels < 0.5, "{family}: {levels}");
        for (height, width) in [(1, 1), (1, 30_000), (3000, 2)] {
            assert_eq!(framing.apply(&Image::draw(ImageSize { height, width }, |_, _| [9; 3])).size(), SQUARE);
        }
    }
    for config in [json!({ "size": "big" }), json!({ "resample": 5 }), json!({ "size": { "shortest_edge": 0 } })] {
        let error = framing("preprocessor_config.json", &config).unwrap_err().to_string();
        assert!(error.contains("preprocessor_config.json"), "{error}");
    }
}

#[test]
fn every_way_to_save_one_tone_reads_alike() {
    // The FLAC file has the tone on one of its two channels.
    for (name, amplitude) in [("8k.wav", 0.5), ("44k.ogg", 0.5), ("44k.mp3", 0.5), ("48k-left.flac", 0.45)] {
        let audio = Audio::read(&sample(name)).unwrap();
        assert!((audio.seconds() - 0.2).abs() < 0.001, "{name}: {} s", audio.seconds());
        let middle = &audio.samples[800..2400];
        let peak = middle.iter().fold(0.0_f32, |peak, sample| peak.max(*sample));
        let cycles = middle.array_windows().filter(|[a, b]| *a < 0.25 && *b >= 0.25).count();
        assert!((peak - amplitude).abs() < 0.04 && cycles == 44, "{name}: {cycles} cycles up to {peak}");

        let stored = Audio::decode("copy", &audio.to_wav().unwrap()).unwrap();
        assert!(stored.samples.iter().zip(&audio.samples).all(|(a, b)| (a - b).abs() < 2e-5));
    }
}

#[test]
fn a_wav_file_from_a_pipe_which_states_no_length_is_read() {
    let audio = Audio { samples: vec![0.25; 5000] };
    let mut piped = audio.to_wav().unwrap();
    [4, 40].into_iter().for_each(|length| piped[length..length + 4].fill(0xff));
    assert_eq!(Audio::decode("piped", &piped).unwrap(), audio);
}

#[test]
fn bad_files_are_refused_by_name() {
    let read = |name: &str| fs::read(sample(name)).unwrap();
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() * 9 / 10].to_vec();
    let wide = Image::draw(ImageSize { height: 1, width: 40_000 }, |_, _| [0; 3]).to_png().unwrap();
    for (bytes, cause) in [
        (Vec::new(), "not a PNG, JPEG or WebP"),
        (read("8k.wav"), "not a PNG, JPEG or WebP"),
        (b"GIF89a".to_vec(), "not a PNG, JPEG or WebP"),
        (cut(read("cmyk.jpg")), "cut short"),
        (cut(read("cat-vit.png")), "damaged"),
        (wide, "40000x1 pixels is over the limit"),
    ] {
        let error = Image::decode("photo", &bytes).unwrap_err().to_string();
        assert!(error.starts_with("photo: ") && error.contains(cause), "{error}");
    }
    for (bytes, cause) in [
        (Vec::new(), "not WAV, FLAC, MP3 or Ogg"),
        (read("cat-vit.png"), "not WAV, FLAC, MP3 or Ogg"),
        (Audio { samples: Vec::new() }.to_wav().unwrap(), "holds no audio"),
        (cut(read("8k.wav")), "cut short"),
        (cut(read("48k-left.flac")), "cut short"),
        (cut(read("44k.ogg")), "cut short"),
        (cut(cut(cut(cut(read("44k.mp3"))))), "cut short"),
    ] {
        let error = Audio::decode("memo", &bytes).map(drop).expect_err(cause).to_string();
        assert!(error.starts_with("memo: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_long_recording_is_cut_where_it_is_quiet() {
    let mut samples = vec![0.5; 70 * SAMPLE_RATE];
    samples[27 * SAMPLE_RATE..][..SAMPLE_RATE / 10].fill(0.0);
    let lengths: Vec<usize> = split_at_pauses(&samples, 30 * SAMPLE_RATE).iter().map(|part| part.len()).collect();
    assert_eq!((lengths.len(), lengths[0], lengths.iter().sum()), (3, 27 * SAMPLE_RATE + 800, samples.len()));
}
