//! A release's files, as a folder or as a zip of the same tree, with `release.json` listing all the others.

mod app_configs;
pub mod attest;
mod bundle;
mod checks;
pub mod checksum;
mod companions;
mod derived;
mod draft;
mod edition;
mod error;
mod files;
mod index;
pub mod publish;
mod published;
mod redaction;
mod s3;
pub mod sign;
mod verification;
mod zipped;

pub use self::bundle::Bundle;
pub use self::checks::{Check, Trust};
pub use self::draft::{Draft, Sealed};
pub use self::edition::Edition;
pub use self::error::{OpenError, listed};
pub use self::published::Published;
pub use self::redaction::{Private, Redaction, withhold_notes};
pub use self::verification::{Verification, Waived};
