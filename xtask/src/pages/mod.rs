//! Pages for people: a bundle's report and model card, and the page of `defaults`.

mod audits;
mod card;
mod chart;
mod fleet;
mod gaps;
mod models;
mod render;
mod report;
mod runtimes;
mod tuning;
mod waivers;

pub use self::card::card;
pub use self::fleet::defaults;
pub use self::report::report;
pub use self::tuning::tuning;
