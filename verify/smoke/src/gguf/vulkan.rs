//! The same inputs on llama.cpp's CPU and Vulkan backends.
//!
//! The Vulkan backend picks a kernel by the number of tokens in a call, and one of them has been wrong on some GPUs
//! for prompts of more than 32. So the lengths lie on both sides of that, and each is read in one call.

use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::smoke::{EmbeddingCases, Floors, GenerationCases, Limits, Suite, Trial};
use modelcut_runtime::llama::{Device, Usage};
use modelcut_runtime::{Decoder, Embedder, Failure, LanguageModel, Session, best_token, cosine};

use crate::prediction::{agreement, divergence, mean, nats, summarize};
use crate::reading::SHORT_ALLOWANCE;
use crate::steps::{self, Finding, Halt, Recorder};
use crate::{Subject, gpu, prebuilt};

const LENGTHS: [usize; 3] = [32, PAST_32, LONGEST];
const PAST_32: usize = 33;
const LONGEST: usize = 64;
/// The single tokens that are read after each prompt, which show what it left in the cache.
const STEPS: usize = 2;
// The two backends hold the same weights, so whatever the precision, they differ only in how they round activations.
const MAX_KL_FROM_CPU: f64 = 0.02;
const MIN_COSINE_TO_CPU: f64 = 0.999;
const REPLY_TOKENS: usize = 12;

const NO_GPU: &str =
    "llama.cpp has no Vulkan backend or finds no GPU; `compare_vulkan = true` accepts a software driver";
const NO_DRIVER: &str = "`compare_vulkan` is set, but llama.cpp has no Vulkan backend or finds no driver";

pub fn check(
    subject: &Subject,
    limits: &Limits,
    usage: Usage,
    load: impl Fn(&Usage, Device) -> Result<Session, Failure>,
    recorder: &mut Recorder,
    progress: &dyn Progress,
) {
    let _task = progress.start("Comparing Vulkan with the CPU", None, Unit::Steps);
    let usage = Usage { batch: Some(LONGEST), context: usage.context.map(|context| context.min(2 * LONGEST)), ..usage };
    let mut loaded = None;
    recorder.check("vulkan", || {
        let device = match limits.compare_vulkan {
            None => Device::Vulkan,
            Some(true) => Device::AnyVulkan,
            Some(false) => return Ok(Finding::not_run("`compare_vulkan` is false")),
        };
        let mut on_gpu = match load(&usage, device) {
            Err(Failure::NoDevice) if device == Device::Vulkan => return Ok(Finding::not_run(NO_GPU)),
            Err(Failure::NoDevice) => return Ok(Finding::fail(NO_DRIVER)),
            session => session?,
        };
        let device = on_gpu.gpu()?;
        let repeats = limits.repeats.map_or(gpu::repeats_on(device.as_ref()), usize::from);
        loaded = Some(([load(&usage, Device::Cpu)?, on_gpu], repeats));
        Ok(gpu::device(device.as_ref()))
    });
    let (Some((sessions, repeats)), floors) = (loaded, recorder.floors()) else { return };
    let cases = match &subject.cases.suite {
        Suite::TextEmbedding(cases) => {
            return embedders(sessions.map(Embedder::new), cases, floors, repeats, recorder);
        }
        Suite::TextGeneration(cases) => &**cases,
        Suite::VisionLanguage(cases) => &cases.text,
        Suite::Prebuilt(cases) => {
            let [_, on_gpu] = sessions;
            let outputs = || prebuilt::Test::new(on_gpu, subject, cases, floors, repeats)?.outputs();
            return recorder.check("vulkan-outputs", outputs);
        }
        _ => return,
    };
    match sessions.map(Decoder::new) {
        [Ok(cpu), Ok(gpu)] => decoders([cpu, gpu], cases, floors, repeats, recorder),
        [Err(failure), _] | [_, Err(failure)] => recorder.check("vulkan-parity", || Err(failure.into())),
    }
}

/// Those that fit, or else the longest that does.
fn lengths(longest: usize) -> Vec<usize> {
    let mut lengths = LENGTHS.map(|length| length.min(longest)).to_vec();
    lengths.dedup();
    lengths
}

