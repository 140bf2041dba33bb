//! Puts a bundle where apps download it: survey, deliver, read back. A site gets the bundle's own tree, so a
//! downloaded copy can be verified like the original.

mod bucket;
mod folder;
mod hub;
mod served;
mod site;
mod tree;

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Digest;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::bucket::Bucket;
pub use self::folder::Folder;
pub use self::hub::{HubOptions, HubRepository};
pub use self::served::Served;
pub use self::site::{Site, Survey};
pub use self::tree::{File, Tree};

/// What publishing came to or, in a dry run, would.
#[derive(Serialize, JsonSchema)]
pub struct Publication {
    pub decision: Decision,
    pub tag: String,
    /// Absent if the bundle was refused before the site was asked.
    pub address: Option<String>,
    pub commit: Option<String>,
    pub files: Vec<PublishedFile>,
    /// The files of an earlier release that leave the repository's branch. Its own tag keeps them.
    pub superseded: Vec<String>,
    /// Each reason for a refusal, or each file that did not read back.
    pub objections: Vec<String>,
    pub warnings: Vec<String>,
}

impl Publication {
    pub fn refused(tag: String, objections: Vec<String>) -> Self {
        let (files, superseded, warnings) = Default::default();
        Self { decision: Decision::Refused, tag, address: None, commit: None, files, superseded, objections, warnings }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Published,
    /// The tag was there already, with these very files.
    Kept,
    /// A dry run found nothing in the way.
    Planned,
    Refused,
    /// The tag is there, and does not serve the bundle's bytes.
    Damaged,
}

#[derive(Serialize, JsonSchema)]
pub struct PublishedFile {
    pub path: String,
    pub address: String,
    pub sha256: Digest,
    pub bytes: u64,
    /// Whether the site had it before this run.
    pub present: bool,
    /// Whether its address was read in this run, and gave these bytes.
    pub read_back: bool,
}

pub fn publish(tree: &Tree, site: &mut dyn Site, dry_run: bool, progress: &dyn Progress) -> Result<Publication, Error> {
    let mut survey = site.survey(tree)?;
    let is_free = !survey.is_tagged && survey.objections.is_empty();
    let delivered = is_free && !dry_run && site.deliver(tree, &mut survey)?;

    let describe = |file: &File| PublishedFile {
        path: file.name.clone(),
        address: site.address(tree, Some(&file.name)),
        sha256: file.sha256,
        bytes: file.bytes,
        present: survey.present.contains(&file.name),
        read_back: false,
    };
    let mut publication = Publication {
        files: tree.files.iter().map(describe).collect(),
        decision: match (survey.objections.is_empty(), dry_run, delivered) {
            (false, ..) => Decision::Refused,
            (true, true, _) => Decision::Planned,
            (true, false, true) => Decision::Published,
            (true, false, false) => Decision::Kept,
        },
        tag: tree.tag.clone(),
        address: Some(site.address(tree, None)),
        commit: survey.commit,
        superseded: survey.superseded,
        objections: survey.objections,
        warnings: survey.warnings,
    };
    if matches!(publication.decision, Decision::Published | Decision::Kept) {
        read_back(tree, site, &mut publication, progress)?;
    }
    Ok(publication)
}

fn read_back(
    tree: &Tree,
    site: &dyn Site,
    publication: &mut Publication,
    progress: &dyn Progress,
) -> Result<(), Error> {
    let task = progress.start("Reading every file back", Some(tree.bytes()), Unit::Bytes);
    for (file, report) in tree.files.iter().zip(&mut publication.files) {
        let fault = match site.read_back(tree, file, task.as_ref())? {
            Some(sha256) if sha256 == file.sha256 => None,
            Some(sha256) => Some(format!("gives the sha256 {sha256} in place of {}", file.sha256)),
            None => Some("is not there, or is not open to apps".to_owned()),
        };
        report.read_back = fault.is_none();
        publication.objections.extend(fault.map(|fault| format!("{} {fault}", report.address)));
    }
    publication.warnings.extend(site.caveat().map(str::to_owned));
    if !publication.objections.is_empty() {
        publication.decision = Decision::Damaged;
    }
    Ok(())
}
