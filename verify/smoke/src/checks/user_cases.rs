//! Judges an artifact's answers to the cases that a manifest adds.

use modelcut_manifests::smoke::{Expected, Input, UserCase};

use super::finding::{Finding, Halt, On};
use super::phrases::{SHOWN_CHARACTERS, excerpt, is_name_of, lacking, listed};
use super::vectors::cosine;

/// In seconds. People, and detectors, differ by this much on where speech begins and ends.
const BOUNDARY_SLACK: f64 = 0.25;

pub enum Answer {
    Words(String),
    /// A classifier's favourite, or what was found in an image.
    Labels(Vec<String>),
    Embedding(Vec<f32>),
    Speech(Vec<[f64; 2]>),
    /// 0 for a sound that cannot be heard.
    Seconds(f64),
}

pub fn judge(case: &UserCase, mut answer: impl FnMut(&Input) -> Result<Option<Answer>, Halt>) -> Result<Finding, Halt> {
    let unfit = |input| Halt::on(describe(input), "the case does not fit this kind of model");
    let mut answer = |input| answer(input).on(describe(input))?.ok_or_else(|| unfit(input));
    let name = describe(&case.input);
    match (answer(&case.input)?, &case.expected) {
        (Answer::Words(text), Expected::Words(words)) => {
            let got = format!("{name} got {}", excerpt(&text, SHOWN_CHARACTERS));
            Ok(lacking(&text, words)
                .map_or(Finding::pass(&got), |words| Finding::fail(format!("{got}, without {words}"))))
        }
        (Answer::Labels(labels), Expected::Words(names)) => {
            Ok(match names.iter().find(|name| !labels.iter().any(|label| is_name_of(name, label))) {
                Some(wanted) => Finding::fail(format!("{name} got {}, and not {wanted:?}", listed(&labels))),
                None => Finding::pass(format!("{name} got {}", listed(&labels))),
            })
        }
        (Answer::Embedding(embedding), Expected::Closer { to, than }) => {
            let mut closeness = |input| match answer(input)? {
                Answer::Embedding(other) => Ok((cosine(&embedding, &other), describe(input))),
                _ => Err(unfit(input)),
            };
            let (near, target) = closeness(to)?;
            let rivals = than.iter().map(closeness).collect::<Result<Vec<_>, _>>()?;
            let (far, rival) = rivals.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
            Ok(Finding::judge(
                near > far,
                format!("{name} has a cosine of {near:.3} to {target}, and {far:.3} to {rival}"),
            ))
        }
        (Answer::Speech(found), Expected::Speech(expected)) => {
            let mut boundaries = found.as_flattened().iter().zip(expected.as_flattened());
            let is_near = found.len() == expected.len() && boundaries.all(|(a, b)| (a - b).abs() <= BOUNDARY_SLACK);
            let wanted =
                if is_near { String::new() } else { format!(", and not within {BOUNDARY_SLACK} s of {expected:?}") };
            Ok(Finding::judge(is_near, format!("{name} has speech at {found:?}{wanted}")))
        }
        (Answer::Seconds(found), &Expected::Seconds([least, most])) => {
            let detail = format!("{name} is heard for {found:.2} s (from {least} to {most} expected)");
            Ok(Finding::judge(found > 0.0 && (least..=most).contains(&found), detail))
        }
        _ => Err(unfit(&case.input)),
    }
}

fn describe(input: &Input) -> String {
    match input {
        Input::Text(text) => excerpt(text, 60),
        Input::Image { image, question: None } => format!("the image {}", image.name),
        Input::Image { image, question: Some(text) } => format!("the image {} with {}", image.name, excerpt(text, 60)),
        Input::Audio { audio, .. } => format!("the recording {}", audio.name),
    }
}
