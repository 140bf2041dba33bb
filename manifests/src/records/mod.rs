//! What modelcut writes down about an audit or a release.

pub mod audit;
pub mod lock;
pub mod release;
pub mod share;
