//! Image classification: `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,classes]`, the logits.
//!
//! It is called and compared as an image embedder is, and has labels besides.

use modelcut_formats::settings;
use modelcut_manifests::smoke::FEWEST_CLASSES;

use super::classes::{self, Ranking};
use super::image_embedding::calls::run_images;
use super::image_embedding::cases::{self, ImageCases};
use super::image_embedding::checks;
use super::images::graph::{ImageGraph, are_probabilities};
use super::images::results::companion;
use crate::prelude::*;

pub struct ImageClassification {
    pub image: ImageSize,
    pub classes: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct ClassifiedImages {
    images: Vec<Classified>,
}

#[derive(Serialize, JsonSchema)]
struct Classified {
    image: String,
    #[serde(flatten)]
    ranking: Ranking,
}

impl Task for ImageClassification {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a classifier of {} images, into {} classes", self.image, self.classes),
            metrics: classes::METRICS,
            case_advice: ("this model classifies images", "give the case `image` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        checks::check_signature(file, self.image, self.classes)
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        store(&cases::prepare(checkpoint, self.image, self.classes, progress)?)
    }

    fn prepare_onnx(&self, source: &Onnx, progress: &dyn Progress) -> Result<Json, Error> {
        let mut graph = ImageGraph::only(source)?;
        let (pixels, labels) = (graph.settings(|it| it.pixels())?, graph.settings(|it| it.labels(self.classes))?);
        let mut suite = cases::compute(source.files.folder(), self.image, progress, |_, it| graph.values(it, &pixels))?;
        let outputs = Vec::from_iter(suite.cases.iter_mut().flat_map(|case| &mut case.expected));
        let is_relative = outputs.iter().all(|output| are_probabilities(output, self.classes));
        outputs.into_iter().filter(|_| is_relative).for_each(|output| *output = cases::relative(output));
        store(&ImageCases { labels, is_relative, ..suite })
    }

    fn companions(&self, source: &Onnx) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let labels = ImageGraph::only(source)?.settings(|it| it.labels(self.classes))?;
        let preprocessor = settings::preprocessor(source.files.folder())?;
        Ok(vec![
            companion(settings::LABELS, labels),
            companion(settings::PREPROCESSOR, settings::without_paths(preprocessor)),
        ])
    }

    fn admit_case(&self, case: &UserCase<PathBuf>, checkpoint: &Path) -> Result<(), Error> {
        classes::admit_case(case, checkpoint, self.classes)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let suite: ImageCases = test.subject.suite()?;
        let joined_as = (suite.labels.len() < FEWEST_CLASSES).then_some("all the images together");
        let mut model = checks::Test::run(test, session, &suite, joined_as);
        classes::check(test, &model.outputs, &suite.labels, "images");
        test.user_cases(|input| {
            Ok(model.answer(input)?.map(|it| Answer::Labels(vec![classes::best_label(&it, &suite.labels)])))
        });
        Ok(())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let labels = settings::labels(&request.folder, self.classes)?;
        let images = run_images(request, |image, output| Classified { image, ranking: Ranking::of(output, &labels) })?;
        let table = classes::table("image", images.iter().map(|it| (it.image.clone(), &it.ranking)));
        request.report(&ClassifiedImages { images }, table)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        subject.suite::<ImageCases>().ok()?.workloads()
    }
}
