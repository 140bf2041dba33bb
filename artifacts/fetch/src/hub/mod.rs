//! Fetches checkpoints from the Hugging Face Hub into the cache that its own clients use.

mod api;
mod endpoint;
mod lookup;
mod settings;
mod snapshot;
mod store;

pub use self::endpoint::Endpoint;
pub use self::lookup::{RemoteFile, RemoteFiles};
pub use self::settings::Hub;
pub use self::snapshot::Freshness;
