//! Speech to text, with Whisper's methods: `encode(f32[T] at 16 kHz)`, and `decode` one token at a time.

mod app;
mod cases;
mod checks;
pub mod protocol;
pub mod run;
pub mod transcriber;

use modelcut_media::SAMPLE_RATE;

use self::cases::SpeechCases;
use self::protocol::Protocol;
use crate::prelude::*;

pub struct SpeechToText {
    pub max_samples: usize,
    pub frames: usize,
    pub width: usize,
    pub context: usize,
    pub vocabulary: usize,
}

impl Task for SpeechToText {
    fn spec(&self) -> Spec {
        let seconds = self.max_samples as f64 / SAMPLE_RATE as f64;
        Spec {
            summary: format!("a transcriber of up to {seconds} s of speech, into up to {} tokens", self.context),
            metrics: Metrics(
                &[Metric::Kl, Metric::Top1, Metric::WordErrors],
                (
                    "this model transcribes, and these floors are an embedder's",
                    "use `max_kl`, `min_top1` and `max_wer`",
                ),
            ),
            case_advice: ("this model transcribes speech", "give the case `audio` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let Self { max_samples, frames, width, vocabulary, .. } = *self;
        let methods = [
            format!("encode(fp32[{max_samples}]) -> fp32[1, {frames}, {width}]"),
            format!("decode(int64[1, 1], int64[1], fp32[1, {frames}, {width}]) -> fp32[1, 1, {vocabulary}]"),
        ];
        signatures::check(file, &methods, |file| {
            signatures::longest_input(file, "encode/inputs/0/shape/0", max_samples)
        })
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        store(&cases::prepare(checkpoint, self.max_samples, self.context, progress)?)
    }

    fn admit_case(&self, case: &UserCase<PathBuf>, checkpoint: &Path) -> Result<(), Error> {
        let Input::Audio { audio, language: Some(code) } = &case.input else { return Ok(()) };
        let token = Protocol::read(checkpoint)?.language_token(code);
        token.map(drop).map_err(|cause| Error::new(audio.display(), cause, "correct `language`, or leave it out"))
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        checks::run(test, session, &test.subject.suite()?)
    }

    fn kl_of_guessing(&self, subject: &Subject) -> Option<f64> {
        let SpeechCases { clips, vocabulary, .. } = subject.suite().ok()?;
        Some(kl_of_guessing(clips.iter().flat_map(|clip| clip.forced.predictions.values()), vocabulary))
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        run::run(request, self.context, self.max_samples)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        Some(vec![subject.suite::<SpeechCases>().ok()?.workload()?])
    }
}
