//! Everything that is wrong with a manifest, told at once.

use std::fmt::Display;

use super::Span;
use crate::document::{CORRECT_IT, Document, Problem};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.join("\n\nerror: "))]
pub struct Complaints(Vec<String>);

impl Complaints {
    pub(super) fn of(error: impl Display) -> Self {
        Self(vec![error.to_string()])
    }

    /// Puts the line between an error's cause and its advice, which follows as a hint or after a semicolon.
    pub(super) fn at(document: &Document, span: Span, error: impl Display) -> Self {
        let error = error.to_string();
        let split = error.split_once("\nhint: ").or_else(|| error.rsplit_once("; "));
        let (cause, hint) = split.unwrap_or((&error, CORRECT_IT));
        document.problem(span, cause, hint).into()
    }

    /// All the values, or else all the complaints.
    pub fn gather<T>(results: impl IntoIterator<Item = Result<T, Self>>) -> Result<Vec<T>, Self> {
        let (mut values, mut complaints) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(Self(more)) => complaints.extend(more),
            }
        }
        if complaints.is_empty() { Ok(values) } else { Err(Self(complaints)) }
    }
}

impl From<Problem> for Complaints {
    fn from(problem: Problem) -> Self {
        Self::of(problem)
    }
}
