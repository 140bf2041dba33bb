//! Gets packages with npm, pip and cargo, in ways that run none of a package's own code.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};

use super::redact;

/// The machine that a wheel is for, in pip's words.
#[derive(Clone, Copy, Debug)]
pub struct WheelTarget<'a> {
    /// Such as `manylinux_2_28_x86_64`.
    pub platform: &'a str,
    /// Such as `3.11`.
    pub python: &'a str,
}

struct Tool {
    /// The ways to call it, tried in order.
    commands: &'static [&'static [&'static str]],
    /// Whether it runs in the user's folder. npm reads a project's `.npmrc` there; Python would import code from it.
    reads_project: bool,
    /// `None` if it downloads only to its own cache.
    destination_flag: Option<&'static str>,
    install: &'static str,
}

const NPM: Tool = Tool {
    commands: &[&["npm"]],
    reads_project: true,
    destination_flag: Some("--pack-destination"),
    install: "install Node.js, which brings npm (Debian: apt install npm; macOS: brew install node)",
};

const PIP: Tool = Tool {
    commands: &[&["python3", "-m", "pip"], &["pip3"], &["pip"]],
    reads_project: false,
    destination_flag: Some("--dest"),
    install: "install Python 3 with pip (Debian: apt install python3-pip; macOS: brew install python)",
};

const PIP_FOR_SOURCES: Tool = Tool { commands: &[&["python3", "-c", include_str!("sdist.py")]], ..PIP };

const CARGO: Tool = Tool {
    commands: &[&["cargo"]],
    reads_project: false,
    destination_flag: None,
    install: "install Rust, which brings cargo",
};

/// One package, and the call that downloads it.
pub(super) struct Client {
    pub package: String,
    tool: Tool,
    arguments: Vec<String>,
}

impl Client {
    pub fn npm(name: &str, version: &str) -> Result<Self, Error> {
        let package = format!("npm:{name}@{version}");
        let valid_name = match name.strip_prefix('@') {
            Some(scoped) => scoped.split_once('/').is_some_and(|(scope, name)| is_word(scope) && is_word(name)),
            None => is_word(name),
        };
        // npm reads anything else as a folder, an archive or a git address, and runs scripts to pack those.
        let is_archive = [".tgz", ".tar", ".gz"].iter().any(|suffix| version.to_lowercase().ends_with(suffix));
        if !valid_name || !is_word(version) || is_archive {
            return Err(Error::new(package, "not a package's name and version", "write npm:NAME@1.2.3"));
        }
        // A published version never changes, so npm's own cache may answer for it; a tag such as `latest` moves.
        let is_exact = semver::Version::parse(version).is_ok();
        let caching = if is_exact { "--prefer-offline" } else { "--prefer-online" };
        let arguments = ["pack", &format!("{name}@{version}"), "--ignore-scripts", "--loglevel=error", caching];
        Ok(Self { package, tool: NPM, arguments: arguments.map(String::from).into() })
    }

    /// For packages that [`Self::npm`] accepts, each with an exact version.
    pub fn npm_all(packages: &[(&str, &str)]) -> Self {
        let options = ["pack", "--ignore-scripts", "--loglevel=error", "--prefer-offline"].map(String::from);
        let arguments = options.into_iter().chain(packages.iter().map(|(name, version)| format!("{name}@{version}")));
        Self { package: "npm".to_owned(), tool: NPM, arguments: arguments.collect() }
    }

    pub fn pip(name: &str, version: &str, target: Option<WheelTarget>) -> Result<Self, Error> {
        let package = format!("pypi:{name}=={version}");
        if !is_word(name) || !is_word(version) {
            return Err(Error::new(package, "not a package's name and version", "write pypi:NAME==1.2.3"));
        }
        // pip runs a source distribution's build script just to learn its name.
        let arguments = ["download", &format!("{name}=={version}"), "--only-binary=:all:", "--no-deps", "--no-input"];
        let mut arguments = Vec::from(arguments.map(String::from));
        if let Some(WheelTarget { platform, python }) = target {
            arguments.extend([format!("--platform={platform}"), format!("--python-version={python}")]);
        }
        Ok(Self { package, tool: PIP, arguments })
    }

    pub fn sdist(name: &str, version: &str) -> Result<Self, Error> {
        let arguments = vec![name.to_owned(), version.to_owned()];
        Ok(Self { tool: PIP_FOR_SOURCES, arguments, ..Self::pip(name, version, None)? })
    }

    pub fn cargo(name: &str, version: &str) -> Result<Self, Error> {
        let package = format!("crate:{name}@{version}");
        if !is_word(name) || !is_word(version) {
            return Err(Error::new(package, "not a package's name and version", "write crate:NAME@1.2.3"));
        }
        Ok(Self { package, tool: CARGO, arguments: vec!["info".to_owned(), format!("{name}@{version}")] })
    }

    pub fn download(&self, folder: &Path, progress: &dyn Progress) -> Result<(), Error> {
        let _task = progress.start(&format!("Fetching {}", self.package), None, Unit::Steps);
        for (program, prefix) in self.tool.commands.iter().filter_map(|command| command.split_first()) {
            let mut command = Command::new(program);
            command.args(prefix).args(&self.arguments);
            if let Some(flag) = self.tool.destination_flag {
                command.arg(flag).arg(folder);
            }
            if !self.tool.reads_project {
                command.current_dir(folder);
            }
            match command.stdin(Stdio::null()).output() {
                Ok(output) if output.status.success() => return Ok(()),
                Ok(output) if String::from_utf8_lossy(&output.stderr).contains("No module named pip") => {}
                Ok(output) => return Err(self.refusal(&output)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(Error::io(program, error)),
            }
        }
        Err(Error::new(&self.package, "the registry's client is not installed", self.tool.install))
    }

    fn refusal(&self, output: &Output) -> Error {
        let log = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let mut cause = format!("the registry's client failed ({})", output.status);
        for line in lines.iter().skip(lines.len().saturating_sub(8)) {
            cause += &format!("\n  {}", without_secrets(line));
        }
        Error::new(&self.package, cause, "check the name and the version, and that the client reaches its registry")
    }
}

/// A line of a client's log, without the credentials and queries of its URLs.
pub(super) fn without_secrets(line: &str) -> String {
    let words = line.split(' ').map(|word| if word.contains("://") { redact(word) } else { word.to_owned() });
    words.collect::<Vec<_>>().join(" ")
}

/// Whether text can only be read as a name or a version: never as an option, a path or a URL.
pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}
