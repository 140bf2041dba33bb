//! Every architecture against `transformers`, `sentence-transformers` and `peft` themselves, and every quantized
//! format against its maker's library.
//!
//! `transformers.json` holds what those libraries computed on the catalogue, so the comparison needs no Python.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use modelcut_manifests::Precision;
use modelcut_manifests::export::{ImageSize, Interface};
use modelcut_media::Image;
use modelcut_reference as reference;
use modelcut_reference::{LanguageModel, SpeechModel};
use modelcut_smoke::tasks::image_embedding::calls::forward;
use modelcut_smoke::tasks::speech_to_text::transcriber::Transcriber;
use modelcut_smoke::tasks::text_embedding::calls::{Rows, embed};
use modelcut_smoke::tasks::text_generation::decoder::Decoder;
use serde::Serialize;

use crate::catalogue::{decoders, derivatives, embedders, hybrids, towers, variations};
use crate::harness::{Artifact, checkpoint, options, relative_error, repository};
use crate::support::Tiny;
use crate::support::tokenizer::{BEGIN, END, END_OF_TEXT, IMAGE, byte};

type Outputs = BTreeMap<String, Vec<f32>>;

const TOLERANCE: f32 = 1e-4;

fn recorded() -> Outputs {
    serde_json::from_str(include_str!("transformers.json")).unwrap()
}

fn catalogue() -> impl Iterator<Item = (&'static str, Tiny)> {
    embedders().into_iter().chain(decoders()).chain(towers()).chain(hybrids()).chain(variations()).chain(derivatives())
}

#[derive(Serialize)]
struct Input {
    tokens: Vec<u32>,
    /// Of a reranker that takes them.
    types: Vec<u32>,
    /// An image's planes, or a clip's samples.
    floats: Vec<f32>,
}

/// A decoder's is longer than one prefill chunk, and than the original context of the Llama 3 case.
/// MPNet's reaches its farthest bucket, and CLIP's goes on after its end.
fn input(name: &str, interface: &Interface) -> Input {
    let text = |length: usize| "Pack my box with five dozen liquor jugs. ".bytes().map(byte).cycle().take(length);
    let rest: Vec<u32> = match *interface {
        Interface::TextEmbedding { .. } if name.starts_with("clip") => text(41).chain([END_OF_TEXT; 3]).collect(),
        // The library must read this one as text, to which its tokenizer adds no end.
        Interface::TextEmbedding { .. } if name == "llama-embedder" => text(41).collect(),
        Interface::TextEmbedding { max_tokens, .. } => {
            text(if max_tokens > 48 { 140 } else { 41 }).chain([END]).collect()
        }
        Interface::TextRanking { .. } => text(9).chain([END]).chain(text(20)).chain([END]).collect(),
        Interface::TextClassification { .. } | Interface::TokenClassification { .. } => text(12).chain([END]).collect(),
        Interface::VisionLanguage { image_tokens, .. } => {
            text(5).chain(vec![IMAGE; image_tokens]).chain(text(80)).collect()
        }
        Interface::SpeechToText { .. } => text(20).collect(),
        _ => text(149).collect(),
    };
    // A rising tone that fills the clip to its last sample, or stops short.
    let chirp =
        |time: usize| (0.3 * (1e-4 * (time * time) as f64).sin() + 0.01 * (time * time % 101) as f64 / 101.0) as f32;
    let floats = match *interface {
        Interface::SpeechToText { max_samples, .. } => {
            (0..max_samples - usize::from(name == "whisper") * 4321).map(chirp).collect()
        }
        _ => interface.image().map(|size| image(size).planes()).unwrap_or_default(),
    };
    let has_types = matches!(interface, Interface::TextRanking { token_types: true, .. });
    let types = (0..=rest.len()).filter(|_| has_types).map(|place| u32::from(place > 10)).collect();
    Input { tokens: [vec![BEGIN], rest].concat(), types, floats }
}

fn image(size: ImageSize) -> Image {
    Image::draw(size, |x, y| [7 * x + y, 5 * x * y, 255 + x * x - 3 * y].map(|level| level as u8))
}

