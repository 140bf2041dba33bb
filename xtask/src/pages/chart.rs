//! Where a chart's marks go. Sizes and times are compared by ratio, so their axes are logarithmic. An error's is linear,
//! since ten times nothing is still nothing.

use serde_json::{Value, json};

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 62.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 44.0;

/// About the room that a character of a label takes.
const LETTER: (f64, f64) = (7.0, 14.0);
/// How many colours the style sheet has.
const COLOURS: usize = 6;
const MOST_TICKS: usize = 6;

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    /// Each with its name.
    pub series: Vec<(String, Vec<Point>)>,
    /// Whether the points of a series are joined.
    pub joined: bool,
    /// A range of `y` to shade, with its name.
    pub band: Option<(f64, f64, &'static str)>,
}

pub struct Axis {
    pub title: &'static str,
    pub label: fn(f64) -> String,
    /// For an error: the axis runs down from zero, to this much or more.
    pub error_room: Option<f64>,
}

/// A value on a logarithmic axis is above zero.
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub label: Option<String>,
    pub tooltip: String,
}

impl Axis {
    pub fn plain(title: &'static str) -> Self {
        Self { title, label: figure, error_room: None }
    }
}

/// A tick's value, which is a round one.
pub fn figure(value: f64) -> String {
    match value {
        0.0 | 1e-4..1e6 => ((value * 1e4).round() / 1e4).to_string(),
        _ => format!("{value:.0e}"),
    }
}

impl Chart {
    pub fn draw(&self) -> Value {
        let points = || self.series.iter().flat_map(|(_, points)| points);
        let shaded = self.band.into_iter().flat_map(|(low, high, _)| [low, high]);
        let x = Scale::over(points().map(|point| point.x), &self.x, (LEFT, RIGHT));
        let y = Scale::over(points().map(|point| point.y).chain(shaded), &self.y, (BOTTOM, TOP));

        // Labels keep off each other, and off every point.
        let mut taken = Vec::from_iter(points().map(|point| (x.at(point.x) - 6.0, x.at(point.x) + 6.0, y.at(point.y))));
        let mut series = Vec::new();
        for (index, (name, points)) in self.series.iter().enumerate() {
            let mark = |point: &Point| {
                let (x, y) = (x.at(point.x), y.at(point.y));
                let label = point.label.as_ref().map(|text| place_label(text, (x, y), &mut taken));
                json!({ "x": x, "y": y, "label": label, "tooltip": point.tooltip })
            };
            let points = Vec::from_iter(points.iter().map(mark));
            series.push(json!({ "name": name, "colour": index % COLOURS, "points": points }));
        }
        let band =
            |(low, high, name)| json!({ "y": y.at(high), "height": tenths(y.at(low) - y.at(high)), "name": name });
        json!({
            "title": self.title,
            "frame": { "width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM },
            "x": x.axis(&self.x),
            "y": y.axis(&self.y),
            "joined": self.joined,
            "band": self.band.map(band),
            "series": series,
        })
    }
}

/// Takes the first free place beside the point. `taken` holds the left, right and middle of all that is drawn.
fn place_label(text: &str, (x, y): (f64, f64), taken: &mut Vec<(f64, f64, f64)>) -> Value {
    let width = LETTER.0 * text.chars().count() as f64;
    let places = [0.0, -1.0, 1.0, -2.0, 2.0]
        .into_iter()
        .flat_map(|lines| [x + 9.0, x - 9.0 - width].map(|left| (left, y + lines * LETTER.1)));
    let is_free = |&(left, middle): &(f64, f64)| {
        let overlaps = |other: &(f64, f64, f64)| {
            left < other.1 && other.0 < left + width && (middle - other.2).abs() < LETTER.1 - 1.0
        };
        left >= LEFT && left + width <= WIDTH && (TOP - 4.0..BOTTOM).contains(&middle) && !taken.iter().any(overlaps)
    };
    let (left, middle) = places.clone().find(is_free).unwrap_or((x + 9.0, y));
    taken.push((left, left + width, middle));
    let (x, anchor) = if left < x { (left + width, "end") } else { (left, "start") };
    json!({ "text": text, "x": tenths(x), "y": tenths(middle + 4.0), "anchor": anchor })
}

struct Scale {
    /// Powers of ten, unless it `is_linear`.
    values: (f64, f64),
    pixels: (f64, f64),
    is_linear: bool,
}

impl Scale {
    fn over(values: impl Iterator<Item = f64>, axis: &Axis, (start, end): (f64, f64)) -> Self {
        if let Some(room) = axis.error_room {
            let high = values.fold(room, f64::max);
            return Self { values: (-0.08 * high, 1.1 * high), pixels: (end, start), is_linear: true };
        }
        let (low, high) =
            values.map(f64::log10).fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        // At least a factor of five, which holds two ticks, and keeps noise from looking like a difference.
        let margin = ((high - low) * 0.08).max((0.72 - (high - low)) / 2.0);
        Self { values: (low - margin, high + margin), pixels: (start, end), is_linear: false }
    }

    fn at(&self, value: f64) -> f64 {
        let Self { values: (low, high), pixels: (start, end), is_linear } = self;
        tenths(start + (end - start) * (if *is_linear { value } else { value.log10() } - low) / (high - low))
    }

    fn axis(&self, axis: &Axis) -> Value {
        let ticks = self.ticks().into_iter().map(|tick| json!({ "at": self.at(tick), "text": (axis.label)(tick) }));
        json!({ "title": axis.title, "ticks": Vec::from_iter(ticks) })
    }

    /// In steps of 1, 2 or 5; or on a logarithmic axis at those, if there is room, and else at powers of ten.
    fn ticks(&self) -> Vec<f64> {
        let (low, high) = self.values;
        if self.is_linear {
            let least = high / MOST_TICKS as f64;
            let power = 10f64.powf(least.log10().floor());
            let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * power > least).unwrap_or(10.0) * power;
            return (0..MOST_TICKS).map(|count| count as f64 * step).filter(|tick| *tick <= high).collect();
        }
        let ticks = |steps: &[f64]| {
            let powers = low.floor().max(-300.0) as i32..=high.ceil().min(300.0) as i32;
            let all = powers.flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
            Vec::from_iter(all.filter(|tick| (low..=high).contains(&tick.log10())))
        };
        let ticks =
            Some(ticks(&[1.0, 2.0, 5.0])).filter(|fine| fine.len() <= MOST_TICKS).unwrap_or_else(|| ticks(&[1.0]));
        ticks.iter().copied().step_by(ticks.len().div_ceil(MOST_TICKS + 1).max(1)).collect()
    }
}

fn tenths(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}
