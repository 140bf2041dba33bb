//! From benchmark results and device rules to each device's default variant. It runs nothing and reads no file.
//!
//! [`decide`] sifts the results (`evidence`), ranks the variants within each device (`contest`), and writes the
//! outcome as a table of `choices` and `limits`. [`select`] evaluates that table, as an app does.

mod audited;
mod choices;
mod comparison;
mod contest;
mod device;
mod evidence;
mod general;
mod index;
mod limits;
mod offer;
mod select;
mod spelling;
mod typescript;

use modelcut_manifests::audit::Audit;
use modelcut_manifests::fleet::results::{Results, SetAside};
use modelcut_manifests::fleet::rules::Rules;
use modelcut_manifests::fleet::{Band, Facts, Table, table};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::audited::runtime_facts;
pub use self::comparison::{Comparison, Flip, Side, Winner};
pub use self::contest::milliseconds;
use self::evidence::Evidence;
pub use self::offer::{Model, Traits};
pub use self::select::{Applied, Selection, select};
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

pub fn decide(inputs: Inputs) -> Decision {
    let Inputs { results, rules, band, baseline, models, audits } = inputs;
    // A release knows its models, and sets any other aside.
    let mut doubts = if models.is_some() { Vec::new() } else { spelling::of_models(&results.measurements) };
    doubts.extend(spelling::of_devices(&results.measurements));
    let Evidence { devices, dossiers, set_aside } = Evidence::sift(results, models, rules);
    let model = |dossier: &evidence::Dossier| table::Model {
        name: dossier.model.name.clone(),
        embedding_space: dossier.model.embedding_space.clone(),
        sizes: dossier.model.sizes,
        files: dossier.model.files.clone(),
        variants: dossier.model.offers.iter().map(offer::Offer::variant).collect(),
        choices: choices::of(dossier, &devices, band),
        limits: limits::of(dossier, &devices, rules),
    };
    let table = Table {
        version: table::VERSION,
        band,
        inferences: [device::inferences(&devices, rules), audited::inferences(audits, rules)].concat(),
        models: dossiers.iter().map(model).collect(),
    };

    let judge = comparison::Judge::new(&table, &devices, baseline);
    let (mut comparisons, mut flip_details, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (dossier, rows) in dossiers.iter().zip(&table.models) {
        let found = judge.compare(dossier, rows);
        flip_details.extend(Flip::among(&found));
        comparisons.extend(found);
        failures.extend(dossier.failures.iter().map(|(&(device, offer), error)| Failure {
            model: rows.name.clone(),
            variant: dossier.model.offers[offer].id(),
            device: devices[device].name.clone(),
            error: error.clone(),
        }));
    }
    let flips = flip_details.iter().map(|flip| flip.model.clone()).collect();
    let devices = devices.into_iter().map(|device| device.facts).collect();
    Decision { version: 1, band, flips, flip_details, devices, comparisons, failures, set_aside, doubts, table }
}
