//! One file for each stage of a release. None knows its place in the order.

pub mod builds;
pub mod defaults;
pub mod export;
pub mod fetch;
pub mod lock;
pub mod native_code;
pub mod prebuilt;
pub mod reports;
pub mod reproduce;
pub mod runtimes;
pub mod shares;
pub mod smoke;
pub mod tag;
pub mod tune;
