//! Cuts one recording of real speech to several lengths, and has the reference transcribe each.

use modelcut_media::Audio;

use super::protocol::{Protocol, Transcript};
use super::transcriber::Transcriber;
use crate::media::{SPEECH, SPOKEN_WORDS};
use crate::prelude::*;

/// Room for thirty seconds of the recording.
pub const TRANSCRIPT_TOKENS: usize = 96;
/// Where the first phrase ends. It is a multiple of nothing that a kernel or the spectrogram counts in.
const FIRST_PHRASE: usize = 41_017;
/// How many predictions are compared at the end of a full context.
const LAST_POSITIONS: usize = 12;
/// A reference that gets more of the words wrong does not know English, and its transcript is no test.
const MAX_REFERENCE_ERRORS: f64 = 0.25;

#[derive(Serialize, Deserialize)]
pub struct SpeechCases {
    pub context: usize,
    pub vocabulary: usize,
    pub max_samples: usize,
    pub recording: Media,
    /// The tokens that open the recording's transcript, and the language's among them.
    pub prompt: Vec<u32>,
    pub language: Option<u32>,
    pub clips: Vec<Clip>,
    /// What the reference writes down, if that is close to what is said.
    pub transcript: Trial<String>,
}

/// The recording, cut short or repeated.
#[derive(Serialize, Deserialize)]
pub struct Clip {
    pub name: String,
    pub samples: usize,
    /// How many of them are silence, before the recording begins.
    #[serde(default)]
    pub silence: usize,
    #[serde(rename = "reading")]
    pub forced: ForcedTokens,
}

impl SpeechCases {
    /// What `bench` times. The encoder pads every recording to its longest, so one length is all there is.
    pub fn workload(&self) -> Option<Workload> {
        let (recording, context) = (media::audio(&self.recording).ok()?.samples, self.context);
        let Clip { name, samples, forced, .. } =
            self.clips.iter().min_by_key(|it| length_ratio(it.samples, recording.len()))?;
        let job = |tokens: Vec<u32>, stops: Vec<usize>| -> Job {
            let samples = cut(&recording, *samples, 0);
            Box::new(move |session| {
                let mut transcriber = Transcriber::new(session, context);
                read_in_pieces((&tokens, &stops), transcriber.encode(&samples)?.elapsed, |it, at| {
                    transcriber.feed(it, at)
                })
            })
        };
        let stops = Vec::from_iter(forced.predictions.keys().copied());
        let work = format!("encode {samples} samples, and decode {} tokens", stops.last()?);
        Some(Workload::new(None, work, job(forced.tokens.clone(), stops), prediction_proof(name.clone(), forced, job)))
    }
}

pub fn prepare(
    checkpoint: &Path,
    max_samples: usize,
    context: usize,
    progress: &dyn Progress,
) -> Result<SpeechCases, Error> {
    let bar = progress.start("Computing the reference", Some(4), Unit::Steps);
    let (tokenizer, protocol) = (Tokenizer::open(checkpoint)?, Protocol::read(checkpoint)?);
    let mut model = reference::Whisper::load(checkpoint)?;
    model.context = context;
    if protocol.longest_prompt() >= context {
        let cause = format!("a context of {context} tokens leaves no room for a transcript");
        return Err(Error::new(checkpoint.display(), cause, "raise `max_tokens`"));
    }
    // The reference hears the samples as they are stored.
    let recording = media::store_audio(SPEECH.0, &Audio::decode(SPEECH.0, SPEECH.1)?)?;
    let speech = media::audio(&recording)?.samples;

    let mut vocabulary = 0;
    let mut hear =
        |name: String, samples: usize, silence: usize, fills_context: bool| -> Result<(Clip, Transcript), Error> {
            let transcript =
                protocol.transcribe(&mut model, &cut(&speech, samples, silence), None, TRANSCRIPT_TOKENS)?;
            let (prompt, written) = (&transcript.prompt, &transcript.generation.tokens);
            let end = context.min(prompt.len() + written.len());
            let again = written.iter().cycle().take(if fills_context { context } else { written.len() });
            let tokens: Vec<u32> = prompt.iter().chain(again).copied().take(context).collect();
            let is_scored = |length: usize| length <= end || length + LAST_POSITIONS > context;

            let logits = model.read(&tokens, 0)?;
            logits.iter().try_for_each(|logits| require_finite(logits, checkpoint, &name))?;
            vocabulary = logits.first().map_or(0, Vec::len);
            let scored = (1..).zip(&logits).skip(prompt.len() - 1).filter(|&(length, _)| is_scored(length));
            let predictions = scored.map(|(length, logits)| (length, summarize(logits))).collect();
            bar.advance(1);
            Ok((Clip { name, samples, silence, forced: ForcedTokens { tokens, predictions } }, transcript))
        };
    // From long to short, so that what a longer clip left behind would show.
    let name = &recording.name;
    let (longest, _) = hear(format!("{name}, repeated to the longest input"), max_samples, 0, true)?;
    // The decoder could copy a repeated sentence from itself. This one it can only hear, in the last frames.
    let silence = max_samples.saturating_sub(speech.len());
    let (late, late_transcript) =
        hear(format!("{name}, at the end of the longest input"), max_samples, silence, false)?;
    let (whole, Transcript { prompt, language, generation }) =
        hear(name.clone(), speech.len().min(max_samples), 0, false)?;
    let (phrase, _) = hear(format!("the first words of {name}"), FIRST_PHRASE.min(max_samples * 2 / 3), 0, false)?;

    let text = tokenizer.decode(&generation.tokens)?;
    let transcript = match generation.ending {
        Ending::ContextFull => Trial::unfair("the transcript does not fit the context"),
        Ending::Stop(_) if error_rate(&text, SPOKEN_WORDS) <= MAX_REFERENCE_ERRORS => Trial::Fair(text),
        _ => Trial::unfair("the reference does not understand the English recording"),
    };
    let is_heard =
        error_rate(&tokenizer.decode(&late_transcript.generation.tokens)?, SPOKEN_WORDS) <= MAX_REFERENCE_ERRORS;
    let clips = [Some(longest), is_heard.then_some(late), Some(whole), Some(phrase)].into_iter().flatten().collect();
    Ok(SpeechCases { context, vocabulary, max_samples, recording, prompt, language, clips, transcript })
}

/// Some silence and then the recording, cut short or repeated.
pub fn cut(speech: &[f32], samples: usize, silence: usize) -> Vec<f32> {
    std::iter::repeat_n(0.0, silence).chain(speech.iter().copied().cycle()).take(samples).collect()
}
