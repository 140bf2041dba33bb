//! Puts a bundle where apps download it: survey, deliver, read back. A site gets the bundle's own tree, so a
//! downloaded copy can be verified like the original.

mod bucket;
mod folder;
mod hub;
mod site;
mod tree;

use modelcut_fetch::WebFolder;
use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Digest;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::bucket::Bucket;
pub use self::folder::Folder;
pub use self::hub::{HubOptions, HubRepository};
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

/// `public` is where apps get the site's files from, if that is another address, such as a CDN's.
pub fn publish(
    tree: &Tree,
    site: &mut dyn Site,
    public: Option<&WebFolder>,
    dry_run: bool,
    progress: &dyn Progress,
) -> Result<Publication, Error> {
    let mut survey = site.survey(tree)?;
    let is_free = !survey.is_tagged && survey.objections.is_empty();
    let delivered = is_free && !dry_run && site.deliver(tree, &mut survey)?;
    let Survey { commit, present, superseded, mut objections, mut warnings, .. } = survey;
    let mut decision = match (objections.is_empty(), dry_run, delivered) {
        (false, ..) => Decision::Refused,
        (true, true, _) => Decision::Planned,
        (true, false, true) => Decision::Published,
        (true, false, false) => Decision::Kept,
    };

    let address = |name: Option<&str>| match public {
        Some(folder) => folder.address(&format!("{}/{}", tree.tag, name.unwrap_or_default())),
        None => site.address(tree, name),
    };
    let describe = |File { name, sha256, bytes, .. }: &File| {
        let (address, present) = (address(Some(name)), present.contains(name));
        PublishedFile { path: name.clone(), address, sha256: *sha256, bytes: *bytes, present, read_back: false }
    };
    let mut files = Vec::from_iter(tree.files.iter().map(describe));
    if matches!(decision, Decision::Published | Decision::Kept) {
        let task = progress.start("Reading every file back", Some(tree.bytes()), Unit::Bytes);
        for (file, report) in tree.files.iter().zip(&mut files) {
            let found = match public {
                Some(folder) => folder.http.hash(&folder.request(&tree.path_of(file)), file.bytes, task.as_ref())?,
                None => site.read_back(tree, file, task.as_ref())?,
            };
            report.read_back = found == Some(file.sha256);
            if !report.read_back {
                let other = found.map(|sha256| format!("gives the sha256 {sha256} in place of {}", file.sha256));
                let fault = other.as_deref().unwrap_or("is not there, or is not open to apps");
                objections.push(format!("{} {fault}", report.address));
                decision = Decision::Damaged;
            }
        }
        warnings.extend(site.caveat().map(str::to_owned));
    }
    let (tag, address) = (tree.tag.clone(), Some(address(None)));
    Ok(Publication { decision, tag, address, commit, files, superseded, objections, warnings })
}
