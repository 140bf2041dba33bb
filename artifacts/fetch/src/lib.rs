//! Gets files from URLs, package registries and the Hugging Face Hub.
//!
//! Only a digest or a commit lets the cache answer in place of the source: a name can come to mean other bytes.

mod adapter;
mod cache;
mod checkpoint;
mod download;
mod fetcher;
mod graphs;
pub mod http;
mod hub;
mod license;
mod maven;
mod origin;
mod prune;
mod registry;
mod seal;
mod source_package;
mod tarballs;
mod web;
pub mod xet;

pub use self::cache::{Bucket, Cache};
pub use self::checkpoint::Checkpoint;
pub use self::fetcher::{Fetched, Fetcher};
pub use self::http::redact;
pub use self::hub::{Freshness, Hub, HubClient, RemoteFile, RemoteFiles};
pub use self::prune::{Retention, Stored};
pub use self::registry::WheelTarget;
pub use self::seal::is_intact;
pub use self::tarballs::Tarballs;
pub use self::web::WebFolder;
