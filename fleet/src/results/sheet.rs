//! Results in a table, as people type it and spreadsheets save it.

use csv::{ReaderBuilder, StringRecord, Trim};
use modelcut_io::Error;
use modelcut_manifests::document::{Document, near_misses, suggest};
use modelcut_manifests::fleet::{Engine, fact, fold};

use super::columns::{Columns, NUMBERS, REQUIRED, key, named};
use super::measurement::{Lines, Measurement, Outcome, Results, SetAside, THROTTLED, Timing, WORK, stated};
use super::numbers::Notation;

const FAILURES: [&str; 7] = ["error", "failed", "fail", "crashed", "crash", "timeout", "oom"];
const SUCCESSES: [&str; 4] = ["ok", "pass", "passed", "success"];
/// How people and spreadsheets write that there was no error.
const NO_ERROR: [&str; 8] = ["", "0", "false", "na", "no", "none", "null", "ok"];
/// Words that may stand for a known backend, and do not say which.
const VAGUE_BACKENDS: [&str; 5] = ["cpu", "gpu", "executorch", "llama", "ggml"];

/// Room for a title, and for the notes that an export puts above the table.
const ROWS_ABOVE_THE_HEADER: usize = 20;

pub fn read(document: &Document) -> Result<Results, Error> {
    let (separator, above, header) = find_header(document)?;
    let mut lines = Lines::new(document);
    let mut origin = |record: &StringRecord| lines.origin(record.position().map_or(0, |place| place.byte() as usize));
    let columns = Columns::new(&header, &origin(&header))?;
    let records =
        Vec::from_iter(records(document, separator).skip(above + 1).filter(|record| !columns.is_filler(record)));

    // Where commas part the cells, the decimal mark is a point.
    let cells = records.iter().flat_map(|record| NUMBERS.map(|(name, unit)| (columns.cell(record, name), unit)));
    let notation = Notation::of(cells, (separator == b',').then_some('.'));
    let mut results = Results::default();
    for record in &records {
        Row { record, columns: &columns, notation: &notation, origin: origin(record) }.add_to(&mut results)?;
    }
    let note = |heading| format!("{}: the column `{heading}` means nothing here, and is not read", document.name());
    results.notes.extend(columns.strays.iter().map(|(_, heading)| heading).filter(|it| !it.is_empty()).map(note));
    Ok(results)
}

fn records(document: &Document, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Text in memory, with rows of any width, leaves the reader nothing to fail on.
    reader.from_reader(document.text().as_bytes()).into_records().flatten()
}

/// The separator, the number of rows above the header, and the header: the row that names the most required columns.
fn find_header(document: &Document) -> Result<(u8, usize, StringRecord), Error> {
    let candidates = [b',', b';', b'\t'].into_iter().flat_map(|separator| {
        let top = records(document, separator).take(ROWS_ABOVE_THE_HEADER + 1).enumerate();
        top.map(move |(above, record)| (separator, above, record))
    });
    let lacks = |record: &StringRecord| {
        REQUIRED.into_iter().filter(|&name| record.iter().all(|cell| named(cell) != Some(name))).count()
    };
    let best = candidates.min_by_key(|(.., record)| lacks(record));
    let hint = format!("begin with the row {}", REQUIRED.join(","));
    let found = best.filter(|(.., record)| lacks(record) < REQUIRED.len());
    found.ok_or_else(|| document.refusal("no row names the columns of a results table", &hint))
}

struct Row<'a> {
    record: &'a StringRecord,
    columns: &'a Columns,
    notation: &'a Notation,
    origin: String,
}

