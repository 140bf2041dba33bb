//! What to look for in a source tree.

use std::fmt;

use serde::Deserialize;

use crate::recipe::is_within;

/// How a source shows whether it has the fix, whatever its history.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "SourceTable")]
pub struct SourceEvidence {
    /// What the fix adds.
    pub present: Vec<SourceTrace>,
    /// What the fix removes.
    pub absent: Vec<SourceTrace>,
    /// What shows that this is the code that the fix changes.
    pub control: Vec<SourceTrace>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceTrace {
    /// A path within the project. `*` is any part of a name, and `**` any folders.
    pub file: String,
    /// Any one of them will do. With none, the trace is the file itself.
    #[serde(default)]
    pub strings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SourceTable {
    present: Vec<SourceTrace>,
    absent: Vec<SourceTrace>,
    control: Vec<SourceTrace>,
}

impl TryFrom<SourceTable> for SourceEvidence {
    type Error = String;

    fn try_from(SourceTable { present, absent, control }: SourceTable) -> Result<Self, String> {
        if present.is_empty() && absent.is_empty() {
            return Err("nothing here tells a fixed source from another: add [[source.present]]".to_owned());
        }
        if control.is_empty() {
            return Err("without a control, an absence proves nothing: add [[source.control]]".to_owned());
        }
        for SourceTrace { file, strings } in present.iter().chain(&absent).chain(&control) {
            if !is_within(file) {
                return Err(format!("`{file}` is not a path within the source"));
            }
            if let Some(text) = strings.iter().find(|text| text.trim().len() < 4) {
                return Err(format!("{text:?} is shorter than 4 characters"));
            }
        }
        Ok(Self { present, absent, control })
    }
}

impl fmt::Display for SourceTrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wordings: Vec<String> = self.strings.iter().map(|text| format!("`{text}`")).collect();
        if wordings.is_empty() {
            f.write_str(&self.file)
        } else {
            write!(f, "{} in {}", wordings.join(" or "), self.file)
        }
    }
}
