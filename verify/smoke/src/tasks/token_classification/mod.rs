//! Token classification: `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,L,classes]`, the logits of each token.
//!
//! The `app-` checks call it as the app's privacy filter does. That filter decodes only BIOES labels, so with any
//! others an app must call the file by itself.

mod entities;

use modelcut_formats::settings;
use modelcut_io::one_line;

use self::entities::Entity;
use super::classes;
use super::text_embedding::calls::{GivenText, Rows, given_texts};
use super::text_embedding::cases::{self, TextCase, TextCases};
use super::text_embedding::check_signature;
use super::text_embedding::checks::{AppCalls, Test};
use crate::prelude::*;
use crate::texts::{ENTITIES, SENTENCES};

/// What version 0.9 of the app fills a window up with, whatever the tokenizer.
const FILTERS_PADDING: u32 = 199_999;

pub struct TokenClassification {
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
pub struct TaggedTexts {
    texts: Vec<TaggedText>,
}

#[derive(Serialize, JsonSchema)]
struct TaggedText {
    #[serde(flatten)]
    text: GivenText,
    milliseconds: f64,
    entities: Vec<FoundEntity>,
}

#[derive(Serialize, JsonSchema)]
struct FoundEntity {
    label: String,
    text: String,
    /// In characters of the text.
    start: usize,
    end: usize,
}

const AS_THE_PRIVACY_FILTER: AppCalls = |test, (app, tokenizer), case, text| {
    let (mut plain, frame) = (tokenizer.encode(text, false)?, cases::frame(&test.tokenizer)?);
    // A longer text would take several windows, and an empty one takes none.
    plain.truncate(test.suite.max_tokens.saturating_sub(frame.concat().len()));
    if plain.is_empty() {
        return Ok(Vec::new());
    }
    let (of_words, room) =
        (without_frame(&case.expected, case.tokens.len(), &frame), test.suite.max_tokens - plain.len());
    Ok(match app {
        App::V0_9 => vec![(Rows::padded(&plain, FILTERS_PADDING, room), of_words)],
        // Its source expects the special tokens, and asks the tokenizer in the very way that gives 0.9 none.
        App::V0_10 => vec![(Rows::unpadded(&plain), of_words), (case.rows(), case.expected.clone())],
    })
};

impl Task for TokenClassification {
    fn spec(&self) -> Spec {
        let cause = "this model is a token classifier, and these floors are another task's";
        Spec {
            summary: format!("a classifier of each of up to {} tokens, into {} classes", self.max_tokens, self.classes),
            metrics: Metrics(
                &[Metric::Cosine, Metric::Top1, Metric::EntityF1],
                (cause, "use `min_entity_f1`, `min_top1` and `min_cosine`"),
            ),
            case_advice: ("this model finds entities", "give the case `text`, and `expect` as in \"LOC: Paris\""),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        check_signature(file, [2, self.max_tokens], &[self.max_tokens, self.classes])
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        let (model, mut tokenizer) = (reference::Embedder::load_tagger(checkpoint)?, Tokenizer::open(checkpoint)?);
        let (labels, frame) = (settings::labels(checkpoint, self.classes)?, cases::frame(&tokenizer)?);
        let mut window = tokenizer.encode_plain(&cases::long_text(self.max_tokens))?;
        let cases = cases::inputs(&model, &mut tokenizer, self.max_tokens, &[ENTITIES, SENTENCES].concat())?;
        let mut texts =
            TextCases::compute((checkpoint, &model), (cases, self.max_tokens), progress, |it| model.embed(&it.tokens))?;
        if settings::are_bioes(&labels) {
            window.truncate(self.max_tokens);
            let framed = [&frame[0][..], &window, &frame[1]].concat();
            let expected = without_frame(&model.embed(&framed)?, framed.len(), &frame);
            texts
                .cases
                .push(TextCase { expected, ..TextCase::new("a full window of the privacy filter", None, window) });
        }
        store(&Suite { labels, texts })
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let Suite { labels, texts } = test.subject.suite()?;
        let mut model = Test::run(test, session, &texts, Some("all the texts together"), AS_THE_PRIVACY_FILTER)?;
        test.check(CheckName::new("privacy-filter"), || {
            Ok(match settings::are_bioes(&labels) {
                true => Finding::pass("the labels are BIOES, which the app's privacy filter decodes"),
                false => Finding::not_run("the labels are not BIOES, so the app's privacy filter would miss entities; an app must call `forward` itself"),
            })
        });
        let mut tokens = Comparison::new(test.result.floors, None);
        for Pair { name, found, expected } in &model.outputs.pairs {
            for ((found, expected), number) in found.chunks(self.classes).zip(expected.chunks(self.classes)).zip(1..) {
                tokens.add(&format!("token {number} of {name}"), found.to_vec(), expected)?;
            }
        }
        classes::check(test, &tokens, &labels, "tokens");
        let agreeing = tokens.pairs.iter().filter(|pair| best_token(&pair.found) == best_token(&pair.expected)).count();
        let (agreement, mut quality) = (agreeing as f64 / tokens.pairs.len().max(1) as f64, test.result.quality);
        test.check(CheckName::new("entities"), || {
            let Some((f1, finding)) = entity_f1(&model, &labels)? else {
                return Ok(Finding::not_run(
                    "neither the reference nor the file finds an entity in the built-in texts",
                ));
            };
            quality = Some(Quality::Entities { f1, agreement });
            Ok(finding)
        });
        test.result.quality = quality;
        test.user_cases(|input| {
            let (Input::Text(text), Some(logits)) = (input, model.answer(input)?) else { return Ok(None) };
            let found = entities::find(text, &model.tokenizer.spans(text)?, &logits, &labels);
            Ok(Some(Answer::Words(Vec::from_iter(found.iter().map(|it| describe(it, text))).join("; "))))
        });
        Ok(())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let (labels, (mut session, _)) = (settings::labels(&request.folder, self.classes)?, request.open()?);
        let (whole, mut cutting) = (Tokenizer::open(&request.folder)?, Tokenizer::open(&request.folder)?);
        cutting.truncate_to(Some(self.max_tokens))?;
        let (mut texts, mut rows) = (Vec::new(), Vec::new());
        for (text, number) in given_texts(request, 0)?.into_iter().zip(1..) {
            let Output { values, elapsed } = Rows::unpadded(&cutting.encode(&text)?).call(&mut session)?;
            let characters = |bytes: usize| text[..bytes].chars().count();
            let found = entities::find(&text, &cutting.spans(&text)?, &values, &labels).into_iter();
            let entities = Vec::from_iter(found.map(|Entity { label, bytes }| {
                let (start, end) = (characters(bytes.start), characters(bytes.end));
                FoundEntity { label: label.to_owned(), text: text[bytes].to_owned(), start, end }
            }));
            let (length, milliseconds) = (whole.encode(&text)?.len(), elapsed.as_secs_f64() * 1e3);
            let text = GivenText::new(request, (text, number), length, self.max_tokens);
            let mut opening = Some([one_line(&text.excerpt()), format!("{milliseconds:.1}")]);
            let cells = entities.iter().map(|entity| [one_line(&entity.label), one_line(&entity.text)]);
            for [label, entity] in cells.chain(entities.is_empty().then(|| ["none".to_owned(), String::new()])) {
                let [text, milliseconds] = opening.take().unwrap_or_default();
                rows.push([text, milliseconds, label, entity]);
            }
            texts.push(TaggedText { text, milliseconds, entities });
        }
        request.report(&TaggedTexts { texts }, Shown::table(["text", "ms", "label", "entity"], &[1], rows.into_iter()))
    }

    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>> {
        subject.suite::<Suite>().ok()?.texts.workloads("tag", lengths, 1)
    }
}

/// The logits of so many `tokens`, less those of the special ones at either end.
fn without_frame(logits: &[f32], tokens: usize, [opening, closing]: &[Vec<u32>; 2]) -> Vec<f32> {
    let classes = logits.len() / tokens.max(1);
    logits.get(opening.len() * classes..tokens.saturating_sub(closing.len()) * classes).unwrap_or_default().to_vec()
}

fn describe(entity: &Entity, text: &str) -> String {
    format!("{}: {}", entity.label, &text[entity.bytes.clone()])
}

/// An entity counts if both its label and its bounds are the reference's. `None` if there are none at all.
fn entity_f1(model: &Test, labels: &[String]) -> Result<Option<(f64, Finding)>, Halt> {
    let (mut shared, mut ours, mut theirs, mut difference) = (0, 0, 0, None);
    for (case, logits) in model.outputs_by_case() {
        let Some(text) = &case.text else { continue };
        let spans = model.tokenizer.spans(text)?;
        let [found, expected] = [&logits, &case.expected].map(|logits| entities::find(text, &spans, logits, labels));
        shared += found.iter().filter(|entity| expected.contains(entity)).count();
        (ours, theirs) = (ours + found.len(), theirs + expected.len());
        for (verb, these, those) in [("lacks", &expected, &found), ("adds", &found, &expected)] {
            let odd = these.iter().find(|entity| !those.contains(entity));
            difference = difference.or(odd.map(|it| format!("; it {verb} {:?} in {}", describe(it, text), case.name)));
        }
    }
    let (f1, floor) = (2.0 * shared as f64 / (ours + theirs) as f64, model.outputs.floors.min_entity_f1.unwrap_or(1.0));
    let detail =
        format!("F1 {f1:.3} (floor {floor}) on the reference's {theirs} entities{}", difference.unwrap_or_default());
    Ok((ours + theirs > 0).then(|| (f1, Finding::judge(f1 >= floor, detail))))
}
