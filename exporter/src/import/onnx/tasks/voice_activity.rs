//! Voice activity: a graph with the app's FSMN contract, FunASR's FSMN with its front end added, or Silero.

use modelcut_formats::cmvn;
use modelcut_manifests::export::{Detector, Interface};
use modelcut_media::SAMPLE_RATE;

use super::fbank;
use super::speech::{OTHER_MODEL, bounds, call, give, takes};
use crate::error::Result;
use crate::import::onnx::file::{Declared, DeclaredDim, OnnxFile};
use crate::import::onnx::methods::Methods;
use crate::ir::{DType, Dim, Port, Unfit};

const SILERO_WINDOW: [usize; 2] = [1, 576];
const SILERO_STATE: [usize; 3] = [2, 1, 128];

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    methods.options.allow_settings(&[])?;
    let file = OnnxFile::open(methods.files.only_graph()?, methods.options)?;
    let is_silero = takes(&file, "state") || takes(&file, "h");
    let detector = if is_silero { silero(methods, &file) } else { fsmn(methods, &file) }?;
    Ok(Interface::VoiceActivityDetection { detector })
}

fn fsmn(methods: &mut Methods, file: &OnnxFile) -> Result<Detector> {
    use DeclaredDim::Fixed;

    let [max_frames] = bounds(methods.options, ["frames"])?;
    let max_frames = max_frames.unwrap_or(Detector::USUAL_FRAMES).max(Detector::MIN_FRAMES + 1);
    let (fft, normalisation) = match file.inputs.first().and_then(|input| input.shape.as_deref()) {
        Some(&[_, Fixed(fft @ Detector::FRAME..)]) if file.inputs.len() == 1 => (fft, None),
        Some([_, _, Fixed(fbank::FEATURES)]) => {
            (Detector::USUAL_FFT, Some(cmvn::beside(methods.files, fbank::FEATURES)?))
        }
        _ => {
            return Err(
                file.error(Unfit::from("it takes the inputs of neither FSMN nor Silero").with_hint(OTHER_MODEL))
            );
        }
    };
    let classes = methods.add("forward", file, |builder| {
        let count = Dim::symbol("frames", Detector::MIN_FRAMES, max_frames);
        let frames = builder.input("frames", Port::Tensor, DType::F32.of([count.clone(), fft.into()]));
        let mut first = Some(normalisation.map_or(Ok(frames), |it| fbank::features(frames, it))?);
        // The others are FunASR's caches. The app keeps none, so each call starts anew.
        let input = |Declared { shape, .. }: &Declared| {
            let size = |dim: &DeclaredDim| Dim::from(if let Fixed(size) = *dim { size } else { 1 });
            let zeros = || builder.floats(&[], [0.0]).expand(&Vec::from_iter(shape.iter().flatten().map(size)));
            first.take().unwrap_or_else(zeros)
        };
        let inputs = Vec::from_iter(file.inputs.iter().map(|it| &*it.name).zip(file.inputs.iter().map(input)));
        let scores = call(builder, file, &inputs)?[0];
        let classes = scores.shape()?.last().and_then(Dim::constant).unwrap_or(1);
        give("output", scores, &[1.into(), count, classes.into()]).map(|()| classes)
    })?;
    // The app refuses a file that declares its frames in and out to be as many.
    methods.graphs.iter_mut().for_each(|graph| graph.is_unconstrained = true);
    Ok(Detector::Fsmn { max_frames, fft, classes })
}

fn silero(methods: &mut Methods, file: &OnnxFile) -> Result<Detector> {
    bounds(methods.options, [])?;
    methods.add("forward", file, |builder| {
        let window = builder.input("input", Port::Tensor, DType::F32.of(SILERO_WINDOW));
        let state = builder.input("state", Port::Tensor, DType::F32.of(SILERO_STATE));
        let (rate, [h, c]) = (builder.ints(&[], [SAMPLE_RATE as i64]), [0, 1].map(|half| state.slice(0, half, 1)));
        let outputs = call(builder, file, &[("input", window), ("state", state), ("h", h), ("c", c), ("sr", rate)])?;
        let next = match outputs[1..] {
            [next] => next,
            [h, c] => builder.concat(0, &[h, c]),
            _ => return Err(Unfit::from("it takes a state, and gives none").with_hint(OTHER_MODEL)),
        };
        give("output", outputs[0], &[1.into(), 1.into()])?;
        give("state", next, &SILERO_STATE.map(Dim::from))
    })?;
    Ok(Detector::Silero)
}