fn assert_matches(name: &str, folder: &Path, expected: &[f32]) {
    let artifact = Artifact::from_folder(folder, &options(Precision::Fp32));
    let (mut session, interface) = (artifact.load(), &artifact.export.interface);
    let Input { tokens, types, floats } = input(name, interface);
    let (from_reference, from_export) = match *interface {
        Interface::TextEmbedding { .. } => {
            let reference = reference::Embedder::load(folder, None).unwrap();
            let prompted = [&tokens[..1], &Vec::from_iter(reference.prompt.bytes().map(byte)), &tokens[1..]].concat();
            (reference.embed(&prompted).unwrap(), embed(&mut session, &tokens).unwrap().values)
        }
        Interface::TextClassification { .. } | Interface::TextRanking { .. } => (
            reference::Embedder::load_classifier(folder).unwrap().embed_pair(&tokens, &types).unwrap(),
            Rows::unpadded(&tokens).with_types(&types).call(&mut session).unwrap().values,
        ),
        Interface::TokenClassification { .. } => (
            reference::Embedder::load_tagger(folder).unwrap().embed(&tokens).unwrap(),
            embed(&mut session, &tokens).unwrap().values,
        ),
        Interface::ImageClassification { image: size, .. } | Interface::ImageEmbedding { image: size, .. } => (
            reference::ImageModel::load(folder).unwrap().run(&image(size)).unwrap(),
            forward(&mut session, &image(size)).unwrap().values,
        ),
        Interface::SpeechToText { context, .. } => {
            let (mut reference, mut export) =
                (reference::Whisper::load(folder).unwrap(), Transcriber::new(session, context));
            reference.listen(&floats).unwrap();
            export.listen(&floats).unwrap();
            (reference.logits(&tokens, 0).unwrap(), export.logits(&tokens, 0).unwrap())
        }
        Interface::VisionLanguage { image: size, context, .. } => {
            let mut reference = reference::VisionLanguage::load(folder, context).unwrap();
            let mut export = Decoder::new(session).unwrap();
            reference.look(&image(size), IMAGE).unwrap();
            export.look(&image(size), IMAGE).unwrap();
            (reference.decoder.logits(&tokens, 0).unwrap(), export.logits(&tokens, 0).unwrap())
        }
        _ => (
            reference::Decoder::load(folder, tokens.len()).unwrap().logits(&tokens, 0).unwrap(),
            Decoder::new(session).unwrap().logits(&tokens, 0).unwrap(),
        ),
    };
    for (who, found) in [("reference", from_reference), ("export", from_export)] {
        let error = relative_error(&found, expected);
        println!("{name:18} {who:10} relative error {error:.1e}");
        assert!(error < TOLERANCE, "{name}: the {who} is off by {error}");
    }
}

#[test]
fn the_reference_and_fp32_exports_match_the_recorded_outputs() {
    let recorded = recorded();
    for (name, tiny) in catalogue() {
        assert_matches(name, checkpoint(&tiny).path(), &recorded[name]);
    }
}

/// Has the libraries compute the outputs afresh, and save each checkpoint again in today's spelling.
#[test]
#[ignore = "needs a Python with transformers in PEER_PYTHON; docs/contributing.md has the command"]
fn checkpoints_saved_by_transformers_match_it() {
    let python = std::env::var_os("PEER_PYTHON").expect("PEER_PYTHON names a Python with sentence-transformers");
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join("transformers");
    fs::remove_dir_all(&work).ok();
    let mut inputs = BTreeMap::new();
    for (name, tiny) in catalogue() {
        let folder = work.join("original").join(name);
        tiny.write(&folder);
        inputs.insert(
            name,
            input(name, &modelcut_exporter::preview(&folder, &options(Precision::Fp32)).unwrap().interface),
        );
    }
    fs::write(work.join("inputs.json"), serde_json::to_string(&inputs).unwrap()).unwrap();
    let script = repository().join("peer/tiny_outputs.py");
    assert!(Command::new(python).arg(script).arg(&work).status().unwrap().success());

    let fresh_file = work.join("transformers.json");
    let (fresh, recorded): (Outputs, _) =
        (serde_json::from_slice(&fs::read(&fresh_file).unwrap()).unwrap(), recorded());
    for name in inputs.into_keys() {
        assert_matches(name, &work.join("saved").join(name), &fresh[name]);
        let current = recorded.get(name).is_some_and(|recorded| relative_error(recorded, &fresh[name]) < TOLERANCE);
        assert!(current, "{name} has changed; copy {} beside this test", fresh_file.display());
    }
}
