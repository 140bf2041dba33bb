//! Compiles the runner against a build of llama.cpp, once for each build, compiler and version of its source.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_io::progress::{Silent, Unit};
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::Digest;

use super::Llama;
use crate::compiler::Compiler;

const RUNNERS: Bucket = Bucket::new("llama-runners", 1);
const SOURCE: &str = include_str!("../../runner/llama.cpp");
const PROJECTOR_SOURCE: &str = include_str!("../../runner/projector.h");

/// Those that the runner calls. They bring in the backends.
const LIBRARIES: [&str; 3] = ["llama", "ggml", "ggml-base"];
const SEARCH_PATH: &str =
    if cfg!(target_os = "macos") { "-Wl,-rpath,@loader_path/lib" } else { "-Wl,-rpath,$ORIGIN/lib" };

const HINT: &str =
    "build llama.cpp with BUILD_SHARED_LIBS=ON, and list its libraries and its headers among the outputs";

impl Llama {
    /// `build` is a folder with llama.cpp's shared libraries in `lib` and its headers in `include`.
    pub fn build(build: &Path, fetcher: &Fetcher) -> Result<Self, Error> {
        let build = build.canonicalize().at(build)?;
        let (lib, compiler) = (build.join("lib"), Compiler::find()?);
        let files = libraries(&lib)?;
        let linked = LIBRARIES.iter().map(|name| {
            let found = files.iter().find(|file| is_shared_library(file, name));
            found.ok_or_else(|| Error::new(lib.display(), format!("there is no lib{name}{DLL_SUFFIX}"), HINT))
        });
        let linked = linked.collect::<Result<Vec<_>, _>>()?;
        let digests = files.iter().map(|file| disk::sha256(file, &Silent)).collect::<Result<Vec<_>, _>>()?;

        let key =
            Digest::of(format!("{:?}", (&files, digests, compiler.identity(), SEARCH_PATH, SOURCE, PROJECTOR_SOURCE)));
        let folder = fetcher.cache.entry(RUNNERS, key, fetcher.progress, |folder| {
            let _task = fetcher.progress.start("Compiling the llama.cpp runner", None, Unit::Steps);
            symlink(&lib, folder.join("lib")).at(folder)?;
            fs::write(folder.join("projector.h"), PROJECTOR_SOURCE).at(folder)?;
            let compile = |images: Option<&PathBuf>| {
                compiler.build_runner(SOURCE, folder, HINT, |command| {
                    command.arg("-isystem").arg(build.join("include")).args(&linked).arg(SEARCH_PATH);
                    command.args(images).args(images.map(|_| "-DWITH_MTMD"));
                })
            };
            // The library for images is optional, and changes its interface often. Text must not depend on it.
            let images = files.iter().find(|file| is_shared_library(file, "mtmd"));
            if images.is_some() && compile(images).is_ok() { Ok(()) } else { compile(None) }
        })?;
        Ok(Self { runner: folder.join("runner") })
    }
}

/// llama.cpp's and ggml's files in a folder, in order.
fn libraries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files: Vec<PathBuf> = fs::read_dir(folder).at(folder)?.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| ["libggml", "libllama.", "libmtmd."].iter().any(|name| file_name(file).starts_with(name)));
    files.sort();
    Ok(files)
}

/// As in `libllama.so`, `libllama.so.0` and `libllama.0.dylib`.
fn is_shared_library(file: &Path, name: &str) -> bool {
    file_name(file).starts_with(&format!("lib{name}.")) && file_name(file).contains(DLL_SUFFIX)
}

fn file_name(file: &Path) -> &str {
    file.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
