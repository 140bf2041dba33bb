//! What classifiers share: their labels, their favourite class, and how `run` shows the likeliest.

use modelcut_formats::settings;
use modelcut_io::one_line;
use modelcut_manifests::document::suggest;
use modelcut_manifests::smoke::CLASS_LEAD;
use modelcut_manifests::smoke::Expected;

use crate::prelude::*;

pub const METRICS: Metrics = Metrics(
    &[Metric::Cosine, Metric::Top1],
    ("this model is a classifier, and these floors are a decoder's", "use `min_cosine`, `mean_cosine` and `min_top1`"),
);

const SHOWN_CLASSES: usize = 5;

/// Refuses a case of the user's that expects a label which the model lacks.
pub fn admit_case(case: &UserCase<PathBuf>, checkpoint: &Path, classes: usize) -> Result<(), Error> {
    let (Expected::Words(names), labels) = (&case.expected, settings::labels(checkpoint, classes)?) else {
        return Ok(());
    };
    let Some(name) = names.iter().find(|name| !labels.iter().any(|label| is_name_of(name, label))) else {
        return Ok(());
    };
    let names = labels.iter().flat_map(|label| label.split(',')).map(str::trim);
    let advice: String = suggest(name, names).chars().take(SHOWN_CHARACTERS).collect();
    Err(Error::new("`expect`", format!("the model has no label {name:?}"), advice))
}

/// `labels` are the checkpoint's, and `inputs` is what the cases are, such as "images".
pub fn check(test: &mut SmokeTest, outputs: &Comparison, labels: &[String], inputs: &str) {
    let folder = &test.subject.folder;
    test.check(check::LABELS, || {
        Ok(match settings::labels(folder, labels.len())?.iter().zip(labels).find(|(bundled, it)| bundled != it) {
            Some((bundled, expected)) => Finding::fail(format!("the bundle says {bundled:?} for {expected:?}")),
            None => Finding::pass(format!("the checkpoint's {} labels", labels.len())),
        })
    });
    test.check(check::TOP_1, || Ok(top_1(outputs, labels, inputs)));
}

fn top_1(outputs: &Comparison, labels: &[String], inputs: &str) -> Finding {
    let is_clear = |pair: &&Pair| {
        let mut logits = pair.expected.clone();
        logits.sort_by(|a, b| b.total_cmp(a));
        matches!(logits[..], [first, second, ..] if first - second >= CLASS_LEAD)
    };
    let clear: Vec<&Pair> = outputs.pairs.iter().filter(is_clear).collect();
    let Some(first) = clear.first() else {
        return Finding::not_run(format!("the reference has a clear favourite for none of the {inputs}"));
    };
    let misses: Vec<_> = clear.iter().filter(|pair| best_token(&pair.found) != best_token(&pair.expected)).collect();
    let shown = misses.first().copied().unwrap_or(first);
    let (right, floor) = (clear.len() - misses.len(), outputs.floors.min_top1.unwrap_or(1.0));
    let mut detail = format!("picks {right} of the reference's {} clear favourites", clear.len());
    detail += &format!(" (floor {:.0}%); {} is {:?}", floor * 100.0, shown.name, best_label(&shown.found, labels));
    detail.extend((!misses.is_empty()).then(|| format!(", and not {:?}", best_label(&shown.expected, labels))));
    Finding::judge(right as f64 >= floor * clear.len() as f64, detail)
}

pub fn best_label(logits: &[f32], labels: &[String]) -> String {
    labels.get(best_token(logits) as usize).cloned().unwrap_or_default()
}

// What `run` reports beside each input.
#[derive(Serialize, JsonSchema)]
pub struct Ranking {
    milliseconds: f64,
    /// The likeliest, best first.
    classes: Vec<Class>,
    logits: Vec<f32>,
}

#[derive(Serialize, JsonSchema)]
struct Class {
    index: usize,
    label: String,
    probability: f32,
}

impl Ranking {
    pub fn of(Output { values: logits, elapsed }: Output<Vec<f32>>, labels: &[String]) -> Self {
        let class =
            |(index, (label, probability)): (usize, (&String, f32))| Class { index, label: label.clone(), probability };
        let mut classes: Vec<Class> = labels.iter().zip(softmax(&logits)).enumerate().map(class).collect();
        classes.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        classes.truncate(SHOWN_CLASSES);
        Self { milliseconds: elapsed.as_secs_f64() * 1e3, classes, logits }
    }
}

pub fn table<'a>(heading: &str, rankings: impl Iterator<Item = (String, &'a Ranking)>) -> Shown {
    let rows = rankings.flat_map(|(input, Ranking { milliseconds, classes, .. })| {
        let mut opening = Some([one_line(&input), format!("{milliseconds:.1}")]);
        classes.iter().map(move |Class { label, probability, .. }| {
            let [input, milliseconds] = opening.take().unwrap_or_default();
            [input, milliseconds, format!("{:.1}%", probability * 100.0), one_line(label)]
        })
    });
    Shown::table([heading, "ms", "probability", "label"], &[1, 2], rows)
}
