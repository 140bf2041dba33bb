//! Reads benchmark results: `bench`'s JSON, the JSONL or JSON of react-native-executorch's harness, or CSV.

mod bench;
mod columns;
mod harness;
mod measurement;
mod numbers;
mod sheet;

use modelcut_io::Error;
use modelcut_manifests::document::Document;

pub use self::measurement::{Measurement, Outcome, Results, SetAside, Timing, WORK, fold_precision, stated};

impl Results {
    pub fn read(documents: &[Document]) -> Result<Self, Error> {
        let mut all = Self::default();
        for document in documents {
            let name = document.name().to_lowercase();
            let is_json =
                name.ends_with(".json") || name.ends_with(".jsonl") || document.text().trim_start().starts_with('{');
            let found = match is_json {
                true if bench::is_ours(document) => bench::read(document)?,
                true => harness::read(document)?,
                false => sheet::read(document)?,
            };
            if found.measurements.is_empty() {
                let example =
                    found.unread.first().map(|row| format!(" that can be used; at {}, {}", row.origin, row.why));
                let cause = format!("holds no measurement{}", example.unwrap_or_default());
                return Err(document.refusal(&cause, "check that the benchmark ran, and wrote this file"));
            }
            all.measurements.extend(found.measurements.into_iter().map(Measurement::tidied));
            all.unread.extend(found.unread);
            all.notes.extend(found.notes);
        }
        Ok(all)
    }
}
