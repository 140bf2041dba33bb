//! Supertonic as the app calls it: a duration, the text's encoding, eight steps from noise to a latent, and its sound.

use modelcut_manifests::export::part_path;
use modelcut_manifests::export::supertonic::*;

use super::chunks;
use super::speaker::{Line, Locate, Manner, Speaker, read};
use crate::file::schema::Constraint::{Equal, Multiple};
use crate::file::schema::Size::{Fixed, Varying};
use crate::file::schema::Wanted;
use crate::media::noise::noise;
use crate::prelude::*;
use crate::tasks::network::{Network, first, floats};

const STEPS: usize = 8;
const USUAL_SPEED: f32 = 1.05;
const SLOWEST_SPEED: f32 = 0.8;

const SENTENCE: &str = "A phone can read this aloud, without a network.";
/// It is cleaned, and cut in two.
const PASSAGE: &str = "“Meet me @ the café,” she wrote — e.g., at 7:30 — and then she walked along the harbour for a \
    while to watch the boats. Would you judge the usual measure of such a huge, choppy voyage by the tide, or by the \
    weather that follows it? ☀";

pub struct Supertonic {
    /// The id of each UTF-16 unit, or -1.
    indexer: Vec<i64>,
    /// Each with its styles for the duration and for the text.
    voices: Vec<(String, (Tensor, Tensor))>,
    max_latents: usize,
}

#[derive(Deserialize)]
struct Voice {
    style_dp: Style,
    style_ttl: Style,
}

#[derive(Deserialize)]
struct Style {
    data: Json,
}

impl Style {
    /// The app flattens up to three levels.
    fn tensor(&self, shape: [usize; 3]) -> Option<Tensor> {
        fn open(value: &Json) -> &[Json] {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
        }
        let values = self.data.as_array()?.iter().flat_map(open).flat_map(open).map(|it| Some(it.as_f64()? as f32));
        let values: Vec<f32> = values.collect::<Option<_>>()?;
        (values.len() == shape.iter().product::<usize>()).then(|| floats(&shape, values))
    }
}

impl Supertonic {
    pub fn open(locate: Locate, names: &[String], max_latents: usize) -> Result<Self, Error> {
        let voice = |name: &String| {
            let Voice { style_dp, style_ttl } = read(locate, &voice_file(name))?;
            let styles = style_dp.tensor(DURATION_STYLE).zip(style_ttl.tensor(TEXT_STYLE));
            let cause = format!("`style_dp` must hold {DURATION_STYLE:?} numbers, and `style_ttl` {TEXT_STYLE:?}");
            Ok((name.clone(), styles.ok_or(Error::new(voice_file(name), cause, "use a voice of this model"))?))
        };
        let voices = names.iter().map(voice).collect::<Result<_, Error>>()?;
        Ok(Self { indexer: read(locate, INDEXER)?, voices, max_latents })
    }
}

impl Speaker for Supertonic {
    fn read(&self, text: &str, language: Option<&str>, remarks: &mut Vec<String>) -> Result<Vec<Vec<u32>>, Error> {
        let id = |unit: u16| self.indexer.get(usize::from(unit)).and_then(|&id| u32::try_from(id).ok());
        let chunks = chunks::of(text, language)?;
        let unknown = chunks.iter().flat_map(|chunk| chunk.encode_utf16()).filter(|&unit| id(unit).is_none());
        let unknown = String::from_utf16_lossy(&Vec::from_iter(unknown));
        remarks
            .extend((!unknown.is_empty()).then(|| format!("the model lacks the characters {}", excerpt(&unknown, 40))));
        Ok(chunks.iter().map(|chunk| chunk.encode_utf16().map(|unit| id(unit).unwrap_or(0)).collect()).collect())
    }

