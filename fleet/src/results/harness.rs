//! The results of react-native-executorch's benchmark app.
//!
//! Its JSONL has a header for each launch and then a line for each case. Its JSON is one header that holds the cases.

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::fleet::{Engine, fact, fold, tidy};
use serde::Deserialize;
use serde_json::Value;

use super::measurement::{Lines, Measurement, Outcome, Results, SetAside, THROTTLED, Timing, WORK, stated};

/// The newest schema that was read to write this. The number rises when a field changes its meaning.
const NEWEST_SCHEMA: f64 = 3.0;

const AS_WRITTEN: &str = "use the file as the benchmark wrote it";

// Every number is an `f64`, as it is in the JavaScript that wrote it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    schema_version: Option<f64>,
    platform: Option<String>,
    device: Device,
    input_spec_version: Option<f64>,
    build_type: Option<String>,
    clocks_pinned: Option<bool>,
    #[serde(default)]
    cases: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    model: String,
    os_version: Option<String>,
    is_emulator: Option<bool>,
    total_memory_bytes: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    id: String,
    status: String,
    error: Option<String>,
    precision: Option<String>,
    bytes: Option<f64>,
    task_load_ms: Option<f64>,
    /// Timed on a real input, where `native` is timed at the largest shapes.
    pipeline: Option<Stats>,
    units: Option<f64>,
    memory: Option<Memory>,
    gate: Option<Gate>,
    thermal: Option<Thermal>,
    thermal_peak: Option<Thermal>,
    thermal_valid: Option<bool>,
}

#[derive(Deserialize)]
struct Stats {
    median: Option<f64>,
    iqr: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    peak_mb: Option<f64>,
}

/// The wait for the phone to cool.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
    timed_out: Option<bool>,
}

#[derive(Deserialize)]
struct Thermal {
    status: Option<f64>,
}

pub fn read(document: &Document) -> Result<Results, Error> {
    let (mut results, mut header, mut lines) = (Results::default(), None, Lines::new(document));
    let mut records = serde_json::Deserializer::from_str(document.text()).into_iter::<Value>();
    loop {
        let origin = lines.origin(records.byte_offset());
        let record = match records.next() {
            None => return Ok(results),
            Some(Ok(record)) => record,
            // The collector appends as it goes, so a kill can cut the last line short.
            Some(Err(error)) if error.is_eof() && !results.measurements.is_empty() => {
                let (subject, why) = ("the last line".to_owned(), "it is cut short".to_owned());
                results.unread.push(SetAside { origin, subject, why });
                return Ok(results);
            }
            Some(Err(error)) => return Err(document.refusal(&format!("not JSON: {error}"), AS_WRITTEN)),
        };
        if record.get("device").is_some() && record.get("id").is_none() {
            let run = header.insert(Header::parse(record, &origin)?);
            for (number, case) in (1..).zip(std::mem::take(&mut run.cases)) {
                run.add(case, format!("{}, case {number}", document.name()), &mut results)?;
            }
        } else {
            let cause = "not a run's header, which names the device and comes first, as one JSON object";
            let hint =
                "give the JSON of `modelcut bench`, the JSONL or JSON of react-native-executorch's harness, or CSV";
            header.as_ref().ok_or_else(|| Error::new(&origin, cause, hint))?.add(record, origin, &mut results)?;
        }
    }
}

impl Header {
    fn parse(record: Value, origin: &str) -> Result<Self, Error> {
        let header: Self = serde_json::from_value(record).map_err(|error| Error::new(origin, error, AS_WRITTEN))?;
        match header.schema_version {
            Some(version) if version > NEWEST_SCHEMA => {
                let cause = format!("has schemaVersion {version}, and this build reads up to {NEWEST_SCHEMA}");
                Err(Error::new(origin, &cause, "upgrade modelcut, or save the results as CSV"))
            }
            _ if fold(&header.device.model).is_empty() => {
                Err(Error::new(origin, "the device has no `model`", AS_WRITTEN))
            }
            _ => Ok(header),
        }
    }

