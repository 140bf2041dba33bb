//! The same prompts on llama.cpp's CPU and Vulkan backends.

use super::cases::GenerationCases;
use super::decoder::Decoder;
use super::judges::VULKAN_ANSWER;
use crate::checks::gpu::{LONGEST_ON_VULKAN, PAST_32, VULKAN_REPEATABLE, vulkan_lengths, vulkan_repeats};
use crate::prelude::*;

/// The single tokens that are read after each prompt, which show what it left in the cache.
const STEPS: usize = 2;
/// The two backends hold the same weights, so whatever the precision, they differ only in how they round activations.
const MAX_KL_FROM_CPU: f64 = 0.02;
const REPLY_TOKENS: usize = 12;

pub fn check(test: &mut SmokeTest, cpu: Session, gpu: Session, cases: &GenerationCases) -> Result<(), Abort> {
    let decoder = |session| Decoder::new(session).map_err(|failure| Abort(check::VULKAN_PARITY, failure.into()));
    let (mut cpu, mut gpu, floors, repeats) = (decoder(cpu)?, decoder(gpu)?, test.result.floors, test.repeats);
    let longest = cases.scored.saturating_sub(STEPS).max(1);
    let lengths = vulkan_lengths(longest);
    let read = |decoder: &mut Decoder, start: usize, end: usize| {
        let tokens = cases.tokens.get(start..end).ok_or_else(Halt::no_cases)?;
        decoder.logits(tokens, start).on(format!("a prompt of {end} tokens"))
    };
    test.check(check::VULKAN_PARITY, || {
        let (mut from_cpu, mut from_reference) = (Vec::new(), Vec::new());
        for &length in &lengths {
            let (mut start, mut pairs) = (0, Vec::new());
            for end in length..=(length + STEPS).min(cases.scored) {
                let (on_cpu, on_gpu) = (read(&mut cpu, start, end)?, read(&mut gpu, start, end)?);
                let expected = cases.predictions.get(&end).ok_or_else(Halt::no_cases)?;
                pairs.push((divergence(&summarize(&on_cpu), &on_gpu), divergence(expected, &on_gpu)));
                start = end;
            }
            let (gaps, errors): (Vec<f64>, Vec<f64>) = pairs.into_iter().unzip();
            from_cpu.push(mean(&gaps));
            from_reference.push(mean(&errors));
        }
        let ceiling = floors.max_kl.unwrap_or(0.0) * SHORT_ALLOWANCE;
        let cpu_ceiling = ceiling.min(MAX_KL_FROM_CPU);
        let list = |figures: &[f64]| figures.iter().map(|&kl| nats(kl)).collect::<Vec<_>>().join(", ");
        let detail = format!(
            "KL from the CPU {} (ceiling {}) and from the reference {} (ceiling {}) for {lengths:?} tokens",
            list(&from_cpu),
            nats(cpu_ceiling),
            list(&from_reference),
            nats(ceiling)
        );
        let is_within = |figures: &[f64], ceiling| figures.iter().all(|&kl| kl <= ceiling);
        Ok(Finding::judge(is_within(&from_cpu, cpu_ceiling) && is_within(&from_reference, ceiling), detail))
    });
    test.check(VULKAN_ANSWER, || answer(&mut cpu, &mut gpu, cases));
    test.check(VULKAN_REPEATABLE, || vulkan_repeats(longest, repeats, |length| read(&mut gpu, 0, length)));
    Ok(())
}

/// The GPU must answer a question in the CPU's words, except where the CPU itself has no clear favourite.
fn answer(cpu: &mut Decoder, gpu: &mut Decoder, cases: &GenerationCases) -> Result<Finding, Halt> {
    let questions = if let Trial::Fair(questions) = &cases.questions { &questions[..] } else { &[] };
    let room = LONGEST_ON_VULKAN.min(cpu.context().saturating_sub(REPLY_TOKENS));
    let Some(prompt) = questions.iter().map(|question| &question.prompt).find(|prompt| prompt.tokens.len() <= room)
    else {
        return Ok(Finding::not_run(format!("the reference answers no question of up to {room} tokens")));
    };
    // Some of the passage goes before a short question, to reach the kernel for longer prompts.
    let padding =
        cases.tokens.get(..PAST_32.min(room).saturating_sub(prompt.tokens.len())).ok_or_else(Halt::no_cases)?;
    let (mut position, mut input, mut compared) = (0, [padding, &prompt.tokens].concat(), 0);
    let length = input.len();
    while compared < REPLY_TOKENS {
        let on_cpu = cpu.logits(&input, position)?;
        let on_gpu = gpu.logits(&input, position).on(format!("{:?}", prompt.text))?;
        compared += 1;
        if agreement(&summarize(&on_cpu), &on_gpu) == Some(false) {
            return Ok(Finding::fail(format!("token {compared} of the reply to {:?} is not the CPU's", prompt.text)));
        }
        let token = best_token(&on_cpu);
        if cpu.stop_tokens().contains(&token) {
            break;
        }
        (position, input) = (position + input.len(), vec![token]);
    }
    Ok(Finding::pass(format!("the CPU's {compared} tokens in reply to a prompt of {length}")))
}
