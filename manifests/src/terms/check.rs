//! The names of a smoke test's checks. Those here are shared or are asked for elsewhere; a task names its others itself.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const FILE: CheckName = CheckName::new("file");
pub const INTERFACE: CheckName = CheckName::new("interface");
pub const LABEL: CheckName = CheckName::new("label");
pub const LOAD: CheckName = CheckName::new("load");
pub const GPU: CheckName = CheckName::new("gpu");
pub const GPU_BUDGET: CheckName = CheckName::new("gpu-budget");
pub const VULKAN: CheckName = CheckName::new("vulkan");
pub const VULKAN_PARITY: CheckName = CheckName::new("vulkan-parity");
pub const TOKENIZER: CheckName = CheckName::new("tokenizer");
pub const PREPROCESSOR: CheckName = CheckName::new("preprocessor");
pub const PROMPT: CheckName = CheckName::new("prompt");
pub const LABELS: CheckName = CheckName::new("labels");
pub const OUTPUTS: CheckName = CheckName::new("outputs");
pub const COSINE: CheckName = CheckName::new("cosine");
pub const PARITY: CheckName = CheckName::new("parity");
pub const CONTRAST: CheckName = CheckName::new("contrast");
pub const MAGNITUDE: CheckName = CheckName::new("magnitude");
pub const RANKING: CheckName = CheckName::new("ranking");
pub const DIVERGENCE: CheckName = CheckName::new("divergence");
pub const TOP_1: CheckName = CheckName::new("top-1");
pub const CHARACTERS: CheckName = CheckName::new("characters");
pub const OVERLAP: CheckName = CheckName::new("overlap");
pub const REPEATABLE: CheckName = CheckName::new("repeatable");
pub const IMAGE_PROMPT: CheckName = CheckName::new("image-prompt");
pub const IMAGE_DIVERGENCE: CheckName = CheckName::new("image-divergence");
pub const IMAGE_REPEATABLE: CheckName = CheckName::new("image-repeatable");
pub const SPEECH: CheckName = CheckName::new("speech");
pub const FRAMES: CheckName = CheckName::new("frames");
pub const BOUNDARIES: CheckName = CheckName::new("boundaries");
pub const MEL: CheckName = CheckName::new("mel");
pub const DURATION: CheckName = CheckName::new("duration");

const USER_CASE: &str = "case-";

/// An open set: a name that another version stored is kept as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckName(Cow<'static, str>);

impl CheckName {
    pub const fn new(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    pub fn of_app(version: impl fmt::Display) -> Self {
        Self(format!("app-{version}").into())
    }

    pub fn of_user_case(number: usize) -> Self {
        Self(format!("{USER_CASE}{number}").into())
    }

    pub fn is_of_user_case(&self) -> bool {
        self.0.contains(USER_CASE)
    }
}

impl fmt::Display for CheckName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_stored_as_its_text_whether_or_not_it_is_known() {
        let stored = r#"["vulkan-parity","case-12","app-0.9","of-a-later-version"]"#;
        let names: Vec<CheckName> = serde_json::from_str(stored).unwrap();
        assert_eq!(names[..3], [VULKAN_PARITY, CheckName::of_user_case(12), CheckName::of_app("0.9")]);
        assert_eq!(serde_json::to_string(&names).unwrap(), stored);
    }
}
