//! Configures and compiles one target, and asks CMake what it used.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::recipe::{BUILD_FOLDER, Settings};
use serde_json::Value;

use super::log::{self, Log};
use super::pattern;
use super::tools::{Tools, Used};

pub const PRELUDE: &str = include_str!("prelude.cmake");

/// Where CMake's file API takes questions and leaves answers.
const API: &str = ".cmake/api/v1";
const QUERIES: [&str; 3] = ["toolchains-v1", "cmakeFiles-v1", "codemodel-v2"];

const BUILD_TYPE: &str = "CMAKE_BUILD_TYPE";

/// Builds `project`, which lies in `work`, into the build folder there.
pub fn run(project: &Path, work: &Path, settings: &Settings, tools: &Tools, log: &mut Log) -> Result<Used, Error> {
    let (build, prelude) = (work.join(BUILD_FOLDER), work.join("prelude.cmake"));
    fs::write(&prelude, PRELUDE).at(&prelude)?;
    for query in QUERIES.map(|name| build.join(API).join("query").join(name)) {
        disk::create_parent(&query)?;
        fs::write(&query, "").at(&query)?;
    }
    let cmake = || {
        let mut command = tools.command("cmake");
        // A project that asks git for its version must not find a repository that the cache happens to lie in.
        command.current_dir(work).env("GIT_CEILING_DIRECTORIES", work);
        command
    };

    let mut configure = cmake();
    // Defaults go through the environment, where a preset or an option overrides them.
    configure.env(BUILD_TYPE, "Release").envs(tools.version("ninja").map(|_| ("CMAKE_GENERATOR", "Ninja")));
    configure.arg("-S").arg(project).arg("-B").arg(&build);
    configure.args(settings.preset.iter().map(|preset| format!("--preset={preset}")));
    configure.arg(define("CMAKE_PROJECT_INCLUDE_BEFORE", &prelude));
    configure.args(tools.toolchain.iter().map(|(path, _)| define("CMAKE_TOOLCHAIN_FILE", path)));
    configure.args(settings.options.iter().map(|(name, value)| format!("-D{name}={value}")));
    log.run("Configuring", None, configure, work)?;

    let mut compile = cmake();
    let build_type = settings.options.get(BUILD_TYPE).map_or("Release", String::as_str);
    compile.arg("--build").arg(&build).args(["--config", build_type]);
    if env::var_os("CMAKE_BUILD_PARALLEL_LEVEL").is_none() {
        compile.arg("--parallel").arg(thread::available_parallelism().map_or(1, usize::from).to_string());
    }
    compile.args(settings.build.iter().flat_map(|goal| ["--target", goal]));
    log.run("Compiling", Some(log::STEPS), compile, work)?;
    used(&build, work, tools)
}

fn define(name: &str, path: &Path) -> OsString {
    OsString::from_iter([format!("-D{name}=").into(), path.as_os_str().to_owned()])
}

/// The libraries and programs of the project's own targets, which lie in `work`.
pub fn artifacts(work: &Path) -> Vec<PathBuf> {
    let build = work.join(BUILD_FOLDER);
    let paths = answer(&build, "target", "artifacts").into_iter();
    paths
        .filter_map(|artifact| Some(build.join(artifact["path"].as_str()?)))
        .filter(|path| path.starts_with(work))
        .collect()
}

/// The items of `list` in each of the file API's replies of that `name`.
fn answer(build: &Path, name: &str, list: &str) -> Vec<Value> {
    let files = pattern::files(&build.join(API), &format!("reply/{name}-*.json"));
    let replies = files.values().filter_map(|path| super::entry::read_json::<Value>(path));
    replies.filter_map(|reply| reply[list].as_array().cloned()).flatten().collect()
}

fn used(build: &Path, work: &Path, tools: &Tools) -> Result<Used, Error> {
    let answer = |name, list| answer(build, name, list);
    let outside =
        |path: &Value| path.as_str().map(PathBuf::from).filter(|path| path.is_absolute() && !path.starts_with(work));
    let compiler = |toolchain: &Value| {
        let path = outside(&toolchain["compiler"]["path"])?;
        let version = tools.version(&path)?;
        Some((toolchain["language"].as_str()?.to_owned(), (path, version)))
    };
    let file = |input: &Value| {
        // CMake's own modules change only with its version.
        let path = outside(&input["path"]).filter(|_| input["isCMake"] != true)?;
        let sha256 = disk::sha256(&path, &Silent).ok()?;
        Some((path, sha256))
    };
    let (toolchains, inputs) = (answer("toolchains", "toolchains"), answer("cmakeFiles", "inputs"));
    if inputs.is_empty() {
        return Err(Error::new("cmake", "did not say which tools it used", "install CMake 3.22 or later"));
    }
    Ok(Used {
        compilers: toolchains.iter().filter_map(compiler).collect(),
        files: inputs.iter().chain(&answer("target", "sources")).filter_map(file).collect(),
    })
}
