//! The release manifest: which models to cut, in which variants, and the gates that they must pass.
//!
//! `document` reads one. Each larger table has a file that checks it, and `checker` gathers their complaints.

mod builds;
mod calibration;
mod cases;
mod checker;
mod complaints;
mod defaults;
mod document;
mod hub_model;
mod libraries;
mod model;
mod models;
mod onnx;
mod policy;
mod prebuilt;
mod source;
mod starter;
mod tag;
mod written;

pub use self::calibration::{is_calibrated, list_calibration_media, read_calibration_text};
pub use self::complaints::Complaints;
pub use self::defaults::Defaults;
pub use self::document::{FILE_NAME, Manifest, schema};
pub use self::hub_model::{HubModel, is_commit, is_hub_id};
pub use self::libraries::LibraryPin;
pub use self::model::{Model, Prebuilt, PrebuiltFile, SmokeCase, Source, Variant};
pub use self::onnx::settings_of_arguments;
pub use self::policy::{AuditPolicy, PlannedFile, Ship};
pub use self::source::ModelSource;
pub use self::starter::{StarterShip, starter};
pub use self::tag::Tag;
