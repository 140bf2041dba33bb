//! Everything that is wrong with a manifest, told at once.

use modelcut_io::Error;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.join("\n\nerror: "))]
pub struct Complaints(Vec<String>);

impl Complaints {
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

impl From<Error> for Complaints {
    fn from(problem: Error) -> Self {
        Self(vec![problem.to_string()])
    }
}
