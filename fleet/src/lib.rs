//! From benchmark results and device rules to each device's default variant. It runs nothing and reads no file.
//!
//! [`decide`] sifts the results (`evidence`), ranks the variants within each device (`ranking`), and writes the
//! outcome as a table of `choices` and `limits`. [`select`] evaluates that table, as an app does.

mod audits;
mod by_device;
mod choices;
mod comparison;
mod device;
mod evidence;
mod fallback;
mod limits;
mod offer;
mod ranking;
pub mod results;
pub mod rules;
mod runtimes;
mod select;
mod spelling;
mod typescript;

use modelcut_io::Error;
use modelcut_manifests::audit::Audit;
use modelcut_manifests::fleet::{Band, Facts, Table, table};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::audits::{absences, runtime_facts};
pub use self::comparison::{Comparison, Flip, Side, Winner};
use self::evidence::Evidence;
pub use self::offer::{Model, Traits};
pub use self::ranking::milliseconds;
use self::results::{Results, SetAside};
use self::rules::Rules;
pub use self::runtimes::{limit_to_shipped, runtimes_of};
pub use self::select::{Applied, Selection, select};
pub use self::spelling::check_names;
pub use self::typescript::typescript;

pub struct Inputs<'a> {
    pub results: &'a Results,
    pub rules: &'a Rules,
    pub band: Band,
    /// The CPU precision that ratios are taken against, in place of the fastest. It changes no default.
    pub baseline: Option<&'a str>,
    /// What a release offers. Without one, the models are those that the results name.
    pub models: Option<Vec<Model>>,
    /// Of the runtimes that devices will have.
    pub audits: &'a [Audit],
}

#[derive(Serialize, JsonSchema)]
pub struct Decision {
    pub version: u32,
    pub band: Band,
    /// The models that the GPU wins somewhere, and the CPU elsewhere.
    pub flips: Vec<String>,
    pub flip_details: Vec<Flip>,
    /// What is known of each measured device.
    pub devices: Vec<Facts>,
    /// By model, device and length.
    pub comparisons: Vec<Comparison>,
    pub failures: Vec<Failure>,
    pub set_aside: Vec<SetAside>,
    /// Names in the results that look like misspellings of others. Each was taken as it is written.
    pub doubts: Vec<String>,
    pub table: Table,
}

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    pub model: String,
    pub variant: String,
    pub device: String,
    pub error: String,
}

pub fn decide(inputs: Inputs) -> Result<Decision, Error> {
    let Inputs { results, rules, band, baseline, models, audits } = inputs;
    let released = models.iter().flatten().flat_map(|model| model.offers.iter().map(|offer| model.facts(offer)));
    let doubts = check_names(results, rules, &Vec::from_iter(released))?;
    let Evidence { devices, by_model, set_aside } = Evidence::sift(results, models, rules);
    let model = |results: &evidence::ModelResults| table::Model {
        name: results.model.name.clone(),
        embedding_space: results.model.embedding_space.clone(),
        sizes: results.model.sizes,
        files: results.model.files.clone(),
        variants: results.model.offers.iter().map(offer::Offer::variant).collect(),
        choices: choices::of(results, &devices, rules, band),
        limits: limits::of(results, &devices, rules),
    };
    let mut models = Vec::from_iter(by_model.iter().map(model));
    let absent = absences(audits, models.iter().flat_map(runtimes_of));
    models.iter_mut().for_each(|model| limit_to_shipped(model, &absent));
    let inferences = [device::inferences(&devices, rules), audits::inferences(audits, rules, absent)].concat();
    let table = Table { version: table::VERSION, band, inferences, models };

    let comparer = comparison::Comparer::new(&table, &devices, baseline);
    let (mut comparisons, mut flip_details, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (of_model, rows) in by_model.iter().zip(&table.models) {
        let found = comparer.compare(of_model, rows);
        flip_details.extend(Flip::among(&found));
        comparisons.extend(found);
        failures.extend(of_model.failures.iter().map(|(&(device, offer), error)| Failure {
            model: rows.name.clone(),
            variant: of_model.model.offers[offer].id(),
            device: devices[device].name.clone(),
            error: error.clone(),
        }));
    }
    let flips = flip_details.iter().map(|flip| flip.model.clone()).collect();
    let devices = devices.into_iter().map(|device| device.facts).collect();
    Ok(Decision { version: 1, band, flips, flip_details, devices, comparisons, failures, set_aside, doubts, table })
}
