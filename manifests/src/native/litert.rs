//! The pin of LiteRT-LM's library, which comes in its makers' wheel.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wheels::{Platform, Stock, Wheels, WrittenWheel, without_sources};
use crate::RuntimeKind;

const STOCK: Stock = Stock {
    runtime: RuntimeKind::LitertLm,
    version: "0.20.1",
    digests: [
        (Platform::LinuxX64, "223592766f7ad3495bcdafa3a02fe339b0af6541d2d1bf9ff22dbded63eeea60"),
        (Platform::LinuxArm64, "2317eec0e06b8520e4d17310a109c405cf34ebf3af42ff4d46eb3b76c99b95e1"),
        (Platform::MacosArm64, "96ed0e54b12fdde888aad2fa4894fcf7a6de292d09f796d84ace025ab7f6876e"),
    ],
};

/// The manifest's `[litert_lm]` table, with whatever it leaves out taken from the stock library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenLitertPin")]
pub struct LitertPin {
    pub version: String,
    pub sdk: Wheels,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenLitertPin {
    version: Option<String>,
    #[serde(default)]
    sdk: BTreeMap<Platform, WrittenWheel>,
}

impl LitertPin {
    /// The name that pip knows it by.
    pub const DISTRIBUTION: &str = "litert-lm-api";

    pub fn without_sources(&self) -> Self {
        Self { sdk: without_sources(&self.sdk), ..self.clone() }
    }
}

impl fmt::Display for LitertPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", STOCK.runtime.title(), self.version)
    }
}

impl Default for LitertPin {
    fn default() -> Self {
        Self { version: STOCK.version.to_owned(), sdk: STOCK.wheels() }
    }
}

impl TryFrom<WrittenLitertPin> for LitertPin {
    type Error = String;

    fn try_from(written: WrittenLitertPin) -> Result<Self, String> {
        let version = STOCK.version(written.version.as_deref())?;
        Ok(Self { sdk: STOCK.overridden(&version, written.sdk)?, version })
    }
}
