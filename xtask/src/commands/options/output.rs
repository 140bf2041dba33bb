//! The paths that commands write to.

use std::path::{self, Path, PathBuf};

use modelcut_bundle::Bundle;
use modelcut_manifests::Location;

/// Parses one. An address would become a folder such as `s3:`, and a write inside a bundle would spoil its tag.
pub fn output_path(text: &str) -> Result<PathBuf, String> {
    if let Location::Url(_) = Location::of_repository(text, Path::new("")) {
        return Err(
            "this is an address; name a path on this machine. `modelcut publish` sends a tag elsewhere".to_owned()
        );
    }
    if text.starts_with("~/") || text == "~" {
        return Err("no shell has expanded this `~`; write $HOME in its place".to_owned());
    }
    let absolute = path::absolute(text).map_err(|error| error.to_string())?;
    let nearest = absolute.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    match nearest.ancestors().find(|folder| folder.is_dir() && Bundle::is_at(folder)) {
        Some(bundle) => Err(format!("this lies inside the bundle {}, and a tag never changes", bundle.display())),
        None => Ok(text.into()),
    }
}
