//! Text generation: `forward(i64[1,n] tokens, i64[1] position) -> f32[1,vocabulary]`, with a cache inside the file.

pub mod app;
pub mod bench;
pub mod cases;
pub mod checks;
pub mod decoder;
mod judges;
pub mod litert;
pub mod reply;
pub mod run;
pub mod vulkan;

use modelcut_formats::gguf::{Header, keys};

use self::cases::GenerationCases;
use crate::prelude::*;

const PREFILL_CHUNK: &str = "get_prefill_chunk";

pub struct TextGeneration {
    pub context: usize,
    pub prefill_chunk: usize,
    pub vocabulary: usize,
    pub stop_tokens: Vec<u32>,
}

impl TextGeneration {
    /// Of any decoder. `methods` gives its signatures, from the most tokens that a call takes.
    pub fn check_decoder(&self, file: &Contents, methods: impl FnOnce(usize) -> Vec<String>) -> Verdict {
        let Self { context, prefill_chunk, ref stop_tokens, .. } = *self;
        // A decoder that states its chunk cuts a whole context into those. An older one leaves that to its caller.
        let (chunk, longest) = match file {
            Contents::Program(summary) if summary.method(PREFILL_CHUNK).is_some() => (PREFILL_CHUNK, context),
            Contents::Program(_) => ("get_max_seq_len", prefill_chunk),
            Contents::Gguf(header) => return self.check_gguf(header),
            Contents::Litert(file) => {
                return crate::file::litert::check_decoder(file, context, self.vocabulary, stop_tokens);
            }
        };
        signatures::check(file, &methods(longest), |file| {
            vec![
                signatures::constant(file, chunk, prefill_chunk),
                signatures::constant(file, "get_max_seq_len", longest),
                signatures::constant(file, "get_max_context_len", context),
                signatures::constant(
                    file,
                    "get_eos_ids",
                    Vec::from_iter(stop_tokens.iter().map(u32::to_string)).join(", "),
                ),
            ]
        })
    }

    fn check_gguf(&self, header: &Header) -> Verdict {
        let Self { context, vocabulary, ref stop_tokens, .. } = *self;
        let architecture = gguf::require_kind(header, false, "the context", context)?;
        gguf::agree("the number of tokens", header.integer(keys::TOKENS), vocabulary)?;
        match stop_tokens.iter().any(|&token| header.integer(keys::END_TOKEN) == Some(token.into())) {
            true => Ok(format!("{architecture}, with {vocabulary} tokens and a context of at least {context}")),
            false => Err(format!("the file's end token is none of its record's {stop_tokens:?}")),
        }
    }
}

impl Task for TextGeneration {
    fn spec(&self) -> Spec {
        let Self { context, prefill_chunk, .. } = self;
        Spec {
            summary: format!("a decoder with a context of {context} tokens, reading {prefill_chunk} at a time"),
            metrics: Metrics(
                &[Metric::Kl, Metric::Top1],
                ("this model is a decoder, and these floors are another kind's", "use `max_kl` and `min_top1`"),
            ),
            case_advice: ("this model reads only text", "give the case `text` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        self.check_decoder(file, |n| vec![format!("forward(int64[1, {n}], int64[1]) -> fp32[1, {}]", self.vocabulary)])
    }

    fn prepare(&self, checkpoint: &Path, variants: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        let chunks = Vec::from_iter(variants.iter().filter_map(Interface::prefill_chunk));
        store(&cases::prepare(checkpoint, &mut reference::Decoder::load(checkpoint, self.context)?, &chunks, progress)?)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let suite = test.subject.suite()?;
        if !test.subject.backend.format().gives_logits() {
            return litert::checks::on_cpu(test, session, &suite);
        }
        let mut decoder = checks::Test::run(test, session, &suite)?;
        test.as_the_app(|app, tokenizer| decoder.as_the_app(app, tokenizer, None))?;
        test.user_cases(|input| decoder.answer(input));
        Ok(())
    }

    fn smoke_on_vulkan(&self, test: &mut SmokeTest, cpu: Session, gpu: Session) -> Result<(), Abort> {
        let suite = test.subject.suite()?;
        if test.subject.backend.format().gives_logits() {
            return vulkan::check(test, cpu, gpu, &suite);
        }
        // Its CPU rounds activations to 8 bits and its GPU does not, so only the reference is a measure for that.
        drop(cpu);
        litert::checks::on_gpu(test, gpu, &suite)
    }

    fn kl_of_guessing(&self, subject: &Subject) -> Option<f64> {
        Some(subject.suite::<GenerationCases>().ok()?.kl_of_guessing())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        if request.variant.backend.format().gives_logits() { run::run(request, 0) } else { litert::run::run(request) }
    }

    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>> {
        let cases: GenerationCases = subject.suite().ok()?;
        if !subject.backend.format().gives_logits() {
            return litert::bench::workloads(cases, Tokenizer::open(&subject.folder).ok()?, lengths);
        }
        bench::prompts(lengths, cases.tokens.len())
            .map(|(length, reply)| bench::workload(&cases, length, reply))
            .collect()
    }
}
