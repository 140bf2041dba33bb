//! Public reports of models that would not load or link, each made again. `docs/incidents.md` lists them.

use std::collections::BTreeSet;
use std::fs::File;

use modelcut_audit::{Model, Package, Policy};
use modelcut_formats::pte::gpu::{Call, Dtype, Home, Storage, Tensor, Value};
use modelcut_formats::pte::write::{self, Method, ProgramFile, VulkanGraph};
use modelcut_formats::tables::xnnpack::NodeKind;
use modelcut_manifests::Digest;
use modelcut_manifests::audit::Verdict::{self, Missing, NotApplicable, Present, Unknown};
use modelcut_manifests::audit::{Audit, Status};
use modelcut_manifests::ledger::{Ledger, MODEL_COMPAT};
use serde_json::{Value as Json, json};

use crate::fixtures::*;
use crate::programs::Program;
use crate::real::{RNE_0_8_5, RNE_0_9_2};
use crate::{audit, scan_bytes};

/// The verdict, and all that any runtime lacks.
fn check(package: &Package, name: &str, file: &[u8]) -> (Verdict, String) {
    let model = Model::read(&folder(&[(name, file)]).path().join(name), name).unwrap();
    let audit = package.audit(&Policy { models: vec![model], ..Policy::default() }).unwrap();
    let runtimes = audit.models[0].runtimes.iter().filter(|runtime| runtime.verdict == Missing);
    let lacked: BTreeSet<&str> = runtimes.flat_map(|runtime| &runtime.missing).map(|need| &*need.name).collect();
    (audit.checks[MODEL_COMPAT], Vec::from_iter(lacked).join(" "))
}

