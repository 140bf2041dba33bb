//! Results in a table, as people type it and spreadsheets save it.

use std::collections::BTreeMap;

use csv::{ReaderBuilder, StringRecord, Trim};

use super::numbers::Notation;
use super::{Lines, Measurement, Outcome, Results, THROTTLED, Timing, WORK, fault, stated};
use crate::document::{Document, Problem, suggest};
use crate::fleet::{Engine, fact};

const REQUIRED: [&str; 5] = ["model", "backend", "precision", "device", "median_ms"];

const WORDS: [&str; 14] = [
    "model",
    "backend",
    "precision",
    "device",
    "task",
    "architecture",
    "sha256",
    "status",
    "error",
    "throttled",
    "platform",
    "gpu",
    "driver",
    "runtime_version",
];

/// Each with the unit that its cells may end in.
const NUMBERS: [(&str, &str); 10] = [
    ("median_ms", "ms"),
    ("iqr_ms", "ms"),
    ("load_ms", "ms"),
    ("peak_mb", "mb"),
    ("size_mb", "mb"),
    ("memory_mb", "mb"),
    ("length", "tokens"),
    ("units", ""),
    ("threads", ""),
    ("subgroup_size", ""),
];

/// Room for a title, and for the notes that an export puts above the table.
const ROWS_ABOVE_THE_HEADER: usize = 20;

pub fn read(document: &Document) -> Result<Results, Problem> {
    let (separator, above, header) = find_header(document)?;
    let mut lines = Lines::new(document);
    let mut origin = |record: &StringRecord| lines.origin(record.position().map_or(0, |place| place.byte() as usize));
    let columns = Columns::new(&header, &origin(&header))?;
    let records =
        Vec::from_iter(records(document, separator).skip(above + 1).filter(|record| !columns.is_filler(record)));

    // Where commas part the cells, the decimal mark is a point.
    let cells = records.iter().flat_map(|record| NUMBERS.map(|(name, unit)| (columns.cell(record, name), unit)));
    let notation = Notation::of(cells, (separator == b',').then_some('.'));
    let measurement =
        |record| Row { record, columns: &columns, notation: &notation, origin: origin(record) }.measurement();
    let measurements = records.iter().map(measurement).collect::<Result<_, _>>()?;
    let note = |heading| format!("{}: the column `{heading}` means nothing here, and is not read", document.name());
    Ok(Results { measurements, notes: columns.strays.iter().map(note).collect(), unread: Vec::new() })
}

fn records(document: &Document, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Text in memory, with rows of any width, leaves the reader nothing to fail on.
    reader.from_reader(document.text().as_bytes()).into_records().flatten()
}

/// The separator, the number of rows above the header, and the header: the row that names the most required columns.
fn find_header(document: &Document) -> Result<(u8, usize, StringRecord), Problem> {
    let candidates = [b',', b';', b'\t'].into_iter().flat_map(|separator| {
        let top = records(document, separator).take(ROWS_ABOVE_THE_HEADER + 1).enumerate();
        top.map(move |(above, record)| (separator, above, record))
    });
    let lacks =
        |record: &StringRecord| REQUIRED.iter().filter(|name| record.iter().all(|cell| key(cell) != key(name))).count();
    let best = candidates.min_by_key(|(.., record)| lacks(record));
    best.filter(|(.., record)| lacks(record) < REQUIRED.len()).ok_or_else(|| {
        document.refusal(
            "no row names the columns of a results table",
            &format!("begin with the row {}", REQUIRED.join(",")),
        )
    })
}

/// `Median (ms)` and `median_ms` name one column.
fn key(heading: &str) -> String {
    heading.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase()
}

struct Columns {
    places: BTreeMap<&'static str, usize>,
    width: usize,
    strays: Vec<String>,
}

impl Columns {
    fn new(header: &StringRecord, origin: &str) -> Result<Self, Problem> {
        let known = || WORDS.into_iter().chain(NUMBERS.map(|(name, _)| name));
        let (mut places, mut strays) = (BTreeMap::new(), Vec::new());
        for (place, heading) in header.iter().enumerate() {
            let Some(name) = known().find(|name| key(name) == key(heading)) else {
                strays.extend((!heading.is_empty()).then(|| heading.to_owned()));
                continue;
            };
            if places.insert(name, place).is_some() {
                return Err(fault(origin, &format!("two columns are named `{name}`"), "remove or rename one"));
            }
        }
        match REQUIRED.iter().find(|name| !places.contains_key(*name)) {
            Some(name) => Err(fault(
                origin,
                &format!("no column is named `{name}`"),
                &format!("a table needs {}", REQUIRED.join(", ")),
            )),
            None => Ok(Self { places, width: header.len(), strays }),
        }
    }

    fn cell<'a>(&self, record: &'a StringRecord, name: &str) -> &'a str {
        self.places.get(name).and_then(|&place| record.get(place)).unwrap_or_default()
    }

    /// An empty row, a row of totals, or the header again where two files were joined.
    fn is_filler(&self, record: &StringRecord) -> bool {
        let first = record.iter().find(|cell| !cell.is_empty()).map(key);
        match key(self.cell(record, "backend")).as_str() {
            "" => first.is_none_or(|word| ["", "total", "totals", "sum", "average", "mean"].contains(&word.as_str())),
            backend => backend == "backend",
        }
    }
}

