//! Text to speech: a Piper voice, or Supertonic's four graphs as the app loads them.

mod cases;
mod checks;
mod chunks;
mod espeak;
mod piper;
mod speaker;
mod spectrogram;
mod supertonic;

use std::rc::Rc;

use modelcut_formats::piper::Config;
use modelcut_io::AtPath;
use modelcut_manifests::document::suggest;
use modelcut_manifests::export::Synthesizer;
use modelcut_manifests::export::supertonic::{INDEXER, ROLES, voice_file};

use self::cases::{Reading, Take, USUAL};
use self::speaker::{Locate, Manner, Speaker};
use crate::file::schema::Size::{Fixed, Varying};
use crate::file::schema::Wanted;
use crate::prelude::*;
use crate::tasks::network::Network;

pub struct TextToSpeech(pub Synthesizer);

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Speech {
    /// The WAV file that was written.
    audio: PathBuf,
    seconds: f64,
    sample_rate: usize,
    voice: String,
    milliseconds: f64,
}

impl TextToSpeech {
    fn speaker(&self, locate: Locate) -> Result<Rc<dyn Speaker>, Error> {
        Ok(match &self.0 {
            &Synthesizer::Piper { max_ids, .. } => {
                Rc::new(piper::Piper { config: Config::read(&locate(piper::CONFIG)?)?, max_ids })
            }
            Synthesizer::Supertonic { max_latents, voices, .. } => {
                Rc::new(supertonic::Supertonic::open(locate, voices, *max_latents)?)
            }
        })
    }

    fn speaker_in(&self, folder: &Path) -> Result<Rc<dyn Speaker>, Error> {
        self.speaker(&|name| Ok(folder.join(name)))
    }

    /// The files that ship beside the model, by their names in a bundle.
    fn sources(&self, Onnx { files, options, .. }: &Onnx) -> Result<BTreeMap<String, PathBuf>, Error> {
        if let Synthesizer::Piper { .. } = self.0 {
            return Ok([(piper::CONFIG.to_owned(), Config::beside(files.only_graph()?)?)].into());
        }
        let voices = modelcut_manifests::export::supertonic::voices(files, options)?;
        let voices = voices.into_iter().map(|(name, path)| (voice_file(&name), path));
        Ok(voices.chain([(INDEXER.to_owned(), files.require(INDEXER)?)]).collect())
    }
}

impl Task for TextToSpeech {
    fn spec(&self) -> Spec {
        let hertz = self.0.rate();
        Spec {
            summary: match &self.0 {
                Synthesizer::Piper { .. } => format!("a Piper voice at {hertz} Hz, for the app's plain model API"),
                Synthesizer::Supertonic { voices, .. } => format!("Supertonic at {hertz} Hz, as {}", voices.join(", ")),
            },
            metrics: Metrics(
                &[Metric::Mel, Metric::Duration],
                ("this model speaks, and these floors are another task's", "use `max_mel_db` and `max_duration_error`"),
            ),
            case_advice: ("this model speaks", "give the case `text`, and `seconds = [least, most]`"),
        }
    }

    fn check_interface(&self, file: &Contents, subject: &Subject) -> Verdict {
        match self.0 {
            Synthesizer::Supertonic { max_ids, max_latents, .. } => {
                supertonic::check_files(subject, max_ids, max_latents)
            }
            Synthesizer::Piper { max_ids, max_samples, speakers, .. } => {
                let inputs: [(_, &[_]); _] =
                    [("int64", &[Fixed(1), Varying("P")]), ("float32", &[Fixed(3)]), ("int64", &[Fixed(1)])];
                let outputs: [(_, &[_]); _] = [("float32", &[Fixed(1), Fixed(max_samples)]), ("int64", &[Fixed(1)])];
                let inputs = &inputs[..if speakers > 1 { 3 } else { 2 }];
                let wanted = Wanted { method: "forward", inputs, outputs: &outputs, constraints: &[] };
                wanted.check(file.program()?)?["P"].require("P", Synthesizer::FEWEST_IDS, max_ids)?;
                Ok(format!("{wanted}, with P up to {max_ids}"))
            }
        }
    }

