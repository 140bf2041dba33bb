//! The candidates that a variant was tuned among: quality against size and time.

use modelcut_io::Error;
use modelcut_manifests::tuning::{Candidate, Measure, Tuning};
use serde_json::{Value, json};

use super::chart::{Axis, Chart, Point, figure};
use super::render;
use crate::summary;

/// The page of `modelcut tune`.
pub fn tuning(title: &str, tuning: &Tuning) -> Result<String, Error> {
    render::html("tuning.html", json!({ "title": title, "tuning": part(tuning) }))
}

pub fn part(tuning: &Tuning) -> Value {
    let plots = [
        plot(tuning, "Quality against size", "file size, MB", |it| Some(it.bytes as f64 / 1e6)),
        plot(tuning, "Quality against time", "linear layers, ms", |it| it.milliseconds.filter(|&it| it > 0.0)),
    ];
    json!({
        "goal": tuning.goal.to_string(),
        "method": summary::tuning_method(tuning).join(" "),
        "plots": Vec::from_iter(plots.into_iter().flatten()),
        "forms": Vec::from_iter(summary::by_form(tuning).into_iter().map(|(form, names)| json!({ "form": form, "names": names }))),
    })
}

fn plot(tuning: &Tuning, title: &str, across: &'static str, x: fn(&Candidate) -> Option<f64>) -> Option<Value> {
    let Tuning { measure, chosen, uniform, mixes, goal, .. } = tuning;
    let point = |candidate: &Candidate, label: Option<&str>| {
        let (x, quality) = (x(candidate)?, measure.figure(candidate.loss));
        let tooltip = format!("{}: {} {quality} at {}", label.unwrap_or("a mix"), measure.title(), figure(x));
        Some(Point { x, y: candidate.loss, label: label.map(str::to_owned), tooltip })
    };
    let series = vec![
        ("mixes".to_owned(), mixes.iter().map(|it| point(it, None)).collect::<Option<_>>()?),
        (
            "one precision".to_owned(),
            uniform
                .iter()
                .map(|(form, it)| point(it, Some(form.name().trim_start_matches("8da4w-"))))
                .collect::<Option<_>>()?,
        ),
        ("chosen".to_owned(), vec![point(chosen, Some("chosen")).map(|it| Point { label: None, ..it })?]),
    ];
    let (label, room): (fn(f64) -> String, _) = match measure {
        Measure::Cosine => (|loss| figure(1.0 - loss), 1.0 - goal.all_floors().mean_cosine?),
        Measure::Kl => (figure, goal.all_floors().max_kl?),
    };
    let (x, y) = (Axis::plain(across), Axis { title: measure.title(), label, error_room: Some(room) });
    Some(
        Chart { title: title.to_owned(), x, y, series, joined: false, band: Some((room, 0.0, "within the floor")) }
            .draw(),
    )
}
