//! What a detector must do with its cases.
//!
//! The built-in photographs may hold nothing that it was trained for, so its strongest candidates are compared
//! whatever their scores, and besides that what each version of the app reports.

use modelcut_formats::settings::LABELS;

use super::objects::{self, MIN_SCORE, Object, reported, suppressed};
use crate::prelude::*;
use crate::tasks::images::results::{check_names, image_of};

/// How many distinct boxes of each image are compared, from among so many best candidates.
const STRONGEST: (usize, usize) = (10, 100);
/// At which two boxes are taken for one object.
const SAME_OBJECT: f32 = 0.5;
const SWAPPED_SIDES: &str = "0.9 cannot call this file: it swaps the height and the width of a detector's input";

#[derive(Serialize, Deserialize)]
pub struct DetectionCases {
    pub labels: Vec<String>,
    pub cases: Vec<DetectionCase>,
}

#[derive(Serialize, Deserialize)]
pub struct DetectionCase {
    pub image: Media,
    /// Best first.
    pub expected: Vec<Object>,
}

struct Test<'a> {
    session: Session,
    folder: &'a Path,
    suite: &'a DetectionCases,
    floors: Floors,
    repeats: usize,
    found: Vec<Output<Vec<Object>>>,
    quality: Option<Quality>,
}

/// `find` is the app's whole way from an image of any size to its objects.
pub fn run(
    test: &mut SmokeTest,
    session: Session,
    size: ImageSize,
    find: impl Fn(&mut Session, &Image) -> Result<Output<Vec<Object>>, Failure>,
) -> Result<(), Abort> {
    let (suite, folder): (DetectionCases, _) = (test.subject.suite()?, &*test.subject.folder);
    let (floors, repeats) = (test.result.floors, test.repeats);
    let mut this = Test { session, folder, suite: &suite, floors, repeats, found: Vec::new(), quality: None };
    let steps: [Step<Test>; _] = [
        (check::LABELS, |test| check_names(test.folder, LABELS, &test.suite.labels)),
        (check::OUTPUTS, Test::outputs),
        (check::OVERLAP, Test::overlap),
        (CheckName::new("scores"), |test| Ok(Agreement::of(test.pairs()).scores(test.floors).into())),
        (check::REPEATABLE, Test::repeatable),
    ];
    test.steps(&mut this, &steps);
    for app in App::ALL {
        let is_unfit = app == App::V0_9 && size.height != size.width;
        test.check(CheckName::of_app(app), || {
            Ok(if is_unfit { Finding::not_run(SWAPPED_SIDES) } else { this.f1(app) })
        });
    }
    test.measure(this.quality, &this.session, 0, &Vec::from_iter(this.found.iter().map(|it| it.elapsed)));

    let names = |objects: &[Object]| Vec::from_iter(objects.iter().flat_map(|it| suite.labels.get(it.class)).cloned());
    let mut pairs = Vec::from_iter(suite.cases.iter().zip(&this.found));
    pairs.sort_by_key(|(case, _)| reported(&case.expected, App::V0_10).is_empty());
    for (case, found) in pairs.into_iter().take(2) {
        let image = media::image(&case.image)?;
        let [expected, found] = [&case.expected, &found.values].map(|it| reported(it, App::V0_10));
        let [expected, found] = [expected, found].map(|it| (objects::picture(&image, &it), listed(&names(&it))));
        test.show(&case.image.name, (&expected.0, &expected.1), (&found.0, &found.1))?;
    }
    test.user_cases(|input| {
        let Some(image) = image_of(input)? else { return Ok(None) };
        Ok(Some(Answer::Labels(names(&find(&mut this.session, &image)?.values))))
    });
    Ok(())
}