    fn add(&self, record: Value, origin: String, results: &mut Results) -> Result<(), Error> {
        let case: Case = serde_json::from_value(record).map_err(|error| Error::new(&origin, error, AS_WRITTEN))?;
        let outcome = self.outcome(&case).map_err(|cause| Error::new(&origin, &cause, AS_WRITTEN))?;
        let id = tidy(&case.id);
        let (task, name) = id.split_once('/').map_or((None, &*id), |(task, name)| (Some(task), name));
        let Some((model, engine, precision)) = split(name) else {
            results.unread.push(SetAside { origin, subject: case.id, why: "its id names no known backend".to_owned() });
            return Ok(());
        };
        let text = |number: Option<f64>| number.map(|number| number.to_string());
        let clocks = if self.clocks_pinned == Some(true) { "pinned" } else { "free" };
        // A case that crashed has only its id, so the id's precision comes first.
        let unstated = if matches!(outcome, Outcome::Failed(_)) { "" } else { "default" };
        results.measurements.push(Measurement {
            origin,
            is_typed: false,
            model: model.to_owned(),
            task: task.map(str::to_owned),
            architecture: None,
            engine,
            precision: precision.or(case.precision).unwrap_or_else(|| unstated.to_owned()),
            device: self.device.model.trim().to_owned(),
            facts: stated([
                (fact::PLATFORM, self.platform.clone()),
                (fact::MEMORY, text(self.device.total_memory_bytes.map(|bytes| (bytes / 1e6).floor()))),
            ]),
            length: None,
            sha256: None,
            bytes: case.bytes.filter(|&bytes| bytes > 0.0),
            conditions: stated([
                (WORK, text(case.units)),
                ("benchmark", Some("react-native-executorch's".to_owned())),
                ("input spec", text(self.input_spec_version)),
                ("clocks", Some(clocks.to_owned())),
                ("OS", self.device.os_version.clone()),
            ]),
            outcome,
            peak_mb: case.memory.and_then(|memory| memory.peak_mb).filter(|&peak| peak > 0.0),
        });
        Ok(())
    }

    fn outcome(&self, case: &Case) -> Result<Outcome, String> {
        let void = |why: &str| Ok(Outcome::Void(why.to_owned()));
        match case.status.trim().to_lowercase().as_str() {
            _ if self.device.is_emulator == Some(true) => return void("it ran on an emulator"),
            "error" => {
                return Ok(Outcome::Failed(case.error.clone().unwrap_or_else(|| "no error is given".to_owned())));
            }
            "skipped" => return void("the benchmark skipped it"),
            "ok" => {}
            other => return Err(format!("the status `{other}` is none of ok, error and skipped")),
        }
        let is_hot = [&case.thermal, &case.thermal_peak].into_iter().flatten().any(|heat| heat.status > Some(0.0));
        let never_cooled = case.gate.as_ref().is_some_and(|gate| gate.timed_out == Some(true));
        if is_hot || never_cooled || case.thermal_valid == Some(false) {
            return void(THROTTLED);
        }
        if self.build_type.as_ref().is_some_and(|build| !build.trim().eq_ignore_ascii_case("release")) {
            return void("it ran in a debug build");
        }
        match case.pipeline {
            Some(Stats { median: Some(median_ms), iqr: iqr_ms }) if median_ms > 0.0 => {
                Ok(Outcome::Timed(Timing { median_ms, iqr_ms, load_ms: case.task_load_ms }))
            }
            _ => void("it has no time"),
        }
    }
}

/// The model, backend and precision in a name such as `gemma4-e2-b-vulkan-8-da4-w`.
fn split(name: &str) -> Option<(&str, Engine, Option<String>)> {
    name.rmatch_indices('-').find_map(|(place, _)| {
        let (model, rest) = name.split_at(place);
        let mut words = rest.split('-').skip(1);
        let engine = words.next()?.parse().ok().filter(|_| !model.is_empty())?;
        Some((model, engine, Some(words.collect::<String>().to_lowercase()).filter(|precision| !precision.is_empty())))
    })
}
