//! Public reports that a whole release answers, each made again. `docs/incidents.md` lists them.

use std::fs;
use std::path::Path;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::Digest;
use modelcut_manifests::runtime::{Platform, RuntimePin};
use modelcut_runtime::Sdk;
use serde_json::json;

use crate::fixtures::{CORE, LLAMA, XNNPACK, gguf, library, strings, zip_with};
use crate::project::{CACHE, Project};
use crate::stand_in::replace;
use crate::support::Tiny;
use crate::{assert_holds, names_in};

/// Releases a Vulkan embedder of that many tokens as a prebuilt file, after `change`.
fn prebuilt(tokens: usize, change: impl Fn(Vec<u8>) -> Vec<u8>) -> Project {
    let project = Project::of(&Tiny::new("bert").set("max_position_embeddings", tokens));
    project.run("export ./tiny --backend vulkan --precision fp32 -o gpu.pte", 0);
    project.write("gpu.pte", change(project.read("gpu.pte")));
    let cases = json!({ "version": 1, "reference": "none", "cases": [{ "text": "water", "embedding": [1.0] }] });
    project.write("cases.json", cases.to_string()).write(
        "modelcut.toml",
        r#"version = 1
        tag = "v1"
        [[brought]]
        name = "theirs"
        cases = "cases.json"
        files = ["tiny/tokenizer.json"]
        variants = [{ backend = "vulkan", precision = "fp32", path = "gpu.pte", untested = "No GPU." }]"#,
    );
    project.run("release", 0);
    project
}

#[test]
fn a_file_is_kept_off_the_gpus_that_get_its_gelu_or_its_tall_products_wrong() {
    // A name is stored after its length.
    let theirs =
        prebuilt(1024, |file| replace(&file, "\x14\0\0\0aten.sigmoid.default", "\x11\0\0\0aten.gelu.default\0\0\0"));
    let ours = prebuilt(1020, |file| file);
    for (rule, affected, spared) in
        [("mali-g76-gelu", "Mali-G76", "Mali-G77"), ("adreno-840-tall-linear", "Adreno(TM)840", "Adreno(TM)830")]
    {
        let limits = |project: &Project, gpu| project.run(&format!("select dist/v1 --gpu {gpu}"), 1).stdout;
        assert_holds(limits(&theirs, affected), [&format!("denied, by {rule}")]);
        assert!(!limits(&theirs, spared).contains(rule) && !limits(&ours, affected).contains(rule), "{rule}");
    }
}

