//! What `bench` times on LiteRT-LM: the work of any decoder, a prompt and then given tokens one by one.

use std::rc::Rc;

use super::scorer::Scorer;
use crate::prelude::*;
use crate::tasks::text_generation::bench::{nearest, prompts, work};
use crate::tasks::text_generation::cases::GenerationCases;

pub fn workloads(cases: GenerationCases, tokenizer: Tokenizer, lengths: &[usize]) -> Option<Vec<Workload>> {
    let shared = Rc::new((cases, tokenizer));
    let workload = |(length, reply): (usize, usize)| {
        let ((start, end), for_proof, for_job) = (nearest(&shared.0, length)?, shared.clone(), shared.clone());
        let proof: Proof = Box::new(move |session, floors| {
            let (cases, tokenizer) = &*for_proof;
            let reading = Scorer::new(session, tokenizer)?.compare(&cases.tokens, start..=end, &cases.predictions)?;
            Ok(short_verdict(reading.divergence.kl(), floors, &format!("a prompt of {start} tokens")))
        });
        // The first score comes of the prompt's own last token.
        let timed: Job = Box::new(move |session| {
            let (cases, tokenizer) = &*for_job;
            let tokens = &cases.tokens[..cases.tokens.len().min(length + reply + 1)];
            let (_, Output { values, elapsed }) = Scorer::new(session, tokenizer)?.read(0, tokens, length)?;
            Ok(Output { values: vec![values], elapsed })
        });
        Some(Workload::new(Some(length), work(length, reply), timed, proof))
    };
    prompts(lengths, shared.0.tokens.len()).map(workload).collect()
}
