//! Arguments that several commands share.

mod built;
mod bundle;
mod export;
mod library;
mod output;
mod policy;
mod reading;
mod release;
mod source;

pub use self::bundle::{BundleChoice, BundleRuntime};
pub use self::export::{ExportChoice, Request, require_replaceable};
pub use self::output::output_path;
pub use self::policy::PolicyChoice;
pub use self::reading::Reading;
pub use self::release::{BudgetOptions, KeyOption, ManifestChoice, ReleaseOptions};
pub use self::source::SourceChoice;
