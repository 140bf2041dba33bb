//! How long steps say where they are, without knowing who is watching.

/// What a task counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Steps,
}

pub trait Progress: Sync {
    /// Begins a task, which ends when it is dropped. `total` is `None` if it is not known.
    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task>;
}

pub trait Task: Send + Sync {
    fn advance(&self, amount: u64);
}

/// Reports to nobody.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) -> Box<dyn Task> {
        Box::new(Silent)
    }
}

impl Task for Silent {
    fn advance(&self, _: u64) {}
}