    fn say(&self, network: &mut dyn Network, ids: &[u32], manner: Manner) -> Result<Output<Vec<f32>>, Failure> {
        let voice = self.voices.get(manner.voice).ok_or_else(|| Failure::Contract("a voice is missing".to_owned()));
        let ((_, (for_duration, for_text)), length, mut elapsed) = (voice?, ids.len(), Duration::ZERO);
        let mut call = |role, inputs, count| first(network.evaluate(role, inputs)?, count, &mut elapsed);
        let ones = |length: usize| floats(&[1, 1, length], vec![1.0; length]);
        let (ids, mask) = (("text_ids", Tensor::row(ids.iter().copied())), ("text_mask", ones(length)));
        let style = ("style_ttl", for_text.clone());

        let seconds = call(DURATION, vec![ids.clone(), ("style_dp", for_duration.clone()), mask.clone()], 1)?[0];
        let seconds = f64::from(seconds) / f64::from(manner.speed.unwrap_or(USUAL_SPEED));
        let frames = ((seconds * RATE as f64 / LATENT_SAMPLES as f64).ceil() as usize).max(1);
        if frames > self.max_latents {
            let cause = format!("{seconds:.1} s need {frames} latent frames, and the file takes {}", self.max_latents);
            return Err(Failure::Contract(format!("{cause}; raise that with `dims`")));
        }
        let text = call(ENCODER, vec![ids, style.clone(), mask.clone()], TEXT_WIDTH * length)?;
        let (text, shape) = (("text_emb", floats(&[1, TEXT_WIDTH, length], text)), [1, LATENT_WIDTH, frames]);

        // Each row has its own seed, so a file that makes one frame more still starts from the reference's noise.
        let mut latent = Vec::from_iter((0..LATENT_WIDTH as u64).flat_map(|row| noise(row).take(frames)));
        for step in 0..STEPS {
            let inputs = vec![
                ("noisy_latent", floats(&shape, latent)),
                text.clone(),
                style.clone(),
                mask.clone(),
                ("latent_mask", ones(frames)),
                ("current_step", floats(&[1], [step as f32])),
                ("total_step", floats(&[1], [STEPS as f32])),
            ];
            latent = call(ESTIMATOR, inputs, LATENT_WIDTH * frames)?;
        }
        let values = call(VOCODER, vec![("latent", floats(&shape, latent))], LATENT_SAMPLES * frames)?;
        Ok(Output { values, elapsed })
    }

    fn script(&self) -> Vec<Line> {
        let endless = SENTENCE.replace(',', "").replace('.', " ");
        let text = String::from_iter(endless.chars().cycle().take(chunks::LONGEST - 1).chain(['s']));
        let mut longest = Line::new("the app's longest chunk, at its lowest speed", text, 0);
        (longest.language, longest.manner.speed) = (Some("en".to_owned()), Some(SLOWEST_SPEED));
        let sentence = Line { language: longest.language.clone(), ..Line::new("a sentence", SENTENCE, 0) };
        let passage = Line::new("a passage of two chunks", PASSAGE, self.voices.len().saturating_sub(1));
        vec![longest, sentence, passage, Line::new("one letter", "A", 0)]
    }

    fn voices(&self) -> Vec<String> {
        self.voices.iter().map(|(name, _)| name.clone()).collect()
    }
}

/// What the app demands of each of the four files.
pub fn check_files(subject: &Subject, max_ids: usize, max_latents: usize) -> Verdict {
    let (t, l, one) = (Varying("T"), Varying("L"), Fixed(1));
    let f32 = |shape| ("float32", shape);
    let shapes = [[one, one, t], [one, one, l], [one, Fixed(TEXT_WIDTH), t], [one, Fixed(LATENT_WIDTH), l]];
    let [text_mask, latent_mask, text, latent] = shapes.each_ref().map(|shape| f32(&shape[..]));
    let styles = [DURATION_STYLE, TEXT_STYLE].map(|shape| shape.map(Fixed));
    let [for_duration, for_text] = styles.each_ref().map(|shape| f32(&shape[..]));
    let (ids, number, sound) = (("int64", &[one, t][..]), f32(&[Fixed(1)]), f32(&[Fixed(1), Varying("A")]));
    let of_estimator = [latent, text, for_text, text_mask, latent_mask, number, number];
    let methods: [(_, &[_], _, &[_]); _] = [
        (DURATION, &[ids, for_duration, text_mask], number, &[Equal("T")]),
        (ENCODER, &[ids, for_text, text_mask], text, &[Equal("T")]),
        (ESTIMATOR, &of_estimator, latent, &[Equal("L"), Equal("T")]),
        (VOCODER, &[latent], sound, &[Multiple("A", LATENT_SAMPLES as i64, "L")]),
    ];
    for (role, inputs, output, constraints) in methods {
        let path = if role == ESTIMATOR { subject.file.clone() } else { part_path(&subject.file, role) };
        let check = || -> Result<(), String> {
            let file = Contents::read(&path, subject.backend).map_err(|error| error.cause)?;
            let wanted = Wanted { method: "forward", inputs, outputs: &[output], constraints };
            let ranges = wanted.check(file.program()?)?;
            ranges.get("T").map_or(Ok(()), |range| range.require("T", 1, max_ids))?;
            ranges.get("L").map_or(Ok(()), |range| range.require("L", 1, max_latents))
        };
        check().map_err(|cause| format!("{role}: {cause}"))?;
    }
    Ok(format!("four files with the app's schemas, for up to {max_ids} characters and {max_latents} latent frames"))
}
