//! Any store that speaks S3. `rusty-s3` signs the requests, and our own client makes them.

mod multipart;
mod settings;
mod store;

pub use self::multipart::Upload;
pub use self::store::Store;