    fn prepare_onnx(&self, source: &Onnx, progress: &dyn Progress) -> Result<Json, Error> {
        let sources = self.sources(source)?;
        let speaker = self.speaker(&|name| Ok(sources.get(name).cloned().unwrap_or_else(|| name.into())))?;
        let mut graphs: Box<dyn Network> = match self.0 {
            Synthesizer::Piper { .. } => Box::new(source.open(source.files.only_graph()?)?),
            Synthesizer::Supertonic { .. } => {
                let graphs =
                    ROLES.into_iter().zip(source.files.roles(ROLES)?).map(|(role, it)| Ok((role, source.open(it)?)));
                Box::new(graphs.collect::<Result<BTreeMap<_, _>, Error>>()?)
            }
        };
        store(&cases::prepare((&*speaker, self.0.rate()), (source, &mut *graphs), progress)?)
    }

    fn companions(&self, source: &Onnx) -> Result<Vec<(String, Vec<u8>)>, Error> {
        // Written anew, as the app's JSON parser takes no byte order mark.
        let rewrite = |(name, path): (String, PathBuf)| {
            let contents = serde_json::to_vec(&modelcut_text::read_json::<Json>(&path)?);
            Ok((name, contents.map_err(std::io::Error::from).at(&path)?))
        };
        self.sources(source)?.into_iter().map(rewrite).collect()
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let speaker = self.speaker_in(&test.subject.folder).map_err(Abort::at_tokenizer)?;
        checks::run(test, session, &self.0, &*speaker)
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let (Request { options, console, .. }, speaker) = (request, self.speaker_in(&request.folder)?);
        let audio = options.output.clone().ok_or(Error::of("speech needs a file", "pass -o speech.wav"))?;
        let (voices, mut remarks) = (speaker.voices(), Vec::new());
        let voice = options.voice.as_ref().map_or(Ok(0), |name| {
            let unknown = || {
                Error::new("--voice", format!("there is no {name:?}"), suggest(name, voices.iter().map(String::as_str)))
            };
            voices.iter().position(|it| it == name).ok_or_else(unknown)
        })?;
        let text = if options.text.is_empty() { console.read_input()? } else { options.text.join(" ") };
        let parts = speaker.read(&text, options.language.as_deref(), &mut remarks)?;
        remarks.iter().for_each(|remark| console.note(&format!("warning: {remark}")));
        if parts.is_empty() {
            return Err(Error::of("the text holds nothing to say", "pass some words").into());
        }
        let sound = speaker.speak(&mut request.load()?, &parts, Manner { voice, ..Manner::default() })?;
        let sample_rate = self.0.rate();
        request.save(&modelcut_media::to_wav(&sound.values, sample_rate)?)?;
        let (seconds, milliseconds) =
            (sound.values.len() as f64 / sample_rate as f64, sound.elapsed.as_secs_f64() * 1e3);
        let shown = Shown::Text(format!("{seconds:.1} s of speech at {sample_rate} Hz, made in {milliseconds:.0} ms"));
        let voice = voices.into_iter().nth(voice).unwrap_or_default();
        request.report(&Speech { audio, seconds, sample_rate, voice, milliseconds }, shown)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let reading = Rc::new(subject.suite::<Vec<Reading>>().ok()?.into_iter().nth(USUAL)?);
        let (speaker, rate, said) = (self.speaker_in(&subject.folder).ok()?, self.0.rate(), Rc::clone(&reading));
        let work = format!("say {:.1} s", reading.samples as f64 / rate as f64);
        let say = move |session: &mut Session| speaker.speak(session, &said.parts, said.line.manner);
        let timed = vector_job(say.clone());
        let proof: Proof =
            Box::new(move |session, floors| Ok(Take::new(&reading, say(session)?.values, rate).judge(floors)));
        Some(vec![Workload::new(None, work, timed, proof)])
    }
}
