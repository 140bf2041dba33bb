//! `modelcut plan`

mod preview;
mod text;

use std::num::NonZeroU16;

use anyhow::Result;
use modelcut_manifests::share::Share;
use serde_json::{Value, json};

pub use self::preview::Preview;
use super::options::ReleaseOptions;
use crate::pipeline::{Options, Plan};
use crate::status::Status;
use crate::terminal::Terminal;

/// GitHub's limit for one matrix.
const MAX_JOBS: u16 = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    release: ReleaseOptions,
    /// Print only the jobs of a GitHub Actions matrix, as one line of JSON
    #[arg(long)]
    matrix: bool,
    /// The most jobs to split the release into [default: one for each variant]
    #[arg(long, value_name = "N", requires = "matrix")]
    shares: Option<NonZeroU16>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let plan = args.release.plan(Options::default(), terminal)?;
    let preview = Preview::of(&plan)?;
    match (args.matrix, preview.objections.is_empty()) {
        (false, _) => terminal.report(args.release.format, &preview, || text::report(&preview))?,
        (true, true) => terminal.print(matrix(&plan, args.shares))?,
        (true, false) => terminal.note(text::refusal(&preview.objections)),
    }
    Ok(if preview.objections.is_empty() { Status::Pass } else { Status::Fail })
}

/// What `strategy.matrix` takes from `fromJSON`. A job's `name` is for its uploaded files, and `variants` for its title.
fn matrix(plan: &Plan, most: Option<NonZeroU16>) -> Value {
    let variants = u16::try_from(plan.manifest.variants().count()).unwrap_or(MAX_JOBS);
    let count = most.map_or(variants, u16::from).min(variants).min(MAX_JOBS);
    let job = |share: Share| {
        let labels = Vec::from_iter(plan.variants(Some(share)).map(|(_, model, variant)| model.label(variant)));
        json!({ "share": share, "name": share.name(), "variants": labels.join(", ") })
    };
    json!({ "include": Vec::from_iter(Share::all(count).map(job)) })
}
