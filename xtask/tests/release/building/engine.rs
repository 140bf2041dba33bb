//! A library with a fault, its repository, and a user's folder that builds it.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use serde_json::Value;

use crate::project::{Project, Ran, run};

pub const FIX: &str = "engine-1";
pub const LIBRARY: &str = "dist/runtime/engine/host/lib/libengine.so";
pub const RECEIPT: &str = "dist/runtime/engine/host/receipt.json";

pub const CMAKE: &str = "cmake_minimum_required(VERSION 3.20)
project(engine C)
add_library(engine SHARED engine.c)
set_target_properties(engine PROPERTIES SUFFIX .so)
";

pub const FAULTY: &str = "const char* engine_file(void) { return __FILE__; }

int engine_tile(int subgroup) {
  int rows = 32;
  int width = 32;
  return rows * width;
}

int engine_first(void) { return 1; }
int engine_second(void) { return 2; }
int engine_last(void) { return 3; }
";

pub fn fixed() -> String {
    FAULTY.replace("int width = 32;", "int width = subgroup < 32 ? subgroup : 32;")
}

pub const HOST: &str = r#"
[builds.targets.host]
options = { CMAKE_BUILD_TYPE = "Debug" }
outputs = { "lib/" = "build/*.so" }
"#;

/// The repository `engine` is at its faulty commit, and has the fix on the branch `upstream`.
pub struct Engine {
    project: Project,
    pub faulty: String,
    pub fix: String,
}

impl Deref for Engine {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Engine {
    pub fn new() -> Self {
        let mut engine = Self { project: Project::empty(), faulty: String::new(), fix: String::new() };
        engine.write("engine/CMakeLists.txt", CMAKE).write("engine/engine.c", FAULTY);
        engine.git("init -q -b main");
        engine.faulty = engine.commit("Begin");
        engine.git("checkout -q -b upstream");
        engine.fix = engine.edit(&fixed(), "Size the tile for narrow subgroups");
        engine.git("checkout -q main");
        engine.ledger(&format!("commit = \"{}\"", engine.fix));
        engine
    }

    /// Writes the ledger's entry for the fix, with this evidence.
    pub fn ledger(&self, evidence: &str) {
        let head = "version = 1\nid = \"engine-1\"\ntitle = \"Size the tile\"\nsymptom = \"Wrong sums.\"\n\
                    upstream = \"https://github.com/example/engine/pull/1\"\ndevices = []\nreviewed = 2026-01-01";
        self.write("ledger/engine-1.toml", format!("{head}\n{evidence}\n"));
    }

    pub fn git(&self, arguments: &str) -> String {
        self.git_in("engine", &Vec::from_iter(arguments.split(' ')))
    }

    #[track_caller]
    pub fn git_in(&self, folder: &str, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path(folder)).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        for setting in ["user.name=test", "user.email=test@example.com", "protocol.file.allow=always"] {
            git.args(["-c", setting]);
        }
        run(git.args(arguments), 0).stdout.trim_end().to_owned()
    }

    pub fn head(&self) -> String {
        self.git("rev-parse HEAD")
    }

    pub fn commit(&self, message: &str) -> String {
        self.git("add -A");
        self.git_in("engine", &["commit", "-q", "-m", message]);
        self.head()
    }

    pub fn edit(&self, code: &str, message: &str) -> String {
        self.write("engine/engine.c", code);
        self.commit(message)
    }

    /// Changes the lines around the fault, so that neither the fix nor its revert would apply any more.
    pub fn drift(&self) {
        let code = fs::read_to_string(self.path("engine/engine.c")).unwrap();
        self.edit(&code.replace("rows", "height"), "Rename");
    }

    /// Saves the difference between two commits, and returns the key that applies it.
    pub fn patch(&self, from: &str, to: &str) -> &'static str {
        self.git(&format!("diff --output=../change.patch {from} {to}"));
        "patches = [\"change.patch\"]\n"
    }

    /// Writes a manifest that requires the fix of `source`. `rest` follows the build's first keys.
    pub fn manifest(&self, source: &str, rest: &str) -> &Self {
        let head = "version = 1\ntag = \"v1\"\naudit = { ledgers = [\"ledger\"], require = [] }";
        let build = format!("[[builds]]\nname = \"engine\"\nrequire = [\"{FIX}\"]\nsource = {{ {source} }}");
        self.write("modelcut.toml", format!("{head}\n{build}\n{rest}"));
        self
    }

    /// As [`Self::manifest`], at the repository's head.
    pub fn pin(&self, rest: &str) -> &Self {
        self.manifest(&format!("git = \"engine\", commit = \"{}\"", self.head()), rest)
    }

    /// One with the fix in its history, and a manifest for this machine.
    pub fn fixed() -> Self {
        let engine = Self::new();
        engine.git("merge -q upstream");
        engine.pin(HOST);
        engine
    }

    /// With a cache and a home of its own.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.project.command(arguments);
        command.env("MODELCUT_CACHE", self.path("home/cache")).env("HOME", self.path("home"));
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Ran {
        run(&mut self.command(arguments), status)
    }

    #[track_caller]
    pub fn build(&self, status: i32) -> Ran {
        self.run("runtime build", status)
    }

    /// What the receipt of a build that passes says of the fix.
    #[track_caller]
    pub fn proof(&self) -> Value {
        self.build(0);
        self.json(RECEIPT)["fixes"][FIX].clone()
    }

    /// The report of a build that is refused before CMake runs.
    #[track_caller]
    pub fn refusal(&self, status: i32) -> String {
        let Ran { stdout, stderr } = self.build(status);
        assert!(!stderr.contains("Configuring") && !self.path("dist").exists(), "{stderr}");
        stdout + &stderr
    }
}
