//! A release retold in the formats that auditors' tools read. Each follows from the release's record alone.

mod bom;
mod license;
mod names;
mod provenance;

pub use self::bom::bill_of_materials;
pub use self::names::{STATEMENT_TYPE, sums};
pub use self::provenance::provenance;
