//! What differs between the two kinds of detector.

use modelcut_formats::cmvn;
use modelcut_manifests::export::Detector;
use modelcut_media::SAMPLE_RATE;

use super::segments::Rules;
use super::{fsmn, silero};
use crate::prelude::*;
use crate::tasks::network::unusable;

/// The threshold is the app's for FSMN, and its own package's for Silero.
pub fn rules(detector: Detector) -> Rules {
    let (hop, threshold) = match detector {
        Detector::Fsmn { .. } => (fsmn::HOP, 0.6),
        Detector::Silero => (silero::HOP, 0.5),
    };
    Rules { frame_ms: 1000 * hop / SAMPLE_RATE, threshold }
}

/// The probability of speech in each frame, according to the file.
pub fn listen(detector: Detector, session: &mut Session, samples: &[f32]) -> Result<Output<Vec<f32>>, Failure> {
    match detector {
        Detector::Fsmn { max_frames, fft, classes } => {
            fsmn::as_the_app((session, ""), samples, [max_frames, fft, classes])
        }
        Detector::Silero => silero::with_file(session, samples),
    }
}

/// The same, according to the original graph.
pub fn reference(detector: Detector, source: &Onnx, name: &str, samples: &[f32]) -> Result<Vec<f32>, Error> {
    let mut graph = source.open(source.files.only_graph()?)?;
    let (input, rank) = graph.inputs.first().map(|port| (port.name.clone(), port.shape.len())).unwrap_or_default();
    let heard = match detector {
        Detector::Silero => silero::with_graph(&mut graph, samples),
        Detector::Fsmn { max_frames, fft, classes } if rank == 2 => {
            fsmn::as_the_app((&mut graph, &input), samples, [max_frames, fft, classes])
        }
        Detector::Fsmn { max_frames, classes, .. } => {
            fsmn::as_funasr(&mut graph, samples, (max_frames, classes), &cmvn::beside(source.files, fsmn::FEATURES)?)
        }
    };
    let heard = heard.and_then(|it| it.finite("its output"));
    Ok(heard.map_err(|failure| unusable(source, name, failure))?.values)
}
