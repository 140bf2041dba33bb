//! Voice activity: where in a recording somebody speaks, by the app's FSMN contract or by Silero's streaming one.

mod cases;
mod checks;
mod detector;
mod fsmn;
mod segments;
mod silero;

use modelcut_io::one_line;
use modelcut_manifests::export::Detector;

use self::cases::{Agreement, VoiceCases};
use crate::file::schema::Size::{Fixed, Varying};
use crate::file::schema::Wanted;
use crate::prelude::*;

pub struct VoiceActivity(pub Detector);

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Recordings {
    recordings: Vec<Recording>,
}

#[derive(Serialize, JsonSchema)]
struct Recording {
    audio: String,
    milliseconds: f64,
    /// The start and the end of each stretch, in seconds.
    speech: Vec<[f64; 2]>,
    frame_ms: usize,
    /// Of speech, in each frame.
    probabilities: Vec<f32>,
}

impl Task for VoiceActivity {
    fn spec(&self) -> Spec {
        Spec {
            summary: match self.0 {
                Detector::Fsmn { max_frames, .. } => format!("a detector of speech, {max_frames} frames at a time"),
                Detector::Silero => "a streaming detector of speech, for the app's plain model API".to_owned(),
            },
            metrics: Metrics(
                &[Metric::F1, Metric::Shift],
                ("this model detects speech, and these floors are another task's", "use `min_f1` and `max_shift_ms`"),
            ),
            case_advice: (
                "this model detects speech",
                "give the case `audio`, and `speech = [[start, end]]` in seconds",
            ),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let (method, constraints) = ("forward", &[]);
        let Detector::Fsmn { max_frames, fft, classes } = self.0 else {
            let state = ("float32", &silero::STATE.map(Fixed)[..]);
            let inputs = &[("float32", &[Fixed(1), Fixed(silero::CONTEXT + silero::HOP)][..]), state];
            let wanted = Wanted { method, inputs, outputs: &[("float32", &[Fixed(1); 2]), state], constraints };
            return wanted.check(file.program()?).map(|_| wanted.to_string());
        };
        let (frames, scores) = ([Varying("F"), Fixed(fft)], [Fixed(1), Varying("F"), Fixed(classes)]);
        let wanted = Wanted { method, inputs: &[("float32", &frames)], outputs: &[("float32", &scores)], constraints };
        wanted.check(file.program()?)?["F"].require("F", Detector::MIN_FRAMES, max_frames)?;
        Ok(format!("{wanted}, with F up to {max_frames}"))
    }

    fn prepare_onnx(&self, source: &Onnx, _: &dyn Progress) -> Result<Json, Error> {
        store(&cases::prepare(self.0, source)?)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        checks::run(test, session, self.0)
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let ((mut session, files), rules, mut recordings) = (request.open()?, detector::rules(self.0), Vec::new());
        for (audio, sound) in files.recordings {
            let Output { values: probabilities, elapsed } = detector::listen(self.0, &mut session, &sound.samples)?;
            let (speech, milliseconds) =
                (segments::seconds(&rules.segments(&probabilities)), elapsed.as_secs_f64() * 1e3);
            let (name, total) = (one_line(&audio), speech.iter().fold(0.0, |sum, [start, end]| sum + end - start));
            let seconds = sound.seconds();
            request
                .console
                .note(&format!("{name}: {total:.1} s of speech in {seconds:.1} s, found in {milliseconds:.0} ms"));
            recordings.push(Recording { audio, milliseconds, speech, frame_ms: rules.frame_ms, probabilities });
        }
        let rows = recordings.iter().flat_map(|Recording { audio, speech, .. }| {
            speech.iter().map(|[start, end]| [format!("{start:.2}"), format!("{end:.2}"), one_line(audio)])
        });
        let table = Shown::table(["from (s)", "to (s)", "recording"], &[0, 1], rows);
        request.report(&Recordings { recordings }, table)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let (VoiceCases { scene, clips, .. }, detector) = (subject.suite().ok()?, self.0);
        let (scene, whole) = (media::audio(&scene).ok()?, clips.into_iter().next()?);
        let (work, samples) = (format!("listen to {:.1} s", scene.seconds()), scene.samples);
        let listen = move |session: &mut Session| detector::listen(detector, session, &samples);
        let timed = vector_job(listen.clone());
        let proof: Proof = Box::new(move |session, floors| {
            let mut outputs = Comparison::new(floors, None);
            outputs.add(&whole.name, listen(session)?.values, &whole.expected)?;
            Ok(Agreement::of(detector::rules(detector), &outputs.pairs).frames(floors))
        });
        Some(vec![Workload::new(None, work, timed, proof)])
    }
}