struct Row<'a> {
    record: &'a StringRecord,
    columns: &'a Columns,
    notation: &'a Notation,
    origin: String,
}

impl Row<'_> {
    fn measurement(self) -> Result<Measurement, Problem> {
        if self.record.iter().skip(self.columns.width).any(|cell| !cell.is_empty()) {
            let hint = "put quotes around any cell that holds the separator, such as a number with a comma";
            return Err(fault(&self.origin, "this row has more cells than the header", hint));
        }
        let (model, device) = (self.required("model")?, self.required("device")?);
        let engine: Engine = self.required("backend")?.parse().map_err(|error: String| {
            let (cause, hint) = error.rsplit_once("; ").unwrap_or((&error, "correct it"));
            fault(&self.origin, cause, hint)
        })?;
        let sha256 = self.word("sha256").map(|digest| digest.parse()).transpose();
        let figure = |name| Ok::<_, Problem>(self.number(name)?.map(|number| number.to_string()));
        let length = self.number("length")?;
        if length.is_some_and(|length| length < 1.0 || length.fract() > 0.0) {
            return Err(fault(
                &self.origin,
                "`length` is not a whole number of 1 or more",
                "count tokens, or leave it empty",
            ));
        }
        Ok(Measurement {
            model,
            task: self.word("task"),
            architecture: self.word("architecture"),
            engine,
            precision: self.required("precision")?.to_lowercase(),
            device,
            facts: stated([
                (fact::PLATFORM, self.word("platform")),
                (fact::GPU, self.word("gpu")),
                (fact::DRIVER, self.word("driver")),
                (fact::SUBGROUP_SIZE, figure("subgroup_size")?),
                (fact::MEMORY, figure("memory_mb")?),
                (&fact::version_of(engine.runtime), self.word("runtime_version")),
            ]),
            length: length.map(|length| length as u64),
            sha256: sha256.map_err(|cause: String| fault(&self.origin, &cause, "copy it whole, or leave it empty"))?,
            bytes: self.number("size_mb")?.filter(|&size| size > 0.0).map(|size| size * 1e6),
            conditions: stated([
                (WORK, figure("units")?),
                ("threads", figure("threads")?),
                ("driver", self.word("driver").filter(|_| engine.is_gpu)),
                (engine.runtime, self.word("runtime_version")),
            ]),
            outcome: self.outcome()?,
            origin: self.origin,
        })
    }

    fn outcome(&self) -> Result<Outcome, Problem> {
        let failures = ["error", "failed", "fail", "crashed", "crash", "timeout", "oom"];
        let status = self.choice("status", &[&["ok", "pass", "passed", "skipped"][..], &failures].concat())?;
        let error = self.word("error").filter(|error| !["", "na", "none", "no"].contains(&key(error).as_str()));
        let void = |why: &str| Ok(Outcome::Void(why.to_owned()));
        match (status, error) {
            (Some("skipped"), _) => return void("the benchmark skipped it"),
            (_, Some(error)) => return Ok(Outcome::Failed(error)),
            (Some(status), None) if failures.contains(&status) => {
                return Ok(Outcome::Failed(format!("its status is `{status}`")));
            }
            _ => {}
        }
        if let Some("yes" | "true" | "1") = self.choice("throttled", &["yes", "true", "1", "no", "false", "0"])? {
            return void(THROTTLED);
        }
        let (iqr_ms, load_ms) = (self.number("iqr_ms")?, self.number("load_ms")?);
        let peak_mb = self.number("peak_mb")?.filter(|&peak| peak > 0.0);
        match self.number("median_ms")?.filter(|&median| median > 0.0) {
            Some(median_ms) => Ok(Outcome::Timed(Timing { median_ms, iqr_ms, load_ms, peak_mb })),
            None => void("it has no time; if it failed, say so in a `status` column"),
        }
    }

    fn word(&self, name: &str) -> Option<String> {
        Some(self.columns.cell(self.record, name)).filter(|cell| !cell.is_empty()).map(str::to_owned)
    }

    fn required(&self, name: &str) -> Result<String, Problem> {
        self.word(name)
            .ok_or_else(|| fault(&self.origin, &format!("`{name}` is empty"), "fill it in, or remove the row"))
    }

    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, Problem> {
        let choose = |word: String| {
            let found = choices.iter().copied().find(|choice| *choice == key(&word));
            found.ok_or_else(|| {
                fault(&self.origin, &format!("unknown {name} `{word}`"), &suggest(&word, choices.iter().copied()))
            })
        };
        self.word(name).map(choose).transpose()
    }

    fn number(&self, name: &str) -> Result<Option<f64>, Problem> {
        let (cell, unit) = (self.columns.cell(self.record, name), NUMBERS.iter().find(|column| column.0 == name));
        self.notation.read(cell, unit.map_or("", |column| column.1)).map_err(|cause| {
            let hint = "write it as in 1234.5, or leave it empty; a run that failed is marked in a `status` column";
            fault(&self.origin, &format!("`{cell}` under `{name}` {cause}"), hint)
        })
    }
}
