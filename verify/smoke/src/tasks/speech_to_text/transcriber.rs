//! Calls a speech model, `encode(f32[T]) -> f32[1,S,E]` and `decode(token, position, f32[1,S,E])`.

use std::borrow::BorrowMut;

use modelcut_media::SAMPLE_RATE;

use crate::prelude::*;
use crate::tasks::text_generation::decoder::require_room;

pub struct Transcriber<S = Session> {
    pub session: S,
    context: usize,
    /// The encoder's output.
    heard: Option<Tensor>,
    /// When a recording was given that has had no token yet.
    asked: Option<Instant>,
}

impl<S: BorrowMut<Session>> Transcriber<S> {
    pub fn new(session: S, context: usize) -> Self {
        Self { session, context, heard: None, asked: None }
    }

    /// Like [`SpeechModel::listen`], with the encoder's output and time.
    pub fn encode(&mut self, samples: &[f32]) -> Result<Output<Vec<f32>>, Failure> {
        let mut data = samples.to_vec();
        data.resize(data.len().max(Interface::MIN_SAMPLES), 0.0);
        let asked = *self.asked.insert(Instant::now());
        let output =
            self.session.borrow_mut().call_for(asked, "encode", &[Tensor::F32 { shape: vec![data.len()], data }])?;
        let (shape, output) = output.into_floats(3)?;
        self.heard = Some(Tensor::F32 { shape, data: output.values.clone() });
        output.finite("the encoder's output")
    }

    /// Like [`SpeechModel::logits`], with the time that all the calls took.
    pub fn feed(&mut self, tokens: &[u32], position: usize) -> Result<Output<Vec<f32>>, Failure> {
        require_room(tokens, position, self.context)?;
        let heard = self.heard.clone().ok_or_else(|| Failure::Contract("nothing has been encoded".to_owned()))?;
        let asked = self.asked.take().unwrap_or_else(Instant::now);
        let mut inputs = [Tensor::row([]), Tensor::position(0), heard];
        let mut total = Output { values: Vec::new(), elapsed: Duration::ZERO };
        for (&token, position) in tokens.iter().zip(position..) {
            (inputs[0], inputs[1]) = (Tensor::row([token]), Tensor::position(position));
            let (_, output) = self.session.borrow_mut().call_for(asked, "decode", &inputs)?.into_floats(3)?;
            total = Output { elapsed: total.elapsed + output.elapsed, ..output };
        }
        total.finite("the logits")
    }
}

impl<S: BorrowMut<Session>> SpeechModel for Transcriber<S> {
    type Error = Failure;

    fn context(&self) -> usize {
        self.context
    }

    fn listen(&mut self, samples: &[f32]) -> Result<(), Failure> {
        self.encode(samples).map(drop)
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Failure> {
        Ok(self.feed(tokens, position)?.values)
    }
}

/// Cuts a recording into parts of at most `longest` samples, each at the quietest moment of its last sixth.
pub fn split_at_pauses(mut samples: &[f32], longest: usize) -> Vec<&[f32]> {
    const PAUSE: usize = SAMPLE_RATE / 10;
    let (mut parts, longest) = (Vec::new(), longest.max(1));
    while samples.len() > longest {
        let first = longest - longest / 6;
        let energy = |stretch: &[f32]| stretch.iter().map(|sample| sample * sample).sum::<f32>();
        let pauses = samples[first..longest].chunks_exact(PAUSE).map(energy).enumerate();
        let quietest = pauses.min_by(|a, b| a.1.total_cmp(&b.1));
        let (part, rest) = samples.split_at(quietest.map_or(longest, |(index, _)| first + index * PAUSE + PAUSE / 2));
        parts.push(part);
        samples = rest;
    }
    parts.push(samples);
    parts
}
