//! What a classifier or an image embedder must do with its cases.

use std::path::Path;
use std::time::Duration;

use modelcut_formats::settings;
use modelcut_manifests::smoke::{Cost, Floors, ImageCases, Input, Media, Quality};
use modelcut_runtime::{ImageModel, best_token};

use crate::media;
use crate::own::{Answer, Respondent};
use crate::steps::{self, Finding, Halt, SmokeTest, Step};
use crate::vectors::{Comparison, Pair};

/// With fewer classes, one image's logits can all be near zero, where their direction is noise, so all are joined.
const FEWEST_CLASSES: usize = 32;
/// The lead in nats at which the reference has a clear favourite. With so few images, one near tie would be a large share.
const CLEAR_LEAD: f32 = 1.0;

pub struct Test<'a> {
    model: ImageModel,
    /// Holds the settings that ship beside the artifact.
    folder: &'a Path,
    suite: &'a ImageCases,
    repeats: usize,
    outputs: Comparison,
    times: Vec<Duration>,
}

impl SmokeTest for Test<'_> {
    fn steps() -> Vec<Step<Self>> {
        vec![
            ("preprocessor", Self::preprocessor),
            ("outputs", Self::outputs),
            ("cosine", |test| test.outputs.cosine()),
            ("contrast", |test| Ok(test.outputs.contrast())),
            ("magnitude", |test| test.outputs.magnitude()),
            ("repeatable", Self::repeatable),
        ]
    }

    fn quality(&self) -> Option<Quality> {
        self.outputs.quality
    }

    fn cost(&self) -> Option<Cost> {
        steps::cost(&self.model.session, 0, &self.times)
    }
}

impl Respondent for Test<'_> {
    fn answer(&mut self, input: &Input) -> Result<Option<Answer>, Halt> {
        let Input::Image { image, question: None } = input else { return Ok(None) };
        let output = self.model.run(&media::image(image)?)?.values;
        Ok(Some(match self.suite.labels.is_empty() {
            true => Answer::Embedding(output),
            false => Answer::Label(self.label(&output).to_owned()),
        }))
    }
}

impl<'a> Test<'a> {
    pub fn new(model: ImageModel, folder: &'a Path, suite: &'a ImageCases, floors: Floors, repeats: usize) -> Self {
        let outputs = Comparison::new(floors, (1..FEWEST_CLASSES).contains(&suite.labels.len()));
        Self { model, folder, suite, repeats, outputs, times: Vec::new() }
    }

    fn preprocessor(&mut self) -> Result<Finding, Halt> {
        media::check_framing(self.folder, self.suite.cases.first().map(|case| &case.image), &self.suite.framing)
    }

    fn outputs(&mut self) -> Result<Finding, Halt> {
        for case in &self.suite.cases {
            let found = self.run(&case.image)?;
            if let Some(expected) = &case.expected {
                self.outputs.add(&case.image.name, found, expected)?;
            }
        }
        Ok(Finding::pass(format!("finite for {} images", self.suite.cases.len())))
    }

    /// The first image again, after all the others, so that stale memory would show.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let image = &self.suite.cases.first().ok_or_else(Halt::no_cases)?.image;
        let first = self.outputs.pairs.first().ok_or_else(Halt::no_cases)?.found.clone();
        steps::repeat(&image.name, &first, self.repeats, &[], || self.run(image))
    }

    /// For a classifier alone, as is [`Self::top1`].
    pub fn labels(&self) -> Result<Finding, Halt> {
        let expected = &self.suite.labels;
        let bundled = settings::labels(self.folder, expected.len())?;
        Ok(match bundled.iter().zip(expected).find(|(bundled, expected)| bundled != expected) {
            Some((bundled, expected)) => Finding::fail(format!("the bundle says {bundled:?} for {expected:?}")),
            None => Finding::pass(format!("the checkpoint's {} labels", expected.len())),
        })
    }

    pub fn top1(&self) -> Result<Finding, Halt> {
        let is_clear = |pair: &&Pair| {
            let mut logits = pair.expected.clone();
            logits.sort_by(|a, b| b.total_cmp(a));
            matches!(logits[..], [first, second, ..] if first - second >= CLEAR_LEAD)
        };
        let clear: Vec<&Pair> = self.outputs.pairs.iter().filter(is_clear).collect();
        let Some(first) = clear.first() else {
            return Ok(Finding::not_run("the reference has a clear favourite for none of the images"));
        };
        let misses: Vec<_> =
            clear.iter().filter(|pair| best_token(&pair.found) != best_token(&pair.expected)).collect();
        let shown = misses.first().copied().unwrap_or(first);
        let (right, floor) = (clear.len() - misses.len(), self.outputs.floors.min_top1.unwrap_or(1.0));
        let mut detail = format!("picks {right} of the reference's {} clear favourites", clear.len());
        detail += &format!(" (floor {:.0}%); {} is {:?}", floor * 100.0, shown.name, self.label(&shown.found));
        detail.extend((!misses.is_empty()).then(|| format!(", and not {:?}", self.label(&shown.expected))));
        Ok(Finding::judge(right as f64 >= floor * clear.len() as f64, detail))
    }

    fn run(&mut self, image: &Media) -> Result<Vec<f32>, Halt> {
        let output = self.model.run(&media::image(image)?).map_err(|failure| Halt::on(&image.name, failure))?;
        self.times.push(output.elapsed);
        Ok(output.values)
    }

    fn label(&self, logits: &[f32]) -> &str {
        self.suite.labels.get(best_token(logits) as usize).map_or("", String::as_str)
    }
}
