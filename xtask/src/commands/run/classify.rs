//! Names the likeliest classes of a person's images.

use anyhow::Result;
use modelcut_io::one_line;
use modelcut_runtime::ImageModel;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Results, Trial};
use crate::terminal::Table;

const SHOWN_CLASSES: usize = 5;

#[derive(Serialize, JsonSchema)]
pub struct Classified<'a> {
    image: String,
    milliseconds: f64,
    /// The likeliest, best first.
    classes: Vec<Class<'a>>,
    logits: Vec<f32>,
}

#[derive(Serialize, JsonSchema)]
struct Class<'a> {
    index: usize,
    label: &'a str,
    probability: f32,
}

pub fn run(mut model: ImageModel, labels: &[String], trial: &Trial) -> Result<()> {
    let mut images = Vec::new();
    for (name, image) in &trial.inputs.images {
        let output = model.run(image)?;
        let (milliseconds, classes) = (output.elapsed.as_secs_f64() * 1e3, likeliest(&output.values, labels));
        images.push(Classified { image: name.clone(), milliseconds, classes, logits: output.values });
    }
    trial.report(Results::Classes { images: &images }, || table(&images))
}

fn likeliest<'a>(logits: &[f32], labels: &'a [String]) -> Vec<Class<'a>> {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - peak).exp()).sum();
    let class = |(index, (logit, label)): (usize, (&f32, &'a String))| Class {
        index,
        label,
        probability: (logit - peak).exp() / total,
    };
    let mut classes: Vec<Class> = logits.iter().zip(labels).enumerate().map(class).collect();
    classes.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    classes.truncate(SHOWN_CLASSES);
    classes
}

fn table(images: &[Classified]) -> String {
    let mut table = Table::new(["image", "ms", "probability", "label"]).right([1, 2]);
    for Classified { image, milliseconds, classes, .. } in images {
        let mut heading = Some([one_line(image), format!("{milliseconds:.1}")]);
        for Class { label, probability, .. } in classes {
            let [image, milliseconds] = heading.take().unwrap_or_default();
            table.row([image, milliseconds, format!("{:.1}%", probability * 100.0), one_line(label)]);
        }
    }
    table.to_string()
}
