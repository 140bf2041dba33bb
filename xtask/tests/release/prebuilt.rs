//! Files that were exported elsewhere. Here, "elsewhere" is `modelcut export`, of which the release knows nothing.

use std::fs;

use modelcut_manifests::Digest;
use modelcut_reference as reference;
use modelcut_text::Tokenizer;
use serde_json::{Value, json};

use crate::project::{Project, run};
use crate::server::{Reply, Server};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const INT8: &str = r#"{ backend = "xnnpack", precision = "int8", path = "int8.pte" }"#;

impl Project {
    /// An embedder's files, and cases of each form that the reference has answered.
    fn with_prebuilt_embedder() -> Self {
        let project = Self::embedder();
        for precision in ["fp32", "int8"] {
            project.run(&format!("export ./tiny --precision {precision} -o {precision}.pte"), 0);
        }
        let folder = project.path("tiny");
        let (model, tokenizer) = (reference::Embedder::load(&folder, None).unwrap(), Tokenizer::open(&folder).unwrap());
        let answered = |text| {
            let tokens = tokenizer.encode(text).unwrap();
            (model.embed(&tokens).unwrap(), vec![1; tokens.len()], tokens)
        };
        let [(first, mask, tokens), (second, ..), (third, other_mask, stored)] =
            ["water", "the boats stayed in", "rain all night"].map(answered);
        let ids = candle_core::Tensor::new(
            vec![stored.iter().map(|&id| i64::from(id)).collect::<Vec<_>>()],
            &candle_core::Device::Cpu,
        );
        ids.unwrap().save_safetensors("ids", project.path("cases.safetensors")).unwrap();
        project.expecting(json!([
            { "name": "water", "inputs": [[tokens], [mask]], "outputs": [[first]] },
            { "text": "the boats stayed in", "embedding": second },
            { "inputs": ["ids", [other_mask]], "outputs": [[third]] },
        ]));
        project.bringing(INT8);
        project
    }

    fn expecting(&self, cases: Value) -> &Self {
        self.write("cases.json", json!({ "version": 1, "reference": "our own", "cases": cases }).to_string())
    }

