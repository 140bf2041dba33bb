//! The results of `modelcut bench`.

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::fleet::bench::{self, Bench, Machine};
use modelcut_manifests::fleet::fact;
use serde_json::Value;

use super::measurement::{Measurement, Outcome, Results, Timing, WORK, stated};

pub fn is_ours(document: &Document) -> bool {
    serde_json::from_str::<Value>(document.text()).is_ok_and(|json| json["kind"] == bench::KIND)
}

pub fn read(document: &Document) -> Result<Results, Error> {
    let Bench { machine: Machine { name, platform, cpu, cores, memory_mb, gpu }, runs, .. } = Bench::parse(document)?;
    let driver = gpu.as_ref().map(|gpu| gpu.driver.clone()).filter(|driver| !driver.is_empty());
    let facts = stated([
        (fact::PLATFORM, Some(platform)),
        (fact::MEMORY, memory_mb.map(|size| size.to_string())),
        (fact::GPU, gpu.as_ref().map(|gpu| gpu.name.clone())),
        (fact::DRIVER, driver.clone()),
        (fact::SUBGROUP_SIZE, gpu.as_ref().map(|gpu| gpu.subgroup_size.to_string())),
    ]);
    let measurement = |(number, run): (usize, bench::Run)| {
        let (outcome, timed) = match &run.outcome {
            bench::Outcome::Error { error } => (Outcome::Failed(error.clone()), None),
            bench::Outcome::Ok(timed) if timed.median_ms <= 0.0 => (Outcome::Void("it took no time".to_owned()), None),
            bench::Outcome::Ok(timed) => {
                let timing =
                    Timing { median_ms: timed.median_ms, iqr_ms: Some(timed.iqr_ms), load_ms: Some(timed.load_ms) };
                (Outcome::Timed(timing), Some(timed))
            }
        };
        Measurement {
            origin: format!("{}, run {number}", document.name()),
            conditions: stated([
                (WORK, Some(run.work)),
                ("benchmark", Some("modelcut bench".to_owned())),
                ("CPU", Some(format!("{cpu}, {cores} cores"))),
                ("threads", timed.map(|timed| timed.threads.to_string())),
                ("driver", driver.clone().filter(|_| run.backend.is_gpu)),
                (run.backend.runtime, Some(run.runtime)),
            ]),
            is_typed: false,
            model: run.model,
            task: run.task,
            architecture: run.architecture,
            engine: run.backend,
            precision: run.precision,
            device: name.clone(),
            facts: facts.clone(),
            length: run.length,
            sha256: Some(run.sha256),
            bytes: Some(run.bytes as f64),
            outcome,
            peak_mb: timed.map(|timed| timed.peak_mb),
        }
    };
    Ok(Results { measurements: (1..).zip(runs).map(measurement).collect(), ..Results::default() })
}
