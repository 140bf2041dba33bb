//! Text to speech: one graph is a Piper voice, and four are Supertonic.

use modelcut_formats::piper::Config;
use modelcut_manifests::export::supertonic::{self, *};
use modelcut_manifests::export::{DimRange, Interface, Synthesizer};

use super::speech::{OTHER_MODEL, bounds, call, give, takes};
use crate::error::Result;
use crate::import::onnx::file::OnnxFile;
use crate::import::onnx::methods::Methods;
use crate::ir::{DType, Dim, Port, Unfit};

/// Two for each phoneme: a sentence of some 35 words.
const PIPER_IDS: usize = 400;
/// Speech has about 2.5 frames for each id.
const FRAMES_PER_ID: f32 = 5.0;
/// The app's longest chunk, with its tags.
const CHARACTERS: usize = 256;
/// 35 seconds.
const LATENTS: usize = 512;

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    let synthesizer = if methods.files.graphs.len() == 1 { piper(methods) } else { four_graphs(methods) }?;
    Ok(Interface::TextToSpeech { synthesizer })
}

fn piper(methods: &mut Methods) -> Result<Synthesizer> {
    methods.options.allow_settings(&[])?;
    let mut file = OnnxFile::open(methods.files.only_graph()?, methods.options)?;
    if !takes(&file, "scales") {
        let cause = "it is no Piper voice, nor comes with Supertonic's three other graphs";
        return Err(file.error(Unfit::from(cause).with_hint(OTHER_MODEL)));
    }
    let config = Config::read(&Config::beside(&file.path)?)?;
    let [max_ids, frames] = bounds(methods.options, ["phonemes", "frames"])?;
    let max_ids = max_ids.unwrap_or(PIPER_IDS).max(Synthesizer::FEWEST_IDS + 1);
    let usual = (FRAMES_PER_ID * config.inference.length_scale.max(1.0) * max_ids as f32) as usize;
    file.computed = Some(DimRange { min: 1, max: frames.unwrap_or(usual), step: 1 });

    let max_samples = methods.add("forward", &file, |builder| {
        let count = Dim::symbol("phonemes", Synthesizer::FEWEST_IDS, max_ids);
        let mut inputs = vec![
            ("input", builder.input("input", Port::Tensor, DType::I64.of([1.into(), count.clone()]))),
            ("input_lengths", builder.sizes(&[1], [count])),
            ("scales", builder.input("scales", Port::Tensor, DType::F32.of([3]))),
        ];
        inputs.extend((config.speakers() > 1).then(|| ("sid", builder.input("sid", Port::Tensor, DType::I64.of([1])))));
        let sound = call(builder, &file, &inputs)?[0];
        // An app must make each output's tensor before the call, so no size may depend on values.
        let length: Dim = sound.shape()?.iter().product();
        let (most, sound) = (Dim::from(length.bound()), sound.reshape(&[1.into(), length.clone()]));
        give("sound", sound.pad(&[[0.into(), most.clone() - length.clone()]], 0.0), &[1.into(), most])?;
        builder.output("length", builder.sizes(&[1], [length.clone()]));
        Ok(length.bound())
    })?;
    Ok(Synthesizer::Piper { max_ids, max_samples, sample_rate: config.audio.sample_rate, speakers: config.speakers() })
}

fn four_graphs(methods: &mut Methods) -> Result<Synthesizer> {
    methods.options.allow_settings(&["voices"])?;
    let paths = methods.files.roles(ROLES)?;
    let voices = supertonic::voices(methods.files, methods.options)?.into_keys().collect();
    methods.files.require(INDEXER)?;
    let [max_ids, max_latents] = bounds(methods.options, ["characters", "latents"])?;
    let (max_ids, max_latents) = (max_ids.unwrap_or(CHARACTERS).max(2), max_latents.unwrap_or(LATENTS).max(2));

    let (t, l) = (Dim::symbol("characters", 1, max_ids), Dim::symbol("latents", 1, max_latents));
    let rows = |width: usize, length: &Dim| DType::F32.of([1.into(), width.into(), length.clone()]);
    let (ids, mask) = (("text_ids", DType::I64.of([1.into(), t.clone()])), ("text_mask", rows(1, &t)));
    let (style, number) = (("style_ttl", DType::F32.of(TEXT_STYLE)), DType::F32.of([1]));
    let (text, latent) = (rows(TEXT_WIDTH, &t), rows(LATENT_WIDTH, &l));
    for (role, path) in ROLES.into_iter().zip(paths) {
        let (inputs, result) = match role {
            DURATION => (vec![ids.clone(), ("style_dp", DType::F32.of(DURATION_STYLE)), mask.clone()], number.clone()),
            ENCODER => (vec![ids.clone(), style.clone(), mask.clone()], text.clone()),
            VOCODER => {
                (vec![("latent", latent.clone())], DType::F32.of([1.into(), l.clone() * &LATENT_SAMPLES.into()]))
            }
            _ => {
                let inputs = vec![
                    ("noisy_latent", latent.clone()),
                    ("text_emb", text.clone()),
                    style.clone(),
                    mask.clone(),
                    ("latent_mask", rows(1, &l)),
                    ("current_step", number.clone()),
                    ("total_step", number.clone()),
                ];
                (inputs, latent.clone())
            }
        };
        let file = OnnxFile::open(path, methods.options)?;
        methods.add(role, &file, |builder| {
            let inputs =
                Vec::from_iter(inputs.into_iter().map(|(name, ty)| (name, builder.input(name, Port::Tensor, ty))));
            give("output", call(builder, &file, &inputs)?[0], &result.shape)
        })?;
    }
    Ok(Synthesizer::Supertonic { max_ids, max_latents, voices })
}
