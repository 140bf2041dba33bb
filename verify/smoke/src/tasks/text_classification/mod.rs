//! Text classification: `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,classes]`, the logits.
//!
//! It is called and compared as a text embedder is, and has labels besides. The app has no module for this task, so an
//! app calls the file itself, with the tokens that the app's tokenizer gives an embedder: the same two `app-` checks.

use modelcut_formats::settings;
use modelcut_manifests::smoke::FEWEST_CLASSES;

use super::classes::{self, Ranking};
use super::text_embedding::calls::{GivenText, run_texts};
use super::text_embedding::cases::{self, TextCases};
use super::text_embedding::{check_signature, checks};
use crate::prelude::*;

pub struct TextClassification {
    pub max_tokens: usize,
    pub classes: usize,
}

#[derive(Serialize, Deserialize)]
struct Suite {
    /// By class.
    labels: Vec<String>,
    #[serde(flatten)]
    texts: TextCases,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct ClassifiedTexts {
    texts: Vec<ClassifiedText>,
}

#[derive(Serialize, JsonSchema)]
struct ClassifiedText {
    #[serde(flatten)]
    text: GivenText,
    #[serde(flatten)]
    ranking: Ranking,
}

impl Task for TextClassification {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a classifier of up to {} tokens, into {} classes", self.max_tokens, self.classes),
            metrics: classes::METRICS,
            case_advice: ("this model classifies text", "give the case `text` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        check_signature(file, [2, self.max_tokens], &[self.classes])
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        let model = reference::Embedder::load_classifier(checkpoint)?;
        let texts = cases::prepare(checkpoint, &model, self.max_tokens, progress)?;
        store(&Suite { labels: settings::labels(checkpoint, self.classes)?, texts })
    }

    fn admit_case(&self, case: &UserCase<PathBuf>, checkpoint: &Path) -> Result<(), Error> {
        classes::admit_case(case, checkpoint, self.classes)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let Suite { labels, texts } = test.subject.suite()?;
        let joined_as = (labels.len() < FEWEST_CLASSES).then_some("all the texts together");
        let mut model = checks::Test::run(test, session, &texts, joined_as, checks::AS_AN_EMBEDDER)?;
        classes::check(test, &model.outputs, &labels, "texts");
        test.user_cases(|input| {
            Ok(model.answer(input)?.map(|it| Answer::Labels(vec![classes::best_label(&it, &labels)])))
        });
        Ok(())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let labels = settings::labels(&request.folder, self.classes)?;
        let classified = |text, output| ClassifiedText { text, ranking: Ranking::of(output, &labels) };
        let texts = run_texts(request, self.max_tokens, classified)?;
        let table = classes::table("text", texts.iter().map(|it| (it.text.excerpt(), &it.ranking)));
        request.report(&ClassifiedTexts { texts }, table)
    }

    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>> {
        let Suite { labels, mut texts } = subject.suite().ok()?;
        // One text proves each length, and so must be one whose few logits point somewhere.
        if labels.len() < FEWEST_CLASSES {
            let usual = mean(&Vec::from_iter(texts.cases.iter().map(|case| length(&case.expected))));
            texts.cases.retain(|case| length(&case.expected) >= usual / 2.0);
        }
        texts.workloads("classify", lengths, 1)
    }
}
