//! The choices that tell one variant of a model from another.

/// Declares a closed set of words that parse in any letter case and suggest a near miss.
/// A nickname after `|` is not accepted, but leads to the right suggestion.
macro_rules! vocabulary {
    ($(#[$doc:meta])* $name:ident, $noun:literal { $($(#[$case_doc:meta])* $case:ident = $word:literal $(| $nickname:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String", into = "&str")]
        pub enum $name {
            $($(#[$case_doc])* $case,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$case),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$case => $word,)+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|case| case.name().eq_ignore_ascii_case(word.trim()));
                found.copied().ok_or_else(|| {
                    let meant = match word.to_lowercase().as_str() {
                        $($($nickname => $word,)*)+
                        _ => word,
                    };
                    let advice = crate::document::suggest(meant, [$($word),+]);
                    format!("unknown {} `{word}`; {advice}", $noun)
                })
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(word: String) -> Result<Self, String> {
                word.parse()
            }
        }

        impl From<$name> for &str {
            fn from(case: $name) -> Self {
                case.name()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

vocabulary! {
    /// What executes the model on the device.
    Backend, "backend" {
        /// The CPU.
        Xnnpack = "xnnpack",
        /// The GPU of an Android phone.
        Vulkan = "vulkan",
    }
}

vocabulary! {
    /// How weights are stored, from the widest to the narrowest.
    Precision, "precision" {
        Fp32 = "fp32",
        /// Half-precision weights; the arithmetic stays in fp32, so nothing overflows.
        Fp16 = "fp16",
        /// 8-bit weights with a scale a row. XNNPACK also quantizes the activations, at run time.
        Int8 = "int8",
        /// 4-bit weights with a scale for each 32 columns, and 8-bit activations.
        Int4 = "8da4w" | "int4" | "q4" | "4bit",
    }
}

vocabulary! {
    /// How 4-bit weights are rounded.
    Calibration, "calibration" {
        /// Compensate rounding errors, guided by text that is run through the model.
        Auto = "auto",
        /// Round each weight by itself: quick, and the memory does not grow with the model.
        None = "none",
    }
}
