//! Backend libraries compiled from `stand_in.cpp`, and projects that release a Vulkan variant with them.

use std::collections::BTreeSet;
use std::env::consts::DLL_SUFFIX;
use std::process::Command;
use std::sync::LazyLock;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_formats::pte::read::Summary;
use modelcut_io::progress::Silent;
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::{Platform, RuntimePin};
use modelcut_runtime::Sdk;

use crate::project::{CACHE, MANIFEST, Project, run};
use crate::support::Tiny;

pub static FIXED: LazyLock<Vec<u8>> = LazyLock::new(|| compile(&["-DFIXED"]));
/// Lacks executorch-22147.
pub static UNFIXED: LazyLock<Vec<u8>> = LazyLock::new(|| compile(&[]));

/// Those of our Vulkan files, as a list of C strings.
static OPERATORS: LazyLock<String> = LazyLock::new(|| {
    let mut names = BTreeSet::new();
    for model_type in ["bert", "llama", "idefics3"] {
        let project = Project::of(&Tiny::new(model_type));
        project.run("export ./tiny --backend vulkan --precision fp16 -o tiny.pte", 0);
        let summary = Summary::read(&project.path("tiny.pte")).unwrap();
        names.extend(summary.delegates().flat_map(|delegate| delegate.operators.clone().unwrap().into_keys()));
    }
    names.iter().map(|name| format!("{name:?},")).collect()
});

pub fn compile(flags: &[&str]) -> Vec<u8> {
    let cache = Cache::at(CACHE);
    let sdk = Sdk::fetch(&RuntimePin::default(), Platform::host().unwrap(), &Fetcher::new(&cache, &Silent)).unwrap();
    let project = Project::empty();
    project.write("stand_in.cpp", include_str!("stand_in.cpp"));
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-shared", "-fPIC", "-DC10_USING_CUSTOM_GENERATED_MACROS"]).args(flags);
    compiler.args([format!("-DOPERATORS={}", *OPERATORS), format!("-DSUFFIX={DLL_SUFFIX:?}")]);
    for folder in ["include", "include/executorch/runtime/core/portable_type/c10"] {
        compiler.arg("-isystem").arg(sdk.root.join(folder));
    }
    compiler.args(cfg!(target_os = "macos").then_some("-Wl,-undefined,dynamic_lookup"));
    run(compiler.args(["stand_in.cpp", "-o", "stand_in.so"]).current_dir(project.path("")), 0);
    project.read("stand_in.so")
}

pub fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for (start, _) in bytes.windows(old.len()).enumerate().filter(|(_, window)| *window == old.as_bytes()) {
        changed[start..start + old.len()].copy_from_slice(new.as_bytes());
    }
    assert!(changed != bytes, "there is no {old}");
    changed
}

/// The usual context has a cache of 192 positions, which the stand-in would take for the patches of an image.
pub fn unlike_patches(tiny: Tiny) -> Tiny {
    tiny.set("text_config.max_position_embeddings", 176)
}

impl Project {
    /// A tiny model, with the file that a stand-in runs in place of its Vulkan variant.
    pub fn with_twin(model_type: &str) -> Self {
        let tiny = Tiny::new(model_type);
        let project = Self::of(&if model_type == "idefics3" { unlike_patches(tiny) } else { tiny });
        project.run("export ./tiny --backend xnnpack --precision fp16 -o twin.pte", 0);
        project.write("twin.pte", replace(&project.read("twin.pte"), "XnnpackBackend", "StandInBackend"));
        project
    }

    /// Writes [`MANIFEST`] with a Vulkan fp16 variant, which has `keys`, in place of int8. `rest` follows `[smoke]`.
    pub fn with_vulkan(&self, keys: &str, rest: &str) -> &Self {
        let manifest =
            MANIFEST.replace(r#""xnnpack", precision = "int8""#, &format!(r#""vulkan", precision = "fp16", {keys}"#));
        self.write("modelcut.toml", manifest.replace(",  }", " }") + rest)
    }

    /// Saves `library` as `backend.so`, and returns the table that pins it.
    pub fn pin(&self, library: &[u8]) -> String {
        self.write("backend.so", library);
        format!("[[backend_libraries]]\npath = \"backend.so\"\nsha256 = \"{}\"\n", Digest::of(library))
    }
}
