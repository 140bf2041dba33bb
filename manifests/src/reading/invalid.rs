//! Why a value is refused, before it is known where the value was written.

use std::fmt::{self, Display};

use modelcut_io::Error;

/// A cause and its hint.
pub type Advice = (&'static str, &'static str);

/// It reads as one line, for an argument. A document puts the line at fault between its two parts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Invalid {
    pub cause: String,
    pub hint: Option<String>,
}

impl Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl<C: Display, H: Display> From<(C, H)> for Invalid {
    fn from((cause, hint): (C, H)) -> Self {
        Self { cause: cause.to_string(), hint: Some(hint.to_string()) }
    }
}

impl From<String> for Invalid {
    fn from(cause: String) -> Self {
        Self { cause, hint: None }
    }
}

impl From<Error> for Invalid {
    fn from(error: Error) -> Self {
        (error.cause, error.hint).into()
    }
}