impl Test<'_> {
    fn outputs(&mut self) -> Result<Finding, Halt> {
        for case in &self.suite.cases {
            let found = self.call(case)?;
            self.found.push(found);
        }
        Ok(Finding::pass(format!("finite for {} images", self.found.len())))
    }

    fn overlap(&mut self) -> Result<Finding, Halt> {
        let agreement = Agreement::of(self.pairs());
        self.quality = Some(Quality::Overlap { iou: agreement.iou });
        Ok(agreement.boxes(self.floors).into())
    }

    /// An object that either side reports is matched if the other has it, with a score that is nearly enough.
    fn f1(&self, app: App) -> Finding {
        let least = MIN_SCORE - (1.0 - self.floors.min_iou.unwrap_or(1.0)) as f32;
        let (mut total, mut misses) = (0, Vec::new());
        for (case, (found, expected)) in self.suite.cases.iter().zip(self.pairs()) {
            for (side, these, others) in [("misses", expected, found), ("adds", found, expected)] {
                for it in reported(these, app) {
                    let is_twin = |other: &Object| other.class == it.class && other.overlap(&it) >= SAME_OBJECT;
                    total += 1;
                    if !others.iter().any(|other| other.score >= least && is_twin(other)) {
                        let label = self.suite.labels.get(it.class).map_or("", |label| label);
                        misses.push(format!("; it {side} {label:?} in {}", case.image.name));
                    }
                }
            }
        }
        if total == 0 {
            return Finding::not_run(
                "neither the file nor the reference finds anything in the photographs; add a case",
            );
        }
        let (f1, floor) = (1.0 - misses.len() as f64 / total as f64, self.floors.min_box_f1.unwrap_or(1.0));
        let expected: usize = self.pairs().map(|(_, expected)| reported(expected, app).len()).sum();
        let example = misses.first().map_or("", |miss| miss);
        Finding::judge(
            f1 >= floor,
            format!("F1 {f1:.3} (floor {floor}) on the reference's {expected} objects{example}"),
        )
    }

    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let numbers = |objects: &[Object]| Vec::from_iter(objects.iter().flat_map(Object::numbers));
        let (case, first) = self.suite.cases.first().zip(self.found.first()).ok_or_else(Halt::no_cases)?;
        repeat(&case.image.name, &numbers(&first.values), self.repeats, &[], || Ok(numbers(&self.call(case)?.values)))
    }

    fn call(&mut self, DetectionCase { image, .. }: &DetectionCase) -> Result<Output<Vec<Object>>, Halt> {
        objects::forward(&mut self.session, &media::image(image)?, self.suite.labels.len()).on(&image.name)
    }

    fn pairs(&self) -> impl Iterator<Item = (&[Object], &[Object])> {
        self.found.iter().zip(&self.suite.cases).map(|(found, case)| (&found.values[..], &case.expected[..]))
    }
}

/// Of the reference's strongest candidates, each with the file's that is most like it. They count by their scores.
pub struct Agreement {
    boxes: usize,
    iou: f64,
    /// As a share of the scores, or of one sure object's if they come to less.
    score_error: f64,
}

impl Agreement {
    pub fn of<'a>(pairs: impl Iterator<Item = (&'a [Object], &'a [Object])>) -> Self {
        let (mut boxes, mut weight, mut overlap, mut error) = (0, 0.0, 0.0, 0.0);
        for (found, expected) in pairs {
            let best = expected.iter().take(STRONGEST.1).filter(|it| it.overlap(it) > 0.0).copied().collect();
            for it in suppressed(best, App::V0_10).iter().take(STRONGEST.0) {
                // What is hardly an object is hardly of one class.
                let rivals = found.iter().filter(|other| other.class == it.class || it.score < MIN_SCORE);
                let likeness = rivals.map(|other| (it.overlap(other), (it.score - other.score).abs()));
                let (iou, gap) = likeness.max_by(|a, b| (a.0 - a.1).total_cmp(&(b.0 - b.1))).unwrap_or((0.0, it.score));
                boxes += 1;
                weight += f64::from(it.score);
                overlap += f64::from(it.score) * f64::from(iou);
                error += f64::from(gap);
            }
        }
        Self { boxes, iou: overlap / weight.max(f64::MIN_POSITIVE), score_error: error / weight.max(1.0) }
    }

    pub fn boxes(&self, floors: Floors) -> Verdict {
        let (Self { boxes, iou, .. }, floor) = (self, floors.min_iou.unwrap_or(1.0));
        let detail = format!("mean IoU {iou:.4} (floor {floor}) with the reference's {boxes} strongest boxes");
        if *iou >= floor { Ok(detail) } else { Err(detail) }
    }

    pub fn scores(&self, floors: Floors) -> Verdict {
        let limit = 1.0 - floors.min_iou.unwrap_or(1.0);
        let detail =
            format!("those boxes' scores are off by {:.2}% (limit {:.2}%)", self.score_error * 100.0, limit * 100.0);
        if self.score_error <= limit { Ok(detail) } else { Err(detail) }
    }
}
