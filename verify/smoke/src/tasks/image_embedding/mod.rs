//! Image embedding: `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,width]`, of unit length.

pub mod calls;
pub mod cases;
pub mod checks;

use self::calls::run_images;
use self::cases::ImageCases;
use super::embeddings::{self, Embedded};
use crate::prelude::*;

pub struct ImageEmbedding {
    pub image: ImageSize,
    pub width: usize,
}

impl Task for ImageEmbedding {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("an embedder of {} images, into {} values", self.image, self.width),
            metrics: embeddings::METRICS,
            case_advice: ("this model embeds images", "give the case `image`, `closer_to` and `than`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        checks::check_signature(file, self.image, self.width)
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        store(&cases::prepare(checkpoint, self.image, 0, progress)?)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let suite = test.subject.suite()?;
        let mut encoder = checks::Test::run(test, session, &suite, None);
        test.user_cases(|input| Ok(encoder.answer(input)?.map(Answer::Embedding)));
        Ok(())
    }

    fn embeddings(&self, cases: &Cases, interface: &Interface) -> Option<BTreeMap<String, Vec<f64>>> {
        let cases = cases.suite::<ImageCases>(interface).ok()?.cases.into_iter();
        Some(cases.filter_map(|case| Some((case.image.base64, widen(&case.expected?)))).collect())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        embeddings::report(request, run_images(request, |image, output| (Embedded::Image { image }, output))?)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        subject.suite::<ImageCases>().ok()?.workloads()
    }
}
