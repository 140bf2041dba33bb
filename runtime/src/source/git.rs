//! Runs git, with the user's settings or without them.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use modelcut_io::{Error, one_line};

use super::log::redacted;

/// What a hook sets, to point git at the repository that the hook belongs to.
const REDIRECTIONS: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

const INSTALL: &str = "install git (Debian: apt install git; macOS: xcode-select --install)";

#[derive(Clone)]
pub struct Git {
    pub folder: PathBuf,
    is_isolated: bool,
}

/// What git said when it failed, with no credentials in it.
pub struct GitError(String);

impl Git {
    /// With the user's settings, and so with their credentials and mirrors.
    pub fn as_user(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), is_isolated: false }
    }

    /// With no settings, so that no filter, hook or line-ending rule of this machine changes a file.
    pub fn isolated(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), is_isolated: true }
    }

    pub fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = Command::new("git");
        command.current_dir(&self.folder).stdin(Stdio::null());
        for name in REDIRECTIONS {
            command.env_remove(name);
        }
        if self.is_isolated {
            command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
            command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1"), ("GIT_LITERAL_PATHSPECS", "1")]);
        }
        // A prompt would hang behind a progress bar.
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("LC_ALL", "C")]).args(arguments);
        command
    }

    /// What it prints, without the last line's end.
    pub fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String, GitError> {
        output(&mut self.command(arguments))
    }

    pub fn has_commit(&self, commit: &str) -> bool {
        // A partial clone would go to the network for it.
        let kind = output(self.command(["cat-file", "-t", commit]).env("GIT_NO_LAZY_FETCH", "1"));
        kind.is_ok_and(|kind| kind == "commit")
    }
}

pub fn output(command: &mut Command) -> Result<String, GitError> {
    let output = command.output().map_err(|error| GitError(format!("cannot run git ({error}); {INSTALL}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    let lines = log.lines().filter(|line| !line.trim().is_empty()).take(8).map(|line| one_line(&redacted(line)));
    Err(GitError(Vec::from_iter(lines).join("\n  ")))
}

impl GitError {
    pub fn explain(self, subject: impl std::fmt::Display, cause: &str, hint: &str) -> Error {
        Error::new(subject, format!("{cause}\n  {}", self.0).trim_end(), hint)
    }
}