    fn bringing(&self, variants: &str) -> &Self {
        let tensors = if self.path("cases.safetensors").exists() { r#"tensors = "cases.safetensors""# } else { "" };
        let manifest = format!(
            "version = 1\ntag = \"v1\"\n[[brought]]\nname = \"theirs\"\ncases = \"cases.json\"\n{tensors}\n\
             files = [\"tiny/tokenizer.json\", \"tiny/tokenizer_config.json\"]\nvariants = [{variants}]\n[smoke]\nthreads = 1\n"
        );
        self.write("modelcut.toml", manifest)
    }

    #[track_caller]
    fn assert_refused<const N: usize>(&self, command: &str, causes: [&str; N]) {
        assert_holds(self.run(command, 1).stdout, causes);
        assert_eq!(names_in(&self.path("dist")), [""; 0]);
    }
}

#[test]
fn a_prebuilt_file_goes_through_every_gate_into_a_bundle_that_stands_alone() {
    let project = Project::with_prebuilt_embedder();
    let fp32 = project.read("fp32.pte");
    let (sha256, server) = (Digest::of(&fp32), Server::start(move |request| Reply::file(&fp32, request)));
    let url =
        format!(r#"{{ backend = "xnnpack", precision = "fp32", url = "{}/a.pte", sha256 = "{sha256}" }}"#, server.url);
    let exported = "[[models]]\npath = \"tiny\"\nvariants = [{ backend = \"xnnpack\", precision = \"fp16\" }]\n";
    let manifest = [project.bringing(&format!("{INT8}, {url}")).read("modelcut.toml"), exported.into()].concat();
    project.write("modelcut.toml", manifest).run("release", 0);

    assert!(project.read("dist/v1/theirs/xnnpack/theirs_xnnpack_int8.pte") == project.read("int8.pte"));
    let release = project.json("dist/v1/release.json");
    let (model, audit) = (&release["models"][0], &release["audits"][0]);
    assert_eq!([&model["source"]["kind"], &audit["checks"]["model-compat"]], ["brought", "present"]);
    assert_eq!(audit["models"].as_array().unwrap().len(), 3);
    let smoke = &model["variants"][0]["smoke"];
    assert_holds(&smoke["reference"], ["our own"]);
    assert_holds(&smoke["checks"], ["layer weights are int8", "3 of 3 cases", "repeats of"]);
    assert!((0.99..1.0).contains(&smoke["quality"]["cosine"]["min"].as_f64().unwrap()), "{smoke}");
    let pinned = ["file cases.json", "file cases.safetensors", "file int8.pte", "file tiny/tokenizer.json"];
    assert!(pinned.iter().all(|name| project.lock().inputs.contains_key(*name)));

    project.run("reproduce dist/v1", 0);
    ["cases.json", "cases.safetensors", "int8.pte"]
        .iter()
        .for_each(|file| fs::remove_file(project.path(file)).unwrap());
    project.run("smoke dist/v1.zip --model theirs", 0);
}

#[test]
fn a_label_that_the_weights_do_not_bear_out_is_refused() {
    let project = Project::with_prebuilt_embedder();
    for mixed in ["", r#", mixed = "Trust us.""#] {
        project.bringing(&format!(r#"{{ backend = "xnnpack", precision = "8da4w", path = "fp32.pte"{mixed} }}"#));
        project.assert_refused("plan", ["label: only 0 of", "are fp32"]);
    }
    project.assert_refused("release", ["theirs xnnpack 8da4w, label: only 0 of"]);

    project.run("export ./tiny --precision int8 --layer *.query=fp32 -o int8.pte", 0);
    project.bringing(INT8).assert_refused("plan", ["label: only", "`mixed`"]);
    project.bringing(&INT8.replace(" }", r#", mixed = "Queries are fragile." }"#)).run("plan", 0);
    project.bringing(&format!(
        r#"{}, {{ backend = "xnnpack", precision = "fp32", path = "fp32.pte", sha256 = "{}" }}"#,
        INT8,
        Digest::of("")
    ));
    assert_holds(project.run("release", 2).stderr, ["fp32.pte: its sha256 is", "not the pinned"]);
    project.bringing(&INT8.replace("xnnpack", "vulkan").replace(" }", r#", untested = "No GPU." }"#));
    project.assert_refused("plan", ["not those of a vulkan variant"]);
}

/// With `theirs.gguf`, which has two matrices in q4_k and one in q6_k.
fn with_a_gguf() -> Project {
    use candle_core::quantized::gguf_file::{self, Value::String as Text};
    use candle_core::quantized::{GgmlDType, QTensor};

    let project = Project::embedder();
    let matrix = candle_core::Tensor::ones((8, 256), candle_core::DType::F32, &candle_core::Device::Cpu).unwrap();
    let [narrow, wide] = [GgmlDType::Q4K, GgmlDType::Q6K].map(|dtype| QTensor::quantize(&matrix, dtype).unwrap());
    let tensors = [("blk.0.attn_q.weight", &narrow), ("blk.0.attn_k.weight", &narrow), ("blk.0.attn_v.weight", &wide)];
    let mut file = fs::File::create(project.path("theirs.gguf")).unwrap();
    gguf_file::write(&mut file, &[("general.architecture", &Text("llama".to_owned()))], &tensors).unwrap();
    project.expecting(json!([{ "prompt": "Hello", "expect": "Hello" }]));
    project
}

#[test]
fn gguf_files_alone_need_neither_the_sdk_nor_a_compiler() {
    let project = with_a_gguf();
    project.bringing(
        r#"{ backend = "gguf", precision = "q4_k", mixed = "Q4_K_M", path = "theirs.gguf", untested = "No" }"#,
    );
    let bare = |line: &str, status| {
        run(
            project.command(line).env("MODELCUT_CACHE", project.path("cache")).env("PATH", "").env("CXX", "none"),
            status,
        )
    };
    assert_eq!(bare("plan --format json", 0).json()["runtime"], json!(null));
    assert_holds(bare("release", 0).stdout, ["no runtime", "dist/v1/report.html", "1 variant UNTESTED"]);
    let runtime = &project.json("dist/v1/release.json")["runtime"];
    assert_eq!([&runtime["name"], &runtime["version"]], ["llama.cpp", "not built"]);
    assert!(!project.json("dist/v1/bom.cdx.json").to_string().contains("tested-on"));
    bare("verify dist/v1", 0);
    assert_holds(bare("smoke dist/v1", 3).stdout, ["ran nothing"]);
}

#[test]
fn a_gguf_from_another_writer_is_labelled_by_its_tensors() {
    let project = with_a_gguf();
    let bringing = |keys: &str| {
        project
            .bringing(&format!(r#"{{ backend = "gguf", path = "theirs.gguf", untested = "No llama.cpp.", {keys} }}"#))
    };
    bringing(r#"precision = "q8_0""#).assert_refused("plan", ["label: only 0 of 6144", "4096 are q4_k"]);
    bringing(r#"precision = "q4_k""#).assert_refused("plan", ["label: only 4096 of 6144", "`mixed`"]);
    bringing(r#"precision = "q4_k", mixed = "It is a Q4_K_M.""#).run("plan", 0);
    bringing(r#"precision = "q4_k_m""#).run("plan", 0);
    bringing(r#"precision = "q5_k_m""#).assert_refused("plan", ["label: only 2048 of 6144"]);
    project.expecting(json!([{ "text": "water", "embedding": [1.0, 0.0] }])).assert_refused("plan", ["does not pool"]);
}

#[test]
fn a_prebuilt_file_is_held_to_the_gpu_budget_even_untested() {
    let project = Project::with_prebuilt_embedder();
    Tiny::new("bert").set("intermediate_size", 4096).write(project.path("wide"));
    project.run("export ./wide --backend vulkan --precision fp32 -o gpu.pte", 0);
    project
        .bringing(r#"{ backend = "vulkan", precision = "fp32", path = "gpu.pte", untested = "No GPU." }"#)
        .run("plan", 0);
    project.write("modelcut.toml", [project.read("modelcut.toml"), "[gpu]\nmemory_mb = 1".into()].concat());
    project.assert_refused("release", ["theirs vulkan fp32, gpu-budget"]);
}

#[test]
fn outputs_that_are_not_those_expected_fail_and_the_case_is_named() {
    let project = Project::with_prebuilt_embedder();
    let good = project.json("cases.json")["cases"].clone();
    let with_first = |key: &str, value: Value| {
        let mut cases = good.clone();
        cases[0][key] = value;
        project.expecting(cases)
    };
    let scaled = |factor: f64| {
        Vec::from_iter(good[0]["outputs"][0][0].as_array().unwrap().iter().map(|it| factor * it.as_f64().unwrap()))
    };
    with_first("outputs", json!([[scaled(-1.0)]]))
        .assert_refused("release", ["1 of 3 cases fail", "\"water\"", "cosine of -"]);
    with_first("outputs", json!([[scaled(2.0)]])).assert_refused("release", ["times as long"]);
    with_first("outputs", json!([[[1.0, 0.0]]])).assert_refused("release", ["has the shape [1, 64]"]);

    let loose = INT8.replace(" }", ", floors = { min_cosine = 0.0 } }");
    with_first("outputs", good[2]["outputs"].clone())
        .bringing(&loose)
        .assert_refused("release", ["do not follow the inputs"]);
    project.bringing(INT8);

    with_first("method", json!("encode")).assert_refused("plan", ["calls \"encode\", which the file lacks"]);
    with_first("inputs", json!([[[1.5]], [[1]]])).assert_refused("plan", ["1.5, which is no int64"]);
    with_first("inputs", json!([[1], [1]])).assert_refused("plan", ["the shape [1] as input 1"]);
    with_first("inputs", json!(["idz", [[1]]])).assert_refused("plan", ["\"idz\"", "has none such"]);
    assert_holds(with_first("inputs", json!([[[1], [1, 2]]])).run("plan", 2).stderr, ["cases.json", "ragged"]);
    assert_holds(with_first("prompt", json!("Hello")).run("plan", 2).stderr, ["mixes the keys of two forms"]);
    assert_holds(project.expecting(json!([])).run("plan", 2).stderr, ["at least one case"]);

    let whole = project.expecting(good.clone()).read("int8.pte");
    assert_holds(
        project.write("int8.pte", &whole[..whole.len() - 100]).run("release", 2).stderr,
        ["int8.pte: truncated"],
    );
}

#[test]
fn a_prebuilt_decoder_must_give_the_expected_words() {
    let project = Project::of(&Tiny::new("llama"));
    project.run("export ./tiny --precision int8 -o int8.pte", 0);
    project.expecting(
        json!([{ "name": "capital", "prompt": "The capital of France is", "chat": false, "expect": "Paris" }]),
    );
    project
        .bringing(INT8)
        .assert_refused("release", ["0 of 1 answers", "on \"capital\": the reply is", "without \"Paris\""]);
}

#[test]
fn a_method_that_no_case_calls_fails_the_file() {
    let project = Project::of(&Tiny::new("idefics3"));
    project.run("export ./tiny --precision int8 -o int8.pte", 0);
    project.expecting(json!([{ "prompt": "Hello", "expect": "Hello" }]));
    project.bringing(INT8).assert_refused("plan", ["interface: no case calls `vision_encoder`"]);
}

#[test]
fn a_prebuilt_files_cases_and_reasons_are_not_published() {
    let project = Project::with_prebuilt_embedder();
    let cases = String::from_utf8(project.read("cases.json")).unwrap();
    project.write("cases.json", cases.replace("our own", "hush-reference").replace("\"water\"", "\"hush-case\""));
    project.bringing(&INT8.replace(" }", r#", mixed = "hush-reason" }"#)).run("release", 0);
    project.run("publish dist/v1 --to site", 0);
    for file in walkdir::WalkDir::new(project.path("site")).into_iter().flatten().filter(|it| it.path().is_file()) {
        let text = String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned();
        assert!(!text.contains("hush") && !text.contains("the boats stayed in"), "{:?}", file.path());
    }
    assert_eq!(names_in(&project.path("site/v1/theirs")), ["tokenizer.json", "tokenizer_config.json", "xnnpack"]);
    project.run("verify site/v1", 0);
    assert_holds(project.run("smoke site/v1", 2).stderr, ["cases are not published"]);
}
