//! A decoder that sees: `vision_encoder`, `token_embedding` and `text_decoder`. Its text path is that of any decoder.

mod cases;
mod checks;

use self::cases::VisionLanguageCases;
use super::text_generation::{self, TextGeneration};
use crate::prelude::*;

pub struct VisionLanguage {
    pub text: TextGeneration,
    pub image: ImageSize,
    pub image_tokens: usize,
    pub width: usize,
}

impl Task for VisionLanguage {
    fn spec(&self) -> Spec {
        let Self { text: TextGeneration { context, .. }, image, image_tokens, .. } = self;
        Spec {
            summary: format!(
                "a decoder with a context of {context} tokens, which sees a {image} image as {image_tokens}"
            ),
            case_advice: (
                "this model answers questions",
                "give the case `text` and `expect`, with or without an `image`",
            ),
            ..self.text.spec()
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let Self { text: TextGeneration { context, vocabulary, .. }, image, image_tokens, width } = self;
        self.text.check_decoder(file, |longest| {
            vec![
                format!(
                    "vision_encoder(fp32[1, 3, {}, {}]) -> fp32[1, {image_tokens}, {width}]",
                    image.height, image.width
                ),
                format!("token_embedding(int64[1, {context}]) -> fp32[1, {context}, {width}]"),
                format!("text_decoder(fp32[1, {longest}, {width}], int64[{longest}]) -> fp32[1, {vocabulary}]"),
            ]
        })
    }

    fn prepare(&self, checkpoint: &Path, variants: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        let chunks = Vec::from_iter(variants.iter().filter_map(Interface::prefill_chunk));
        let mut model = reference::VisionLanguage::load(checkpoint, self.text.context)?;
        store(&cases::prepare(checkpoint, &mut model, &chunks, (self.image, self.image_tokens), progress)?)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        checks::run(test, session, &test.subject.suite()?)
    }

    fn smoke_on_vulkan(&self, test: &mut SmokeTest, cpu: Session, gpu: Session) -> Result<(), Abort> {
        text_generation::vulkan::check(test, cpu, gpu, &test.subject.suite::<VisionLanguageCases>()?.text)
    }

    fn kl_of_guessing(&self, subject: &Subject) -> Option<f64> {
        Some(subject.suite::<VisionLanguageCases>().ok()?.text.kl_of_guessing())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        text_generation::run::run(request, self.image_tokens)
    }

    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>> {
        cases::workloads(&subject.suite().ok()?, lengths)
    }
}
