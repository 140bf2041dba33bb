//! The machine's part in a build: CMake, the compilers, the toolchain file and the environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::ledger::wildcard_matches;
use modelcut_manifests::receipt::{NamedFile, Toolchain};
use modelcut_manifests::recipe::{BuildTarget, Recipe, Settings};
use serde::{Deserialize, Serialize};

use super::log;

/// Variables that say where tools are or how fast they run. A build gets them, and its outputs do not depend on them.
const INCIDENTAL: [&str; 12] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "XDG_CACHE_HOME",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "CMAKE_*_COMPILER_LAUNCHER",
    "*CCACHE_*",
    "*_PROXY",
    "*_proxy",
    "SSL_CERT_*",
    "PYENV_*",
];

/// Variables that choose a compiler. Like the recipe's own, they are part of the cache's key.
const DECISIVE: [&str; 4] = ["CC", "CXX", "SDKROOT", "DEVELOPER_DIR"];

/// No clock, locale or time zone reaches an output. The date is the first that a zip can hold.
const FIXED: [(&str, &str); 4] =
    [("SOURCE_DATE_EPOCH", "315532800"), ("ZERO_AR_DATE", "1"), ("LC_ALL", "C"), ("TZ", "UTC")];

/// All that is known of them before CMake has run.
#[derive(Debug)]
pub struct Tools {
    cmake: String,
    /// The versions of the compilers that CMake takes if it is told of none. They only key the cache.
    _usual_compilers: [Option<String>; 2],
    _machine: [&'static str; 2],
    pub toolchain: Option<(PathBuf, Digest)>,
    variables: BTreeMap<String, OsString>,
}

/// What CMake turned out to use. A cached build stands while all of it is unchanged.
#[derive(Serialize, Deserialize)]
pub struct Used {
    /// By language, each with its version.
    pub compilers: BTreeMap<String, (PathBuf, String)>,
    /// CMake files and compiled files from outside the source, such as those that a toolchain file includes.
    pub files: BTreeMap<PathBuf, Digest>,
}

impl Tools {
    pub fn find(recipe: &Recipe, target: &BuildTarget) -> Result<Self, Error> {
        let names = DECISIVE.into_iter().chain(recipe.environment.iter().map(String::as_str));
        let mut tools = Self {
            cmake: String::new(),
            _usual_compilers: [None, None],
            _machine: [env::consts::OS, env::consts::ARCH],
            toolchain: target.toolchain.as_deref().map(toolchain).transpose()?,
            variables: names.filter_map(|name| Some((name.to_owned(), env::var_os(name)?))).collect(),
        };
        let install = "install CMake 3.22 or later (Debian: apt install cmake; macOS: brew install cmake)";
        tools.cmake = tools.version("cmake").ok_or_else(|| Error::new("cmake", "cannot run it", install))?;
        tools._usual_compilers = [("CC", "cc"), ("CXX", "c++")].map(|(variable, usual)| {
            tools.version(env::var(variable).unwrap_or_default().split_whitespace().last().unwrap_or(usual))
        });
        Ok(tools)
    }

    /// A command that sees none of the user's environment but the variables above: `CFLAGS` belong in the recipe.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let is_incidental = |name: &OsStr| INCIDENTAL.iter().any(|it| wildcard_matches(it, &name.to_string_lossy()));
        let mut command = Command::new(program);
        command.env_clear().envs(env::vars_os().filter(|(name, _)| is_incidental(name)));
        command.envs(FIXED).envs(&self.variables);
        command
    }

    /// The first line of `--version`, or `None` if there is no such program.
    pub fn version(&self, program: impl AsRef<OsStr>) -> Option<String> {
        let output = self.command(program).arg("--version").stdin(Stdio::null()).output().ok()?;
        Some(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().to_owned())
    }

    pub fn record(&self, used: &Used) -> Toolchain {
        let file = |(path, sha256): &(PathBuf, Digest)| NamedFile { name: file_name(path), sha256: *sha256 };
        Toolchain {
            cmake: self.cmake.clone(),
            compilers: used
                .compilers
                .iter()
                .map(|(language, (_, version))| (language.clone(), version.clone()))
                .collect(),
            file: self.toolchain.as_ref().map(file),
        }
    }
}

impl Used {
    pub fn is_current(&self, tools: &Tools) -> bool {
        self.compilers.values().all(|(path, version)| tools.version(path).as_ref() == Some(version))
            && self.files.iter().all(|(path, sha256)| disk::sha256(path, &Silent).is_ok_and(|now| now == *sha256))
    }
}

/// A path that begins with `$NAME` begins where that variable says, as an NDK is somewhere else on each machine.
fn toolchain(written: &Path) -> Result<(PathBuf, Digest), Error> {
    let path = match written.to_string_lossy().strip_prefix('$') {
        Some(text) => {
            let (name, rest) = text.split_once('/').unwrap_or((text, ""));
            let name = name.trim_matches(['{', '}']);
            let unset = || Error::new(written.display(), format!("{name} is not set"), "set it, or skip this target");
            let start = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty()).ok_or_else(unset)?);
            if rest.is_empty() { start } else { start.join(rest) }
        }
        None => written.to_owned(),
    };
    Ok((path::absolute(&path).at(&path)?, disk::sha256(&path, &Silent)?))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `None` if it is the root, where every path would begin.
pub fn home() -> Option<PathBuf> {
    env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute() && home.parent().is_some())
}

/// As a receipt records them: without the user's home, or a URL's credentials.
pub fn for_publication(settings: &Settings) -> Settings {
    let (mut settings, home) = (settings.clone(), home().map(|home| home.join("").display().to_string()));
    for value in settings.options.values_mut() {
        *value = log::redacted(&home.as_ref().map_or_else(|| value.clone(), |home| value.replace(home, "~/")));
    }
    settings
}
