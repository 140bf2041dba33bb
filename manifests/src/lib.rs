//! Every file that people write or read as data, and the words that those files share.

// What people write.
pub mod fleet;
pub mod ledger;
pub mod manifest;

// What modelcut writes, and what both have in common. These folders are no part of a public path.
mod native;
mod reading;
mod records;
pub mod smoke;
mod terms;

pub use modelcut_io::{Digest, Hasher};

pub use self::native::{receipt, recipe, runtime};
pub use self::reading::invalid::{Advice, Invalid};
pub use self::reading::{document, schema};
pub use self::records::{audit, lock, release, share};
pub use self::terms::location::{Location, redact};
pub use self::terms::target::{Accelerator, Format, RuntimeKind, Target};
pub use self::terms::variant::{Calibration, Precision};
pub use self::terms::{check, export, gpu, tuning};
