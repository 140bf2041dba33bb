//! Where in a repository a finding belongs: at the line that pins its package, or else at its file.

use std::path::Path;

use modelcut_audit::{relative, repository};
use modelcut_manifests::audit::Audit;

/// The file and the line of the binary or gap at `path`, or with an empty one of the target as a whole.
pub fn locate(audit: &Audit, path: &str) -> (String, usize) {
    let target = audit.target.name.replace('\\', "/");
    let pins = || audit.target.locks.iter().flat_map(|lock| lock.pins.iter().map(move |pin| (&lock.file, pin)));
    let own_file = path.split('!').next().filter(|file| Path::new(&target).join(file).is_file());
    let pin =
        pins().filter_map(|(file, pin)| Some((pin.depth_of(path)?, file, pin.line))).max_by_key(|(depth, ..)| *depth);
    // A runtime's pin comes first, and answers for what it downloads and for what is not there.
    let (file, line) = match (pin, own_file, pins().next()) {
        (Some((_, file, line)), ..) => (file.as_str(), line),
        (None, Some(file), _) => (file, 1),
        (None, None, Some((file, pin))) => (file.as_str(), pin.line),
        (None, None, None) => (audit.target.locks.first().map_or("", |lock| &lock.file), 1),
    };
    (in_repository(&target, file), line.max(1))
}

/// From the top of the repository, or from the current folder if it is in none.
fn in_repository(target: &str, file: &str) -> String {
    let Ok(whole) = Path::new(target).join(file).components().as_path().canonicalize() else {
        return target.to_owned();
    };
    let top = repository(&whole).map(Path::to_owned);
    match top.or_else(|| Path::new(".").canonicalize().ok()) {
        Some(top) if top != whole => relative(&top, &whole),
        _ => target.to_owned(),
    }
}
