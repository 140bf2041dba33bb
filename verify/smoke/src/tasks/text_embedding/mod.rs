//! Text embedding: `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,width]`, with or without the special tokens.

pub mod calls;
pub mod cases;
pub mod checks;

use modelcut_manifests::export::Pooling;

use self::calls::run_texts;
use self::cases::TextCases;
use super::embeddings::{self, Embedded};
use crate::prelude::*;

pub struct TextEmbedding {
    pub max_tokens: usize,
    pub width: usize,
    pub pooling: Option<Pooling>,
}

impl Task for TextEmbedding {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("an embedder of up to {} tokens, into {} values", self.max_tokens, self.width),
            metrics: embeddings::METRICS,
            case_advice: ("this model embeds text", "give the case `text`, `closer_to` and `than`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let Self { max_tokens, width, .. } = *self;
        let Contents::Gguf(header) = file else { return check_signature(file, [2, max_tokens], &[width]) };
        let architecture = gguf::require_kind(header, true, "the longest input", max_tokens)?;
        gguf::agree("the width", header.size("embedding_length"), width)?;
        Ok(format!("{architecture}, from up to {max_tokens} tokens to {width} values"))
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        let model = reference::Embedder::load(checkpoint, self.pooling)?;
        store(&cases::prepare(checkpoint, &model, self.max_tokens, progress)?)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let suite = test.subject.suite()?;
        let mut encoder = checks::Test::run(test, session, &suite, None, checks::AS_AN_EMBEDDER)?;
        test.user_cases(|input| Ok(encoder.answer(input)?.map(Answer::Embedding)));
        Ok(())
    }

    fn smoke_on_vulkan(&self, test: &mut SmokeTest, cpu: Session, gpu: Session) -> Result<(), Abort> {
        checks::on_vulkan(test, cpu, gpu, &test.subject.suite()?);
        Ok(())
    }

    fn embeddings(&self, cases: &Cases, interface: &Interface) -> Option<BTreeMap<String, Vec<f64>>> {
        let TextCases { max_tokens, cases, .. } = cases.suite(interface).ok()?;
        // A text that was cut short is another input under another limit.
        let whole = cases.into_iter().filter(|case| case.tokens.len() < max_tokens);
        Some(whole.filter_map(|case| Some((case.text?, widen(&case.expected)))).collect())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        embeddings::report(request, run_texts(request, self.max_tokens, |text, output| (Embedded::Text(text), output))?)
    }

    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>> {
        subject.suite::<TextCases>().ok()?.workloads("embed", lengths, 1)
    }
}

/// Of any text encoder with so many `inputs`, and this shape of `output` for its longest text.
pub fn check_signature(file: &Contents, [inputs, max_tokens]: [usize; 2], output: &[usize]) -> Verdict {
    let inputs = vec![format!("int64[1, {max_tokens}]"); inputs].join(", ");
    let forward = format!("forward({inputs}) -> fp32{:?}", [&[1], output].concat());
    signatures::check(file, &[forward], |file| signatures::longest_input(file, "forward/inputs/0/shape/1", max_tokens))
}
