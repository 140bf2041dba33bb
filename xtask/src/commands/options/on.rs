//! `--on`: where a bundle's files are run.

use std::str::FromStr;

use modelcut_audit::Target;

#[derive(Clone, PartialEq, Eq)]
pub enum On {
    /// The runtime that the bundle was released on.
    Sdk,
    Package(Target),
}

impl FromStr for On {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("sdk") { Ok(Self::Sdk) } else { text.parse().map(Self::Package) }
    }
}
