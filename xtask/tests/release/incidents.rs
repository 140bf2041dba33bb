//! Public reports that a whole release answers, each made again. `docs/incidents.md` lists them.

use serde_json::json;

use crate::fixtures::{CORE, XNNPACK, gguf, library, strings};
use crate::project::Project;
use crate::stand_in::replace;
use crate::support::Tiny;
use crate::{assert_holds, names_in};

/// Releases a Vulkan embedder of that many tokens as a brought file, after `change`.
fn brought(tokens: usize, change: impl Fn(Vec<u8>) -> Vec<u8>) -> Project {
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
        brought(1024, |file| replace(&file, "\x14\0\0\0aten.sigmoid.default", "\x11\0\0\0aten.gelu.default\0\0\0"));
    let ours = brought(1020, |file| file);
    for (rule, affected, spared) in
        [("mali-g76-gelu", "Mali-G76", "Mali-G77"), ("adreno-840-tall-linear", "Adreno(TM)840", "Adreno(TM)830")]
    {
        let limits = |project: &Project, gpu| project.run(&format!("select dist/v1 --gpu {gpu}"), 1).stdout;
        assert_holds(limits(&theirs, affected), [&format!("denied, by {rule}")]);
        assert!(!limits(&theirs, spared).contains(rule) && !limits(&ours, affected).contains(rule), "{rule}");
    }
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
        let names = strings(&["unknown model architecture: '", "llama", "falcon", architecture]);
        project.write("libapp.so", library(&[&names], &[]))
    };
    assert_holds(shipping("qwen3").run("release", 1).stdout, ["theirs_gguf_fp32.gguf: it lacks architecture qwen35"]);
    assert_eq!(names_in(&project.path("dist")), [""; 0]);
    shipping("qwen35").run("release", 0);
}
