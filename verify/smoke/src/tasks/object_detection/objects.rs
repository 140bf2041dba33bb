//! A detector's candidates, and which of them the app reports.

use modelcut_media::Quad;
use modelcut_runtime::Value;

use crate::prelude::*;
use crate::tasks::image_embedding::calls::pixels;
use crate::tasks::images::drawing;

/// An app chooses both. These are the lowest of its own detectors', which leave the most to compare.
pub const MIN_SCORE: f32 = 0.25;
const MAX_OVERLAP: f32 = 0.55;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Object {
    pub class: usize,
    pub score: f32,
    /// Left, top, right and bottom, in pixels.
    #[serde(rename = "box")]
    pub bounds: [f32; 4],
}

impl Object {
    /// Intersection over union, and 0 where either has no area.
    pub fn overlap(&self, other: &Self) -> f32 {
        let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
        let (a, b) = (self.bounds, other.bounds);
        let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        shared / (area(a) + area(b) - shared).max(f32::MIN_POSITIVE)
    }

    pub fn numbers(&self) -> impl Iterator<Item = f32> + use<> {
        self.bounds.into_iter().chain([self.score, self.class as f32])
    }
}

/// Every candidate for an image of the model's size.
pub fn forward(session: &mut Session, image: &Image, classes: usize) -> Result<Output<Vec<Object>>, Failure> {
    let Output { values, elapsed } = session.call("forward", &[pixels(image, 255.0)])?;
    let floats = |value| match value {
        Value::Tensor(Tensor::F32 { data, .. }) => Ok(Output { values: data, elapsed }.finite("the output")?.values),
        _ => Err(Failure::Contract("a result is no f32 tensor".to_owned())),
    };
    let [boxes, scores, found] = &values.into_iter().map(floats).collect::<Result<Vec<_>, _>>()?[..] else {
        return Err(Failure::Contract("the results are not boxes, scores and classes".to_owned()));
    };
    let object = |((&bounds, &score), class): ((&[f32; 4], &f32), &f32)| match class.round() {
        // The app throws on it.
        class if score >= MIN_SCORE && !(0.0..classes as f32).contains(&class) => {
            Err(Failure::Contract(format!("it finds the class {class}, and there are {classes} labels")))
        }
        class => Ok(Object { class: class as usize, score, bounds }),
    };
    let objects = boxes.as_chunks().0.iter().zip(scores).zip(found).map(object);
    Ok(Output { values: objects.collect::<Result<_, _>>()?, elapsed })
}

/// Best first.
pub fn reported(candidates: &[Object], app: App) -> Vec<Object> {
    suppressed(candidates.iter().copied().filter(|it| it.score >= MIN_SCORE).collect(), app)
}

/// Without those that a better one covers. In 0.9 only one of the same class does.
pub fn suppressed(mut candidates: Vec<Object>, app: App) -> Vec<Object> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    candidates.into_iter().fold(Vec::new(), |mut kept, it| {
        let covers =
            |better: &Object| (app != App::V0_9 || better.class == it.class) && better.overlap(&it) > MAX_OVERLAP;
        if !kept.iter().any(covers) {
            kept.push(it);
        }
        kept
    })
}

pub fn picture(image: &Image, objects: &[Object]) -> Image {
    drawing::outlined(image, &Vec::from_iter(objects.iter().map(|it| (Quad::upright(it.bounds), it.class))))
}
