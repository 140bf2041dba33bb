//! Fetches checkpoints from the Hugging Face Hub into the cache that its own clients use.

mod client;
mod settings;
mod snapshot;
mod store;

pub use self::client::HubClient;
pub use self::settings::Hub;
pub use self::snapshot::Freshness;
pub use self::store::{RemoteFile, RemoteFiles};