fn prefix(tokens: &[u32], length: usize) -> Result<&[u32], Halt> {
    tokens.get(..length).ok_or_else(Halt::no_cases)
}

fn embedders(
    [mut cpu, mut gpu]: [Embedder; 2],
    cases: &EmbeddingCases,
    floors: Floors,
    repeats: usize,
    recorder: &mut Recorder,
) {
    let tokens = cases.cases.iter().map(|case| &case.tokens[..]).max_by_key(|tokens| tokens.len()).unwrap_or_default();
    let lengths = lengths(tokens.len());
    let embed = |embedder: &mut Embedder, length| -> Result<Vec<f32>, Halt> {
        let output =
            embedder.embed(prefix(tokens, length)?).map_err(|failure| Halt::on(format!("{length} tokens"), failure));
        Ok(output?.values)
    };
    recorder.check("vulkan-parity", || {
        let (mut cosines, floor) = (Vec::new(), floors.min_cosine.unwrap_or(1.0).max(MIN_COSINE_TO_CPU));
        for &length in &lengths {
            cosines.push(cosine(&embed(&mut cpu, length)?, &embed(&mut gpu, length)?));
        }
        let figures: Vec<String> = cosines.iter().map(|cosine| format!("{cosine:.6}")).collect();
        let detail = format!("cosine to the CPU {} (floor {floor}) for {lengths:?} tokens", figures.join(", "));
        Ok(Finding::judge(cosines.iter().all(|&cosine| cosine >= floor), detail))
    });
    recorder.check("vulkan-repeatable", || repeat(&lengths, repeats, |length| embed(&mut gpu, length)));
}

fn decoders(
    [mut cpu, mut gpu]: [Decoder; 2],
    cases: &GenerationCases,
    floors: Floors,
    repeats: usize,
    recorder: &mut Recorder,
) {
    let lengths = lengths(cases.scored.saturating_sub(STEPS).max(1));
    let read = |decoder: &mut Decoder, start: usize, end: usize| {
        let tokens = cases.tokens.get(start..end).ok_or_else(Halt::no_cases)?;
        decoder.logits(tokens, start).map_err(|failure| Halt::on(format!("a prompt of {end} tokens"), failure))
    };
    recorder.check("vulkan-parity", || {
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
    recorder.check("vulkan-answer", || answer(&mut cpu, &mut gpu, cases));
    recorder.check("vulkan-repeatable", || repeat(&lengths, repeats, |length| read(&mut gpu, 0, length)));
}

/// The GPU must answer a question in the CPU's words, except where the CPU itself has no clear favourite.
fn answer(cpu: &mut Decoder, gpu: &mut Decoder, cases: &GenerationCases) -> Result<Finding, Halt> {
    let questions = if let Trial::Fair(questions) = &cases.questions { &questions[..] } else { &[] };
    let room = LONGEST.min(cpu.context().saturating_sub(REPLY_TOKENS));
    let Some(prompt) = questions.iter().map(|question| &question.prompt).find(|prompt| prompt.tokens.len() <= room)
    else {
        return Ok(Finding::not_run(format!("the reference answers no question of up to {room} tokens")));
    };
    // Some of the passage goes before a short question, to reach the kernel for longer prompts.
    let padding = prefix(&cases.tokens, PAST_32.min(room).saturating_sub(prompt.tokens.len()))?;
    let (mut position, mut input, mut compared) = (0, [padding, &prompt.tokens].concat(), 0);
    let length = input.len();
    while compared < REPLY_TOKENS {
        let on_cpu = cpu.logits(&input, position)?;
        let on_gpu = gpu.logits(&input, position).map_err(|failure| Halt::on(format!("{:?}", prompt.text), failure))?;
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

/// The fault varies from run to run, and so may spare the one that was compared.
fn repeat(
    lengths: &[usize],
    repeats: usize,
    mut run: impl FnMut(usize) -> Result<Vec<f32>, Halt>,
) -> Result<Finding, Halt> {
    let length = lengths.get(1).or(lengths.first()).copied().ok_or_else(Halt::no_cases)?;
    steps::repeat(&format!("{length} tokens"), &run(length)?, repeats, &[], || run(length))
}