/// A program of one Vulkan call, whose tensors have these types. The last is its result.
fn one_call(operator: &str, storage: Storage, types: &[Dtype]) -> Vec<u8> {
    let mut built = VulkanGraph::default();
    let tensor =
        |&dtype| built.value(Value::Tensor(Tensor { dtype, dims: vec![8], storage, packed: 0, home: Home::Own }));
    let arguments = types.iter().map(tensor).collect();
    built.graph.calls.push(Call { operator: operator.to_owned(), arguments });
    let (mut program, mut method) = (write::Program::default(), Method::new("forward"));
    method.call_delegate(built, Vec::new());
    program.add(method);
    let path = tempfile::NamedTempFile::new().unwrap();
    ProgramFile::create(program, &File::create(&path).unwrap()).unwrap().finish().unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn a_type_that_has_no_shader_in_the_shipped_library_is_named() {
    use Storage::{Buffer, Texture3d};
    let (bool, int, half) = (Dtype(0), Dtype::I32, Dtype::F16);
    let convert = "dim_order_ops._to_dim_order_copy.default";
    for (operator, storage, types, lacked) in [
        ("aten.cat.default", Texture3d, &[bool; 5][..], "concat_3_texture3d_uint8"),
        ("aten.cat.default", Texture3d, &[int; 5], ""),
        ("aten.abs.default", Texture3d, &[int; 2], "abs_int32_texture3d"),
        // On x86-64 this one is built from immediates, and is in no string.
        ("aten.abs.default", Buffer, &[half; 2], ""),
        (convert, Buffer, &[int, bool], "view_convert_buffer_int32_uint8"),
        (convert, Buffer, &[bool, int], ""),
        ("aten.add.Tensor", Buffer, &[bool; 3], "binary_add_buffer_uint8"),
        ("aten.lt.Tensor", Buffer, &[half, half, bool], ""),
    ] {
        let (verdict, found) = check(&RNE_0_9_2, "model", &one_call(operator, storage, types));
        assert_eq!((verdict == Missing, &*found), (!lacked.is_empty(), lacked), "{operator}");
    }

    // A library that names its shaders in another way is not accused.
    let names = strings(&["aten.view_copy.default", "aten.cat.default", "concat_texture_float"]);
    let other = scan_bytes("libother.so", &library(&[CORE, VULKAN, &names], &[])).unwrap();
    assert_eq!(check(&other, "model", &one_call("aten.cat.default", Texture3d, &[bool; 4])).0, Present);
}

#[test]
fn a_4_bit_layer_s_bias_takes_a_receipt_of_that_very_library() {
    let (fix, operator) = ("executorch-18061", "et_vk.linear_q4gsw.default");
    let (file, backend) =
        (one_call(operator, Storage::Buffer, &[Dtype::F32; 3]), library(&[CORE, VULKAN, &strings(&[operator])], &[]));
    let upstream = Ledger::load(&[]).unwrap().fix(fix).unwrap().upstream.clone();
    let with_receipt = |recorded: &[u8], verdict: Verdict| {
        let receipt = json!({
            "version": 1, "name": "runtime", "target": "host", "patches": [],
            "source": { "kind": "archive", "name": "source.tgz", "sha256": Digest::of("") },
            "toolchain": { "cmake": "cmake", "compilers": {} },
            "options": {}, "build": [],
            "fixes": { fix: { "verdict": verdict, "reason": "its source shows it", "upstream": upstream } },
            "outputs": { "libet.so": { "bytes": recorded.len(), "sha256": Digest::of(recorded) } },
        });
        let mut package = scan_bytes("libet.so", &backend).unwrap();
        package.trust(&serde_json::from_value(receipt).unwrap());
        check(&package, "model", &file).0
    };
    assert_eq!(check(&scan_bytes("libet.so", &backend).unwrap(), "model", &file).0, Unknown);
    assert_eq!([Present, Missing].map(|verdict| with_receipt(&backend, verdict)), [Present, Missing]);
    assert_eq!(with_receipt(&FIXED, Present), Unknown);
}

#[test]
#[cfg(target_os = "linux")]
fn a_backend_that_the_linker_dropped_is_missing_from_the_app() {
    let registers = "const char* registered = xnnpack_marks();";
    let handler = "namespace x { namespace delegate { void defineFullyConnectedNode() {} void defineAddNode() {} } }";
    let object = |sources: &[&str]| compile(sources, &["-c", "-fPIC"]);
    let (core, backend) = (object(&[CORE]), static_archive(&[&object(&[XNNPACK, registers, handler])]));
    let model = Program { xnnpack: vec![NodeKind::XnnAdd(Box::default())], ..Program::default() }.bytes();
    // Nothing refers to a backend: it registers itself.
    for (flag, expected) in [("-Wl,--no-whole-archive", Missing), ("-Wl,--whole-archive", Present)] {
        let arguments = ["-shared", "-o", "out", "core.o", flag, "backend.a", "-Wl,--no-whole-archive"];
        let app = run(&[("core.o", &core), ("backend.a", &backend)], "c++", &arguments);
        assert_eq!(check(&scan_bytes("libapp.so", &app).unwrap(), "model", &model).0, expected, "{flag}");
    }
}

/// The steps of Gemma 3's, with `change` made to them.
fn tokenizer(change: impl Fn(&mut Json)) -> Vec<u8> {
    let replace = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "_" });
    let mut steps = json!({
        "added_tokens": [],
        "normalizer": replace,
        "pre_tokenizer": { "type": "Split", "pattern": { "String": " " }, "behavior": "MergedWithPrevious", "invert": false },
        "decoder": { "type": "Sequence", "decoders": [replace, { "type": "ByteFallback" }, { "type": "Fuse" }] },
        "model": { "type": "BPE", "vocab": {}, "merges": [] },
    });
    change(&mut steps);
    steps.to_string().into_bytes()
}

