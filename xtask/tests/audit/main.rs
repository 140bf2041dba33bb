//! `verify`, `inspect` and `diff`, as a person or a CI job runs them.

mod circles;
#[path = "../binaries/fixtures/mod.rs"]
mod fixtures;
mod gguf;
mod incidents;
mod inspect;
mod layout;
mod projects;
mod reports;
#[path = "../support/mod.rs"]
mod support;
mod verify;

use std::path::Path;
use std::process::Command;

const MODELCUT: &str = env!("CARGO_BIN_EXE_modelcut");
const RNE: &str = "npm:react-native-executorch@0.9.2";

/// Runs the words of `line` in `folder`, expecting that exit status. Returns stdout or, for status 2, stderr.
fn modelcut(folder: impl AsRef<Path>, line: &str, status: i32) -> String {
    expect(Command::new(MODELCUT).args(line.split(' ')).current_dir(folder), status)
}

fn expect(command: &mut Command, status: i32) -> String {
    let output = command.env("MODELCUT_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?} cannot run; is it installed? {error}"));
    let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{stdout}{stderr}");
    if status == 2 { stderr } else { stdout }
}

fn json(folder: impl AsRef<Path>, line: &str, status: i32) -> serde_json::Value {
    serde_json::from_str(&modelcut(folder, &format!("{line} --format json"), status)).unwrap()
}

/// Exports a small embedder to `PRECISION.pte` in `folder`.
fn export(folder: &Path, precision: &str) {
    let checkpoint = tempfile::TempDir::new().unwrap();
    support::Tiny::new("bert").write(checkpoint.path());
    let options = format!("--backend xnnpack --precision {precision} --calibration none -o {precision}.pte");
    expect(Command::new(MODELCUT).arg("export").arg(checkpoint.path()).args(options.split(' ')).current_dir(folder), 0);
}
