//! The app's own code, from npm, with node in place of a phone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use flate2::read::GzDecoder;
use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_runtime::App;
use serde_json::Value;

use crate::project::{CACHE, Project, run};

/// Each version's pin of `@huggingface/jinja` admits all from its oldest on.
pub const ENGINES: [(App, &str); 4] =
    [(App::V0_9, "0.5.0"), (App::V0_9, "0.5.13"), (App::V0_10, "0.5.9"), (App::V0_10, "0.5.13")];

/// Holds TypeScript and those engines in `node_modules`, and each version of the app under its number.
pub static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).join("app");
    let engines = ENGINES.map(|(_, version)| format!("jinja-{version}@npm:@huggingface/jinja@{version}"));
    let install = ["install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--prefix"];
    run(Command::new("npm").args(install).arg(&tools).arg("typescript@5.9.3").args(engines), 0);
    let packages = [
        ("0.9", "0.9.2", "1cf65d00bbfc825fb8f31723f98afd3bb9b3f58f8c9f24b5fe77031dcc0ac08c"),
        ("0.10", "0.10.2", "2d30ddfd7c04b6216e16935833134c333388bfc7eca166b6166521a9187d1ae0"),
    ];
    for (app, version, sha256) in packages {
        let cache = Cache::at(CACHE);
        let package = Fetcher::new(&cache, &Silent).npm("react-native-executorch", version, sha256.parse().ok());
        for (path, bytes) in
            unpack(&package.unwrap().path, &["package/src/", "package/lib/typescript/", "package/package.json"])
        {
            let path = tools.join(app).join(path.strip_prefix("package").unwrap());
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
    }
    tools
});

/// The files of a `.tar.gz` whose paths hold one of `parts`.
pub fn unpack(archive: &Path, parts: &[&str]) -> Vec<(PathBuf, Vec<u8>)> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive).unwrap()));
    let read = |mut entry: tar::Entry<_>| {
        let (path, mut bytes) = (entry.path().unwrap().into_owned(), Vec::new());
        let is_wanted = parts.iter().any(|part| path.to_string_lossy().contains(part));
        (is_wanted && std::io::copy(&mut entry, &mut bytes).unwrap() > 0).then_some((path, bytes))
    };
    archive.entries().unwrap().map(Result::unwrap).filter_map(read).collect()
}

/// Has `phone.js` do each of `jobs`, and returns their results.
pub fn on_a_phone(jobs: &[Value]) -> Vec<Value> {
    let project = Project::empty();
    project.write("phone.js", include_str!("phone.js")).write("jobs.json", Value::from(jobs).to_string());
    let ran = run(Command::new("node").arg("phone.js").arg(&*TOOLS).current_dir(project.path("")), 0);
    serde_json::from_str(&ran.stdout).unwrap()
}
