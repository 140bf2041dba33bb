//! What `bench` times of a decoder: a prompt, and a short answer after it.

use super::cases::GenerationCases;
use super::decoder::Decoder;
use crate::prelude::*;

/// The tokens that are decoded after a prompt.
const REPLY: usize = 16;

/// Each length of a prompt, with that of a reply, that `room` tokens hold.
pub fn prompts(lengths: &[usize], room: usize) -> impl Iterator<Item = (usize, usize)> {
    let reply = REPLY.min(room / 2);
    lengths_within(lengths, room - reply).map(move |length| (length, reply))
}

/// The stored prompt that is nearest to `length`, and where decoding after it ends.
pub fn nearest(cases: &GenerationCases, length: usize) -> Option<(usize, usize)> {
    cases.prefills.iter().map(|(&start, &end)| (start, end)).min_by_key(|&(start, _)| length_ratio(start, length))
}

pub fn work(length: usize, reply: usize) -> String {
    format!("read {length} tokens, and decode {reply}")
}

pub fn workload(cases: &GenerationCases, length: usize, reply: usize) -> Option<Workload> {
    let (start, end) = nearest(cases, length)?;
    let predictions = (start..=end).map(|length| Some((length, cases.predictions.get(&length)?.clone())));
    let forced = ForcedTokens { tokens: cases.tokens.clone(), predictions: predictions.collect::<Option<_>>()? };
    let proof =
        prediction_proof(format!("a prompt of {start} tokens"), &forced, |tokens, stops| job(None, tokens, stops));
    let timed = job(None, forced.tokens, (length..=length + reply).collect());
    Some(Workload::new(Some(length), work(length, reply), timed, proof))
}

/// An `image` comes with the token that stands for it.
pub fn job(image: Option<(Image, u32)>, tokens: Vec<u32>, stops: Vec<usize>) -> Job {
    Box::new(move |session| {
        let (mut decoder, shown) = (Decoder::new(session)?, Instant::now());
        let looked = image.as_ref().map(|(image, token)| decoder.look(image, *token).map(|()| shown.elapsed()));
        read_in_pieces((&tokens, &stops), looked.transpose()?.unwrap_or_default(), |it, at| decoder.feed(it, at))
    })
}
