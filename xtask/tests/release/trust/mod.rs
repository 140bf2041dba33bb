//! What happens to a bundle after its tests: it is signed, verified and published.

mod fitting_in;
mod local_hub;
mod local_store;
mod newer_hubs;
mod official;
mod privacy;
mod published;
mod records;
mod schemas;
mod slips;
mod to_bucket;
mod to_folder;
mod to_hub;
mod verifying;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use modelcut_bundle::Draft;
use modelcut_io::progress::Silent;
use modelcut_manifests::release::{self, Release};
use p256::pkcs8::{EncodePublicKey, LineEnding};
use serde_json::Value;

use crate::project::Project;

const INT8: &str = "tiny/xnnpack/tiny_xnnpack_int8.pte";
const FP32: &str = "tiny/xnnpack/tiny_xnnpack_fp32.pte";

type Files = BTreeMap<String, Vec<u8>>;

/// A project with two pairs of keys, whose `dist/v1` is signed with `release.key`. It is released once.
static SIGNED: LazyLock<Files> = LazyLock::new(|| {
    let project = Project::embedder();
    for (name, seed) in [("release", 1), ("other", 2)] {
        let key = p256::SecretKey::from_slice(&[seed; 32]).unwrap();
        project.write(&format!("{name}.key"), key.to_sec1_pem(LineEnding::LF).unwrap().as_bytes());
        project.write(&format!("{name}.pub"), key.public_key().to_public_key_pem(LineEnding::LF).unwrap());
    }
    project.write("tiny/README.md", "---\nlicense: apache-2.0\n---\n").run("release --key release.key", 0);
    files_in(&project.path(""))
});

fn signed() -> Project {
    let project = Project::empty();
    project.write_all("", &SIGNED);
    project
}

fn files_in(root: &Path) -> Files {
    let entries = walkdir::WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let name = |path: &Path| path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
    entries.map(|entry| (name(entry.path()), fs::read(entry.path()).unwrap())).collect()
}

impl Project {
    fn write_all(&self, folder: &str, files: &Files) {
        for (name, bytes) in files {
            self.write(&format!("{folder}{name}"), bytes);
        }
    }

    /// Seals the payload and the defaults of `dist/v1` again as `dist/TAG`, unsigned, after `edit` has changed it and its record.
    fn reissue(&self, tag: &str, edit: impl FnOnce(&mut Value, &mut Files)) {
        let (mut record, mut files) = (self.json("dist/v1/release.json"), files_in(&self.path("dist/v1")));
        files.retain(|name, _| release::is_payload(name) || name == "defaults.json");
        record["tag"] = tag.into();
        edit(&mut record, &mut files);
        let mut draft = Draft::within(&self.path("dist")).unwrap();
        for (name, bytes) in &files {
            draft.write(name, bytes).unwrap();
        }
        let record: Release = serde_json::from_value(record).unwrap();
        assert!(draft.seal(&record, None, &Silent).unwrap().place_folder(&self.path("dist").join(tag)).unwrap());
    }

    /// Copies `dist/v1` to `dist/NAME`, with a forged record.
    fn edited(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut record = self.json("dist/v1/release.json");
        edit(&mut record);
        self.write_all(&format!("dist/{name}/"), &files_in(&self.path("dist/v1")));
        self.forge(&format!("dist/{name}"), &record);
    }

    /// Writes `old/`: a bundle of 0.1.0, without its signature.
    fn write_old_bundle(&self) {
        let mut files = files_in(&Project::of_first_version().path("dist/v1"));
        files.remove("model.sig").unwrap();
        self.write_all("old/", &files);
    }
}