impl Row<'_> {
    fn add_to(self, results: &mut Results) -> Result<(), Error> {
        if self.record.iter().skip(self.columns.width).any(|cell| !cell.is_empty()) {
            let hint = "put quotes around any cell that holds the separator, such as a number with a comma";
            return Err(Error::new(&self.origin, "this row has more cells than the header", hint));
        }
        let mut strays =
            self.columns.strays.iter().filter_map(|(place, heading)| Some((self.record.get(*place)?, heading)));
        let is_alarm = |cell: &str| FAILURES.iter().chain(&["throttled"]).any(|word| *word == key(cell));
        if let Some((cell, heading)) = strays.find(|(cell, _)| is_alarm(cell)) {
            let cause = format!("`{cell}` stands under `{heading}`, which is not read");
            return Err(Error::new(&self.origin, &cause, "mark such runs in a column named `status` or `throttled`"));
        }
        let (backend, subject) = (self.required("backend")?, self.required("model")?);
        let names = Vec::from_iter(Engine::ALL.iter().map(|engine| engine.name));
        let near = near_misses(&backend, &names).len();
        let is_vague = near > 0 || VAGUE_BACKENDS.iter().any(|word| key(&backend).contains(word));
        match backend.parse::<Engine>() {
            Ok(engine) => results.measurements.push(self.measurement(engine)?),
            // A near miss is a typo, and a failure must not be lost to one. Anything else is a backend of no release.
            Err(_) if near == 1 || is_vague && matches!(self.outcome(), Ok(Outcome::Failed(_))) => {
                let hint = suggest(&backend, names);
                return Err(Error::new(&self.origin, format!("unknown backend `{backend}`"), hint));
            }
            Err(why) => results.unread.push(SetAside { origin: self.origin, subject, why }),
        }
        Ok(())
    }

    fn measurement(self, engine: Engine) -> Result<Measurement, Error> {
        let sha256 = self.word("sha256").map(|digest| digest.parse()).transpose();
        let figure = |name| Ok::<_, Error>(self.number(name)?.map(|number| number.to_string()));
        let length = self.number("length")?;
        if length.is_some_and(|length| length < 1.0 || length.fract() > 0.0) {
            let hint = "count tokens, or leave it empty";
            return Err(Error::new(&self.origin, "`length` is not a whole number of 1 or more", hint));
        }
        Ok(Measurement {
            is_typed: true,
            model: self.required("model")?,
            task: self.word("task"),
            architecture: self.word("architecture"),
            engine,
            precision: self.required("precision")?.to_lowercase(),
            device: self.required("device")?,
            facts: stated([
                (fact::PLATFORM, self.word("platform")),
                (fact::GPU, self.word("gpu")),
                (fact::DRIVER, self.word("driver")),
                (fact::SUBGROUP_SIZE, figure("subgroup_size")?),
                (fact::MEMORY, figure("memory_mb")?),
                (&fact::version_of(engine.runtime), self.word("runtime_version")),
            ]),
            length: length.map(|length| length as u64),
            sha256: sha256
                .map_err(|cause: String| Error::new(&self.origin, &cause, "copy it whole, or leave it empty"))?,
            bytes: self.number("size_mb")?.filter(|&size| size > 0.0).map(|size| size * 1e6),
            conditions: stated([
                (WORK, figure("units")?),
                ("threads", figure("threads")?),
                ("driver", self.word("driver").filter(|_| engine.is_gpu)),
                (engine.runtime, self.word("runtime_version")),
            ]),
            outcome: self.outcome()?,
            peak_mb: self.number("peak_mb")?.filter(|&peak| peak > 0.0),
            origin: self.origin,
        })
    }

    fn outcome(&self) -> Result<Outcome, Error> {
        let status = self.choice("status", &[&SUCCESSES[..], &FAILURES, &["skipped", "throttled"]].concat())?;
        let error = self.word("error").filter(|error| !NO_ERROR.contains(&key(error).as_str()));
        let void = |why: &str| Ok(Outcome::Void(why.to_owned()));
        match (status, error) {
            (Some("skipped"), _) => return void("the benchmark skipped it"),
            (_, Some(error)) => return Ok(Outcome::Failed(error)),
            (Some(status), None) if FAILURES.contains(&status) => {
                return Ok(Outcome::Failed(format!("its status is `{status}`")));
            }
            (Some("throttled"), None) => return void(THROTTLED),
            _ => {}
        }
        if let Some("yes" | "true" | "1") = self.choice("throttled", &["yes", "true", "1", "no", "false", "0"])? {
            return void(THROTTLED);
        }
        let (iqr_ms, load_ms) = (self.number("iqr_ms")?, self.number("load_ms")?);
        match self.number("median_ms")?.filter(|&median| median > 0.0) {
            Some(median_ms) => Ok(Outcome::Timed(Timing { median_ms, iqr_ms, load_ms })),
            None => void("it has no time; if it failed, say so in a `status` column"),
        }
    }

    fn word(&self, name: &str) -> Option<String> {
        Some(self.columns.cell(self.record, name)).filter(|cell| !cell.is_empty()).map(str::to_owned)
    }

    fn required(&self, name: &str) -> Result<String, Error> {
        self.word(name)
            .filter(|word| !fold(word).is_empty())
            .ok_or_else(|| Error::new(&self.origin, format!("`{name}` is empty"), "fill it in, or remove the row"))
    }

    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, Error> {
        let choose = |word: String| {
            let found = choices.iter().copied().find(|choice| *choice == key(&word));
            found.ok_or_else(|| {
                Error::new(&self.origin, format!("unknown {name} `{word}`"), suggest(&word, choices.iter().copied()))
            })
        };
        self.word(name).map(choose).transpose()
    }

    fn number(&self, name: &str) -> Result<Option<f64>, Error> {
        let (cell, unit) = (self.columns.cell(self.record, name), NUMBERS.iter().find(|column| column.0 == name));
        self.notation.read(cell, unit.map_or("", |column| column.1)).map_err(|cause| {
            let hint = "write it as in 1234.5, or leave it empty; a run that failed is marked in a `status` column";
            Error::new(&self.origin, format!("`{cell}` under `{name}` {cause}"), hint)
        })
    }
}
