//! A user's folder, and the program run in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use modelcut_bundle::attest;
use modelcut_manifests::Digest;
use modelcut_manifests::release::FileRecord;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Tiny;

/// Shared by all tests, so that the SDK is fetched and the runner compiled once.
pub const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cache");

/// Releases the folder `tiny` as `v1`. Further tables may follow it.
pub const MANIFEST: &str = r#"version = 1
tag = "v1"

[[models]]
path = "tiny"
variants = [
    { backend = "xnnpack", precision = "fp32" },
    { backend = "xnnpack", precision = "int8" },
]

[smoke]
threads = 1
"#;

pub struct Project(TempDir);

impl Project {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn of(model: &Tiny) -> Self {
        let project = Self::empty();
        model.write(project.path("tiny"));
        project.write("modelcut.toml", MANIFEST);
        project
    }

    pub fn embedder() -> Self {
        Self::of(&Tiny::new("bert"))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.read(path)).unwrap()
    }

    /// Gives the bundle in `folder` this record with every checksum put right, as a forger without the key would.
    pub fn forge(&self, folder: &str, record: &Value) -> &Self {
        let mut record = record.clone();
        let sums = attest::sums(&serde_json::from_value(record["files"].clone()).unwrap());
        record["files"]["SHA256SUMS"] = json!(FileRecord::of(&sums));
        record["checksum"] = "0".repeat(64).into();
        record["checksum"] = json!(Digest::of(record.to_string()));
        fs::remove_file(self.path(folder).join("model.sig")).ok();
        self.write(&format!("{folder}/SHA256SUMS"), sums).write(&format!("{folder}/release.json"), record.to_string())
    }

    /// Writes [`MANIFEST`] with `tables` after it.
    pub fn with_tables(&self, tables: &str) -> &Self {
        self.write("modelcut.toml", format!("{MANIFEST}\n{tables}"))
    }

    /// Writes [`MANIFEST`] with `keys` in place of the int8 variant's precision.
    pub fn with_variant(&self, keys: &str) -> &Self {
        self.write("modelcut.toml", MANIFEST.replace(r#"precision = "int8""#, keys))
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelcut"));
        command.args(arguments.split(' ')).current_dir(&self.0).env("MODELCUT_CACHE", CACHE);
        // No test may write to a real Hub. This is no address, and only `LocalHub::admit` puts one in its place.
        if arguments.split(' ').any(|word| word == "publish") {
            command.env("HF_ENDPOINT", "none");
        }
        // Nor may one reach a real store, or take the credentials of whoever runs it.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
            command.env_remove(name);
        }
        command.env("AWS_ENDPOINT_URL", "none");
        command.env("AWS_CONFIG_FILE", self.path("aws/config"));
        command.env("AWS_SHARED_CREDENTIALS_FILE", self.path("aws/credentials"));
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Ran {
        run(&mut self.command(arguments), status)
    }
}

pub struct Ran {
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub fn run(command: &mut Command, status: i32) -> Ran {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(found.code(), Some(status), "{command:?}\n{stderr}\n{stdout}");
    Ran { stdout, stderr }
}

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../manifests/examples").join(name)
}