#[test]
fn a_tokenizer_step_that_the_shipped_tokenizer_has_no_class_for_is_named() {
    let classes = ["HFTokenizer", "RegexPreTokenizer", "ByteLevelPreTokenizer", "ByteLevelTokenDecoder"];
    let classes =
        classes.map(|name| format!("struct {name} {{ virtual ~{name}(); }}; {name}::~{name}() {{}}")).concat();
    let build = |flags| scan_bytes("libllm.so", &library(&["namespace tokenizers {", &classes, "}"], flags)).unwrap();
    let (early, gemma) = (build(&[]), tokenizer(|_| {}));
    let lacked = "ByteFallbackTokenDecoder FuseTokenDecoder ReplaceNormalizer ReplaceTokenDecoder SequenceTokenDecoder";
    assert_eq!(check(&early, "tokenizer.json", &gemma), (Missing, lacked.to_owned()));
    let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    let plain = tokenizer(|it| {
        (it["normalizer"], it["pre_tokenizer"], it["decoder"]) = (Json::Null, byte_level.clone(), byte_level.clone());
    });
    assert_eq!(check(&early, "Tokenizer.JSON", &[b"\xef\xbb\xbf", &plain[..]].concat()).0, Present);
    assert_eq!(check(&build(&["-fno-rtti"]), "tokenizer.json", &gemma).0, Unknown);

    let bert = tokenizer(|it| {
        it["normalizer"] =
            json!({ "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true });
        it["pre_tokenizer"] = json!({ "type": "BertPreTokenizer" });
        it["decoder"] = json!({ "type": "WordPiece", "prefix": "##", "cleanup": true });
        it["model"] = json!({
            "type": "WordPiece", "vocab": {}, "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
        });
    });
    for package in [&RNE_0_8_5, &RNE_0_9_2] {
        assert_eq!([&gemma, &bert].map(|file| check(package, "tokenizer.json", file).0), [Present; 2]);
    }
    let other = folder(&[("config.json", br#"{ "model": {} }"#)]);
    assert!(Model::read(&other.path().join("config.json"), "").unwrap_err().to_string().contains("`vocab`"));
}

#[test]
fn a_gguf_that_names_what_an_older_llama_cpp_does_not_know_is_refused() {
    let build = |names: &[&str]| {
        let all = [&LLAMA[..], &["nomic-bert"], names].concat();
        scan_bytes("libllama.so", &library(&[&strings(&all)], &[])).unwrap()
    };
    let (older, inlined) = (build(&["llama-bpe", "deepseek-llm", "gpt-2"]), build(&[]));
    for (package, file, verdict, lacked) in [
        (&older, gguf("llama", "gpt2", "smaug-bpe"), Missing, "smaug-bpe"),
        (&older, gguf("llama", "gpt2", "llama-bpe"), Present, ""),
        (&older, gguf("qwen35", "gpt2", "gpt-2"), Missing, "qwen35"),
        (&older, gguf("bert", "bert", "smaug-bpe"), Present, ""),
        (&inlined, gguf("llama", "gpt2", "smaug-bpe"), Unknown, ""),
        (&RNE_0_9_2, gguf("llama", "gpt2", "llama-bpe"), Missing, ""),
    ] {
        assert_eq!(check(package, "model", &file), (verdict, lacked.to_owned()));
    }
}

#[test]
fn a_symbol_that_two_static_archives_define_is_named_when_that_is_asked() {
    const CHECK: &str = "unique-symbols";
    // An inline function and its variable are in both, and a linker merges them.
    let archive = |function: &str| {
        let shared = "inline int& count() { static int count; return count; } static void own() {}";
        static_archive(&[&compile(&[shared, &format!("void {function}() {{ ++count(); own(); }}")], &["-c"])])
    };
    let (runtime, other) = (archive("create_pool"), archive("log_event"));
    let rival = static_archive(&[&compile(&["void create_pool() {}"], &["-c"])]);
    let reasons = |audit: &Audit| String::from_iter(audit.findings(CHECK).map(|(_, finding)| &*finding.reason));

    let clash = audit(&[("a/libruntime.a", &runtime), ("b/librival.a", &rival), ("libother.a", &other)], CHECK);
    assert_eq!(clash.status, Status::Fail);
    assert!(reasons(&clash).contains("twice: 1; create_pool is also in "), "{}", reasons(&clash));
    let sound: Files = &[("libruntime.a", &runtime), ("copy/libruntime.a", &runtime), ("libother.a", &other)];
    assert_eq!(audit(sound, CHECK).status, Status::Pass);
    assert_eq!(audit(&[("libruntime.a", &runtime), ("libcut.a", b"")], CHECK).checks[CHECK], Unknown);
    assert_eq!(audit(&[("libx.so", &FIXED)], CHECK).checks[CHECK], NotApplicable);
    assert!(!RNE_0_9_2.audit(&Policy::default()).unwrap().checks.contains_key(CHECK));
    // It has one library for both the device and the simulator.
    assert_eq!(RNE_0_9_2.audit(&crate::requiring(CHECK)).unwrap().checks[CHECK], Present);
}
