//! What a segmenter must do with its cases.

use modelcut_formats::settings::LABELS;
use modelcut_manifests::export::Resize;
use modelcut_media::Filter;

use super::masks::{Logits, Mask};
use crate::prelude::*;
use crate::tasks::images::drawing;
use crate::tasks::images::results::{check_names, image_of};

/// A class with a smaller share of the pixels is all edge, where rounding decides. It is not found, and not compared.
const LEAST_SHARE: f64 = 0.005;
const NO_SIGMOID: &str = "0.9 cannot use this file: it takes a single plane for probabilities, and 0.10 for logits";

#[derive(Serialize, Deserialize)]
pub struct MaskCases {
    pub labels: Vec<String>,
    pub cases: Vec<MaskCase>,
}

#[derive(Serialize, Deserialize)]
pub struct MaskCase {
    pub image: Media,
    pub mask: Mask,
    pub samples: Vec<Prediction>,
}

struct Test<'a> {
    session: Session,
    folder: &'a Path,
    suite: &'a MaskCases,
    floors: Floors,
    repeats: usize,
    /// For the first image.
    first: Vec<f32>,
    masks: Vec<Mask>,
    divergences: Vec<f64>,
    times: Vec<Duration>,
    quality: Option<Quality>,
}

pub fn run(test: &mut SmokeTest, session: Session, size: ImageSize) -> Result<(), Abort> {
    let (suite, folder): (MaskCases, _) = (test.subject.suite()?, &*test.subject.folder);
    let (floors, repeats, (first, masks, divergences, times, quality)) =
        (test.result.floors, test.repeats, Default::default());
    let mut this = Test { session, folder, suite: &suite, floors, repeats, first, masks, divergences, times, quality };
    let steps: [Step<Test>; _] = [
        (check::LABELS, |test| check_names(test.folder, LABELS, &test.suite.labels)),
        (check::OUTPUTS, Test::outputs),
        (check::OVERLAP, Test::overlap),
        (check::DIVERGENCE, Test::divergence),
        (check::REPEATABLE, Test::repeatable),
    ];
    test.steps(&mut this, &steps);
    // With more classes, both versions make the mask that was compared.
    if suite.labels.len() == 1 {
        test.check(CheckName::of_app(App::V0_9), || Ok(Finding::not_run(NO_SIGMOID)));
    }
    test.measure(this.quality, &this.session, 0, &this.times);

    let names = |mask: &Mask| {
        let found = mask.shares().into_iter().filter(|(_, share)| *share >= LEAST_SHARE);
        Vec::from_iter(found.map(|(class, _)| label(&suite.labels, class).to_owned()))
    };
    for (case, found) in suite.cases.iter().zip(&this.masks).step_by(3) {
        let image = media::image(&case.image)?;
        let [expected, found] =
            [&case.mask, found].map(|it| (drawing::masked(&image, &it.pixels(), size), listed(&names(it))));
        test.show(&case.image.name, (&expected.0, &expected.1), (&found.0, &found.1))?;
    }
    test.user_cases(|input| {
        let Some(image) = image_of(input)? else { return Ok(None) };
        let logits = Logits::of_file(&mut this.session, &image.resized(size, Resize::Stretch, Filter::Linear))?;
        Ok(Some(Answer::Labels(names(&logits.values.mask()))))
    });
    Ok(())
}

/// A single label is that of class 1.
pub fn label(labels: &[String], class: usize) -> &str {
    match labels {
        [only] => ["background", only][class.min(1)],
        _ => labels.get(class).map_or("", |label| label),
    }
}

impl Test<'_> {
    fn outputs(&mut self) -> Result<Finding, Halt> {
        for case in &self.suite.cases {
            let logits = self.call(case)?;
            self.divergences
                .extend(case.samples.iter().zip(logits.samples()).map(|(it, found)| divergence(it, &found)));
            self.masks.push(logits.mask());
            if self.first.is_empty() {
                self.first = logits.planes;
            }
        }
        Ok(Finding::pass(format!("finite for {} images", self.masks.len())))
    }

    fn overlap(&mut self) -> Result<Finding, Halt> {
        let pairs = self.masks.iter().zip(self.suite.cases.iter().map(|case| &case.mask));
        let (iou, verdict) = compare(pairs, &self.suite.labels, self.floors);
        self.quality = Some(Quality::Overlap { iou });
        Ok(verdict.into())
    }

    /// It sees a fault even where the photographs hold nothing of the model's classes.
    fn divergence(&mut self) -> Result<Finding, Halt> {
        if are_alike(self.suite.cases.iter().flat_map(|case| &case.samples)) {
            return Ok(Finding::fail(
                "the graph itself gives the same for every pixel; check `mean`, `std` and its weights",
            ));
        }
        let (kl, ceiling, pixels) =
            (mean(&self.divergences), self.floors.max_kl.unwrap_or(0.0), self.divergences.len());
        Ok(Finding::judge(
            kl <= ceiling,
            format!("mean KL {} (ceiling {}) at {pixels} pixels", nats(kl), nats(ceiling)),
        ))
    }

    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let (case, first) = (self.suite.cases.first().ok_or_else(Halt::no_cases)?, std::mem::take(&mut self.first));
        repeat(&case.image.name, &first, self.repeats, &[], || Ok(self.call(case)?.planes))
    }

    fn call(&mut self, MaskCase { image, .. }: &MaskCase) -> Result<Logits, Halt> {
        let output = Logits::of_file(&mut self.session, &media::image(image)?).on(&image.name)?;
        self.times.push(output.elapsed);
        Ok(output.values)
    }
}

/// The mean over classes of intersection over union, each counted over all the masks and the reference's.
pub fn compare<'a>(
    pairs: impl Iterator<Item = (&'a Mask, &'a Mask)>,
    labels: &[String],
    floors: Floors,
) -> (f64, Verdict) {
    let (mut counts, mut pixels) = (BTreeMap::<usize, [usize; 2]>::new(), 0);
    for (found, expected) in pairs {
        let both = Vec::from_iter(found.pixels().into_iter().zip(expected.pixels()));
        for run in both.chunk_by(|a, b| a == b) {
            let ((found, expected), length) = (run[0], run.len());
            counts.entry(expected).or_default()[1] += length;
            counts.entry(found).or_default()[usize::from(found != expected)] += length;
            pixels += length;
        }
    }
    let large = counts.into_iter().filter(|(_, [_, union])| *union as f64 >= LEAST_SHARE * pixels as f64);
    let (classes, ious): (Vec<_>, Vec<_>) =
        large.map(|(class, [both, union])| (class, both as f64 / union as f64)).unzip();
    let (iou, floor) = (if ious.is_empty() { 0.0 } else { mean(&ious) }, floors.min_iou.unwrap_or(1.0));
    let worst = classes.iter().zip(&ious).min_by(|a, b| a.1.total_cmp(b.1));
    let worst = worst.map(|(&class, iou)| format!("; the least is {iou:.4}, for {:?}", label(labels, class)));
    let detail = format!("mean IoU {iou:.4} (floor {floor}) over {} classes{}", ious.len(), worst.unwrap_or_default());
    (iou, if iou >= floor { Ok(detail) } else { Err(detail) })
}
