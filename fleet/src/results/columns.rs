//! The columns of a results table, and where a file has them.

use std::collections::BTreeMap;

use csv::StringRecord;
use modelcut_io::Error;

pub const REQUIRED: [&str; 5] = ["model", "backend", "precision", "device", "median_ms"];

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
pub const NUMBERS: [(&str, &str); 10] = [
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

/// Other headings for the columns whose loss would change a verdict.
const ALIASES: [(&str, &str); 11] = [
    ("tokens", "length"),
    ("seq_len", "length"),
    ("sequence_length", "length"),
    ("input_length", "length"),
    ("input_tokens", "length"),
    ("prompt_tokens", "length"),
    ("result", "status"),
    ("outcome", "status"),
    ("throttling", "throttled"),
    ("peak_memory_mb", "peak_mb"),
    ("peak_mem_mb", "peak_mb"),
];

/// `Median (ms)` and `median_ms` name one column.
pub fn key(heading: &str) -> String {
    heading.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase()
}

pub fn named(heading: &str) -> Option<&'static str> {
    let own = WORDS.into_iter().chain(NUMBERS.map(|(name, _)| name)).map(|name| (name, name));
    own.chain(ALIASES).find(|(word, _)| key(word) == key(heading)).map(|(_, name)| name)
}

pub struct Columns {
    places: BTreeMap<&'static str, usize>,
    pub width: usize,
    /// The place and heading of each column that is not read.
    pub strays: Vec<(usize, String)>,
}

impl Columns {
    pub fn new(header: &StringRecord, origin: &str) -> Result<Self, Error> {
        let (mut places, mut strays) = (BTreeMap::new(), Vec::new());
        for (place, heading) in header.iter().enumerate() {
            let Some(name) = named(heading) else {
                strays.push((place, heading.to_owned()));
                continue;
            };
            if places.insert(name, place).is_some() {
                return Err(Error::new(origin, format!("two columns are named `{name}`"), "remove or rename one"));
            }
        }
        let hint = format!("a table needs {}", REQUIRED.join(", "));
        match REQUIRED.iter().find(|name| !places.contains_key(*name)) {
            Some(name) => Err(Error::new(origin, format!("no column is named `{name}`"), hint)),
            None => Ok(Self { places, width: header.len(), strays }),
        }
    }

    pub fn cell<'a>(&self, record: &'a StringRecord, name: &str) -> &'a str {
        self.places.get(name).and_then(|&place| record.get(place)).unwrap_or_default()
    }

    /// An empty row, a row of totals, or the header again where two files were joined.
    pub fn is_filler(&self, record: &StringRecord) -> bool {
        let first = record.iter().find(|cell| !cell.is_empty()).map(key);
        match key(self.cell(record, "backend")).as_str() {
            "" => first.is_none_or(|word| ["", "total", "totals", "sum", "average", "mean"].contains(&word.as_str())),
            backend => backend == "backend",
        }
    }
}
