//! The types of tensor that a build of ggml has. It refuses a file with any other, or with one that it has retired.

use std::collections::BTreeSet;

use modelcut_formats::gguf::TensorType;
use modelcut_manifests::audit::Verdict;

use super::search;
use super::suffixes::Suffixes;
use crate::binary::Image;

/// In every build that reads GGUF.
const PLAIN: [&str; 7] = ["f32", "f16", "f64", "i8", "i16", "i32", "i64"];
const CONTROL: &str = "q4_K";

pub struct TensorTypes {
    strings: Suffixes,
    /// The types that have a function to dequantize them among the symbols.
    functions: BTreeSet<String>,
}

impl TensorTypes {
    /// `None` for a binary that does not name them.
    pub fn gather(image: &Image) -> Option<Self> {
        let strings = Suffixes::gather(image, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let function = |(_, name): (_, String)| Some(name.split_once("dequantize_row_")?.1.to_owned());
        let functions = search::symbols(image, "*dequantize_row_*").filter_map(function).collect();
        strings.any_ends_in(CONTROL).then_some(Self { strings, functions })
    }

    pub fn has(&self, name: &str) -> Verdict {
        let name = name.replace("_k", "_K");
        let known = || TensorType::all().map(|dtype| dtype.to_string().replace("_k", "_K"));
        if PLAIN.contains(&name.as_str()) {
            return Verdict::Present;
        }
        if !known().any(|known| known == name) {
            // Types are numbered in order, so a build that lacks our newest has none that is newer.
            return known().last().map_or(Verdict::Unknown, |newest| self.has(&newest).max(Verdict::Unknown));
        }
        match self.strings.find(&name) {
            // A linker keeps `q1_0` only as the end of `tq1_0`, which is the older.
            Verdict::Unknown if known().any(|other| other != name && other.ends_with(&name)) => {
                Verdict::of(self.functions.contains(&name), self.functions.contains(CONTROL))
            }
            Verdict::Unknown => Verdict::Present,
            verdict => verdict,
        }
    }
}
