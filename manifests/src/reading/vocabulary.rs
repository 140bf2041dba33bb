//! Words that people choose from, such as backends and precisions.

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

            /// By its name or a nickname, for words that other tools wrote.
            pub fn meant_by(word: &str) -> Option<Self> {
                match word.trim().to_lowercase().as_str() {
                    $($word $(| $nickname)* => Some(Self::$case),)+
                    _ => None,
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": [$($word),+] })
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::Invalid;

            fn from_str(word: &str) -> Result<Self, crate::Invalid> {
                let found = Self::ALL.iter().find(|case| case.name().eq_ignore_ascii_case(word.trim()));
                found.copied().ok_or_else(|| {
                    let meant = Self::meant_by(word).map_or(word, |case| case.name());
                    let advice = crate::document::suggest(meant, [$($word),+]);
                    (format!("unknown {} `{word}`", $noun), advice).into()
                })
            }
        }

        impl TryFrom<String> for $name {
            type Error = crate::Invalid;

            fn try_from(word: String) -> Result<Self, crate::Invalid> {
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

pub(crate) use vocabulary;
