//! A value on each side of a comparison.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Change<T> {
    pub old: T,
    pub new: T,
}

impl<T> Change<T> {
    pub fn map<'a, U>(&'a self, change: impl Fn(&'a T) -> U) -> Change<U> {
        Change { old: change(&self.old), new: change(&self.new) }
    }

    pub fn try_map<'a, U, E>(&'a self, change: impl Fn(&'a T) -> Result<U, E>) -> Result<Change<U>, E> {
        Ok(Change { old: change(&self.old)?, new: change(&self.new)? })
    }

    pub fn is_same(&self) -> bool
    where
        T: PartialEq,
    {
        self.old == self.new
    }
}