#[test]
fn a_4_bit_file_is_kept_off_mali_while_no_package_has_the_fix_of_its_zero_point() {
    let project = Project::embedder();
    project.with_vulkan(r#"untested = "No GPU.""#, "").edit("modelcut.toml", "fp16", "8da4w");
    project.run("release", 0);
    let select = |gpu| project.run(&format!("select dist/v1 --gpu {gpu}"), 0).stdout;
    assert_holds(select("Mali-G77"), ["denied, by mali-8da4w-zero-point"]);
    assert!(!select("Adreno(TM)830").contains("zero-point"));
}

#[test]
fn gemma_4_is_kept_off_litert_lms_gpu_path_on_a_mali_g715() {
    let project = Project::empty();
    let rows = "model,architecture,backend,precision,device,median_ms,peak_mb\n\
                m,gemma4,litert-lm-gpu,int4,phone,300,900\nm,gemma4,litert-lm-cpu,int4,phone,900,900";
    let table = project.write("results.csv", rows).run("defaults results.csv --format table", 0).stdout;
    let select = |gpu| project.run(&format!("select table.json --device phone --memory-mb 8000 --gpu {gpu}"), 0).stdout;
    project.write("table.json", table);
    assert_holds(select("Mali-G715"), ["m: litert-lm-cpu int4", "mali-g715-litert-lm", "issues/2202"]);
    assert_holds(select("Mali-G710"), ["m: litert-lm-gpu int4"]);
}

#[test]
fn a_release_is_refused_if_what_ships_cannot_read_its_gguf_or_its_tokenizer() {
    let project = Project::of(&Tiny::new("llama"));
    let ships = "[audit]\nrequire = []\n[[audit.ships]]\npackage = \"libapp.so\"";
    let classes =
        "namespace tokenizers { struct HFTokenizer { virtual ~HFTokenizer(); }; HFTokenizer::~HFTokenizer() {} }";
    let report =
        project.with_tables(ships).write("libapp.so", library(&[CORE, XNNPACK, classes], &[])).run("release", 1).stdout;
    assert_holds(report, ["tiny/tokenizer.json: it lacks tokenizer step ByteFallbackTokenDecoder"]);
    let embedder = Project::embedder();
    let report = embedder.with_tables(ships).write("libapp.so", project.read("libapp.so")).run("release", 1).stdout;
    assert_holds(report, ["tiny/tokenizer.json: it lacks tokenizer step"]);

    let manifest = r#"version = 1
        tag = "v1"
        [[brought]]
        name = "theirs"
        cases = "cases.json"
        variants = [{ backend = "gguf", precision = "fp32", path = "theirs.gguf", untested = "No llama.cpp." }]
        "#;
    let cases = json!({ "version": 1, "reference": "none", "cases": [{ "prompt": "Hello", "expect": "Hello" }] });
    project.write("theirs.gguf", gguf("qwen35", "llama", "")).write("cases.json", cases.to_string());
    project.write("modelcut.toml", format!("{manifest}{ships}"));
    let shipping = |architecture| {
        let names = strings(&[&LLAMA[..], &[architecture]].concat());
        project.write("libapp.so", library(&[&names], &[]))
    };
    assert_holds(shipping("qwen3").run("release", 1).stdout, ["theirs_gguf_fp32.gguf: it lacks architecture qwen35"]);
    assert_holds(
        project.write("libapp.so", library(&[CORE], &[])).run("release", 1).stdout,
        ["no runtime that loads it"],
    );
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
    shipping("qwen35").run("release", 0);
}

/// A wheel of the pinned SDK, whose XNNPACK backend answers to another name.
fn regressed_wheel() -> Vec<u8> {
    fn add(root: &Path, path: &Path, files: &mut Vec<(String, Vec<u8>)>) {
        if path.is_dir() {
            return path.read_dir().unwrap().for_each(|entry| add(root, &entry.unwrap().path(), files));
        }
        let (name, bytes) =
            (path.strip_prefix(root.parent().unwrap()).unwrap().display().to_string(), fs::read(path).unwrap());
        let is_backend = name.contains("/lib/libexecutorch_backend_xnnpack.");
        files.push((name, if is_backend { replace(&bytes, "XnnpackBackend\0", "XnnpackRenamed\0") } else { bytes }));
    }
    let cache = Cache::at(CACHE);
    let sdk = Sdk::fetch(&RuntimePin::default(), Platform::host().unwrap(), &Fetcher::new(&cache, &Silent)).unwrap();
    let mut files = Vec::new();
    ["version.py", "include", "lib"].iter().for_each(|part| add(&sdk.root, &sdk.root.join(part), &mut files));
    files.sort();
    zip_with(&Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, &**bytes))), zip::CompressionMethod::Stored)
}

#[test]
fn a_published_bundle_is_tried_on_the_next_pin_and_fails_where_that_has_regressed() {
    let project = Project::embedder();
    project.run("release", 0);
    project.run("smoke dist/v1.zip --pin modelcut.toml", 0);

    let (wheel, platform, commit) = (regressed_wheel(), Platform::host().unwrap(), RuntimePin::default().commit);
    let sdk = format!("sdk.{platform} = {{ path = \"next.whl\", sha256 = \"{}\" }}", Digest::of(&wheel));
    project
        .write("next.whl", wheel)
        .with_tables(&format!("[runtime]\nversion = \"9.9.9\"\ncommit = \"{commit}\"\n{sdk}"));
    let report = project.run("smoke dist/v1.zip --pin modelcut.toml", 1).stdout;
    assert_holds(report, ["failed: load", "v1 FAILED", "9.9.9"]);
}
