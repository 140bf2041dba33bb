//! The reasons for which a tokenizer or a `.pte` is refused besides a missing name, and the models inside an app.

use std::collections::BTreeSet;

use modelcut_audit::{Model, Package, Policy};
use modelcut_formats::tables::program as pte;
use modelcut_formats::tables::xnnpack::NodeKind;
use modelcut_manifests::audit::Verdict::{self, Missing, Present, Unknown};
use modelcut_manifests::audit::{Audit, Status};
use modelcut_manifests::ledger::MODEL_COMPAT;
use serde_json::{Value as Json, json};

use crate::fixtures::*;
use crate::programs::{Program, names};
use crate::real::{RNE_0_8_5, RNE_0_9_2, package};
use crate::{PAGES, requiring, scan, scan_bytes};

/// The verdict, and all that any runtime lacks or does not show.
pub fn check(package: &Package, name: &str, file: &[u8]) -> (Verdict, String) {
    check_model(package, Model::read(&folder(&[(name, file)]).path().join(name), name).unwrap())
}

pub fn check_model(package: &Package, model: Model) -> (Verdict, String) {
    let audit = package.audit(&Policy { models: vec![model], ..Policy::default() }).unwrap();
    (audit.checks[MODEL_COMPAT], lacked(&audit))
}

fn lacked(audit: &Audit) -> String {
    let runtimes = audit.models.iter().flat_map(|model| &model.runtimes).filter(|it| it.verdict >= Unknown);
    let needs = runtimes.flat_map(|runtime| runtime.missing.iter().chain(&runtime.unknown));
    Vec::from_iter(needs.map(ToString::to_string).collect::<BTreeSet<_>>()).join("; ")
}

fn tokenizer(key: &str, value: Json) -> Vec<u8> {
    let mut file = json!({
        "added_tokens": [],
        "pre_tokenizer": split(r"\s+", "Isolated"),
        "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": [["a", "b"]] },
    });
    file[key] = value;
    file.to_string().into_bytes()
}

fn split(pattern: &str, behavior: &str) -> Json {
    json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": behavior, "invert": false })
}

fn reader(classes: &[&str]) -> Vec<u8> {
    let classes = classes.iter().map(|name| format!("struct {name} {{ virtual ~{name}(); }}; {name}::~{name}() {{}}"));
    library(&["namespace tokenizers {", &classes.collect::<String>(), "}"], &[])
}

#[test]
fn a_lookahead_takes_a_build_with_pcre2() {
    let (plain, pcre2) = (reader(&["HFTokenizer", "RegexPreTokenizer"]), reader(&["Pcre2Regex"]));
    let ahead = tokenizer("pre_tokenizer", split(r"\s+(?!\S)", "Isolated"));
    let alone = scan_bytes("libtokenizers.so", &plain).unwrap();
    assert_eq!(check(&alone, "tokenizer.json", &tokenizer("decoder", Json::Null)).0, Present);
    let (verdict, lacked) = check(&alone, "tokenizer.json", &ahead);
    assert!(verdict == Missing && lacked.contains("PCRE2"), "{lacked}");
    let both = scan(folder(&[("libtokenizers.so", &plain), ("liblookahead.so", &pcre2)]).path()).unwrap();
    assert_eq!([&both, &RNE_0_9_2].map(|package| check(package, "tokenizer.json", &ahead).0), [Present; 2]);
}

/// The verdicts on the wheels are what loading each file with them gives.
#[test]
fn a_tokenizer_s_options_are_held_to_each_build() {
    let wheels = ["1.0.1", "1.5.0"].map(|version| package(&format!("pypi:pytorch-tokenizers=={version}")));
    let inverted = json!({ "type": "Split", "pattern": { "String": " " }, "behavior": "Removed", "invert": true });
    let roberta = json!({ "type": "RobertaProcessing", "sep": ["a", 0], "cls": ["b", 1], "trim_offsets": true, "add_prefix_space": false });
    let bpe = |vocab, merges| json!({ "type": "BPE", "vocab": vocab, "merges": merges });
    for (key, value, expected) in [
        ("pre_tokenizer", split(" ", "MergedWithPrevious"), [Present; 4]),
        ("pre_tokenizer", split(" ", "MergedWithNext"), [Missing, Missing, Missing, Present]),
        ("pre_tokenizer", inverted, [Missing, Missing, Missing, Present]),
        ("pre_tokenizer", Json::Null, [Missing, Present, Present, Present]),
        ("post_processor", roberta, [Present, Missing, Present, Present]),
        ("model", bpe(json!({ "a": 0, "b": 1, "ab": 2 }), json!(["a b"])), [Unknown, Present, Present, Present]),
        ("model", bpe(json!({ "a": 0, "b": 0 }), json!([])), [Missing; 4]),
        ("model", json!({ "vocab": [["a", 0.0]], "unk_id": 0 }), [Missing, Missing, Missing, Present]),
        ("normalizer", json!({ "type": "Replace" }), [Unknown; 4]),
    ] {
        let file = tokenizer(key, value.clone());
        let found = [&wheels[0], &wheels[1], &RNE_0_8_5, &RNE_0_9_2].map(|it| check(it, "tokenizer.json", &file).0);
        assert_eq!(found, expected, "{value}");
    }
}

#[test]
fn react_native_executorch_0_5_reads_tokenizers_with_the_rust_library() {
    let package = package("npm:react-native-executorch@0.5.15");
    let lowercase = tokenizer("normalizer", json!({ "type": "Lowercase" }));
    assert_eq!(check(&package, "tokenizer.json", &lowercase), (Present, String::new()));
    let newer = tokenizer("pre_tokenizer", json!({ "type": "FixedLength", "length": 4 }));
    let broken = tokenizer("normalizer", json!({ "type": "Replace" }));
    for refused in [newer, broken, [b"\xef\xbb\xbf", &lowercase[..]].concat()] {
        assert_eq!(check(&package, "tokenizer.json", &refused).0, Missing);
    }
}

#[test]
fn a_program_s_form_is_held_to_each_build() {
    type Change<'a> = &'a dyn Fn(&mut pte::Program);
    fn tensor(program: &mut pte::Program) -> &mut pte::Tensor {
        let value = &mut program.execution_plan.as_mut().unwrap()[0].values.as_mut().unwrap()[1];
        let Some(pte::ValueKind::Tensor(tensor)) = &mut value.val else { unreachable!() };
        tensor
    }
    fn inline(program: &mut pte::Program) {
        program.constant_segment = None;
        program.constant_buffer = Some(vec![pte::InlineConstant { storage: Some(vec![0; 64]) }; 2]);
    }
    let program = Program { xnnpack: vec![NodeKind::XnnAdd(Box::default())], ..Program::default() };
    let outside = pte::Allocation { memory_id: 1, memory_offset_low: 16, memory_offset_high: 0 };
    let cases: [(Change, _, _); 9] = [
        (&|_| {}, Present, ""),
        (&inline, Missing, "constants inside"),
        (&|it| it.version = 1, Unknown, "version 1"),
        (&|it| it.named_data = None, Unknown, ".ptd"),
        (&|it| tensor(it).scalar_type = 60, Unknown, "type 60"),
        (&|it| tensor(it).storage_offset = 1, Missing, "storage offset"),
        (&|it| tensor(it).shape_dynamism = pte::Dynamism::DynamicUnbound, Missing, "no bound"),
        (&|it| tensor(it).dim_order = Some(vec![0, 0]), Missing, "their order"),
        (&|it| tensor(it).allocation_info = Some(outside.clone().into()), Missing, "planned memory"),
    ];
    for (change, expected, words) in cases {
        let (verdict, lacked) = check(&RNE_0_9_2, "model", &program.changed(change));
        assert!(verdict == expected && lacked.contains(words), "{words}: {verdict} for {lacked}");
    }
    // Its Android libraries read those; its iOS ones have no messages to show it by.
    assert_eq!(check(&RNE_0_8_5, "model", &program.changed(inline)).0, Unknown);

    let mut newer = program.bytes();
    let identifier = newer.windows(4).position(|bytes| bytes == b"XN01").unwrap();
    newer[identifier + 3] = b'2';
    assert_eq!(
        check(&RNE_0_9_2, "model", &newer),
        (Unknown, "support for a delegate's graph in the format XN02".into())
    );

    let early = strings(&["Program identifier '%.4s' != expected '%.4s'", "XNNFullyConnected", "XNNAdd"]);
    let early = scan_bytes("libexecutorch.so", &library(&[CORE, XNNPACK, &early], &[])).unwrap();
    assert_eq!(check(&early, "model", &program.bytes()), (Missing, "support for weights in named segments".into()));
}

#[test]
fn a_vulkan_backend_from_before_1_0_cannot_find_named_weights() {
    let program = Program { vulkan: names(&["aten.view_copy.default"]), ..Program::default() }.bytes();
    for (operator, expected) in [("et_vk.linear_weight_int4.default", Missing), ("et_vk.linear_q4gsw.default", Present)]
    {
        let build = library(&[CORE, VULKAN, &strings(&["aten.view_copy.default", operator])], &[]);
        assert_eq!(check(&scan_bytes("libexecutorch.so", &build).unwrap(), "model", &program).0, expected);
    }
}

#[test]
fn the_models_in_an_app_are_checked_against_its_libraries() {
    let core = library(&[CORE, &strings(&["aten::add.out"])], &["-Wl,-z,max-page-size=16384"]);
    let calling = |kernel| Program { kernels: names(&[kernel]), ..Program::default() }.bytes();
    let (sound, unsound, tokenizers) = (calling("aten::add.out"), calling("house::fuse.out"), reader(&["HFTokenizer"]));
    let app = |name: &str, model: &[u8]| {
        let files: Files = &[("lib/x86_64/libcore.so", &core), ("assets/libtok.so", &tokenizers), ("res/raw/m", model)];
        scan_bytes(name, &zip(files)).unwrap()
    };
    for (model, status, words) in [
        (&sound[..], Status::Pass, ""),
        (&unsound, Status::Fail, "house::fuse.out"),
        (&sound[..sound.len() - 1], Status::Fail, "truncated"),
        (&tokenizer("decoder", Json::Null), Status::Fail, "RegexPreTokenizer"),
        (&gguf("llama", "llama", ""), Status::Fail, ""),
    ] {
        let audit = app("app.apk", model).audit(&requiring(MODEL_COMPAT)).unwrap();
        assert_eq!((audit.status, audit.models[0].path.as_str()), (status, "app.apk!res/raw/m"));
        assert!(lacked(&audit).contains(words), "{}", lacked(&audit));
    }
    // It decides as any other check does: unless others are required.
    let outcome = |policy| app("app.apk", &unsound).audit(&policy).unwrap().rules[MODEL_COMPAT].outcome;
    assert_eq!([Policy::default(), requiring(PAGES)].map(outcome), [Some(Status::Fail), None]);

    // Another app's library does not answer for it, and a file that is only named as a model is none.
    let with = |kernel: &str, name: &str, model: &[u8]| {
        zip(&[("libcore.so", &library(&[CORE, &strings(&[kernel])], &[])), (name, model)])
    };
    let apps: Files = &[
        ("a.ipa", &with("aten::add.out", "m", &sound)),
        ("b.ipa", &with("house::fuse.out", "m", &unsound)),
        ("c.ipa", &with("aten::add.out", "m.pte", b"version https://git-lfs.github.com/spec/v1\n")),
    ];
    let verdicts = Vec::from_iter(crate::audit(apps, MODEL_COMPAT).models.iter().map(|model| model.verdict));
    assert_eq!(verdicts, [Present, Present, Missing]);

    // The user of a library may bring the runtime for one.
    let audit = app("sdk.aar", &gguf("llama", "llama", "")).audit(&Policy::default()).unwrap();
    assert!(audit.models.is_empty() && audit.target.skipped[0].contains("sdk.aar!res/raw/m is a model"));
}

#[test]
fn an_emulator_s_library_does_not_answer_for_a_phone_s() {
    let model = Program { xnnpack: vec![NodeKind::XnnAdd(Box::default())], ..Program::default() }.bytes();
    let whole = library(&[CORE, XNNPACK, &strings(&["XNNFullyConnected", "XNNAdd"])], &[]);
    let (bare, other) = (library(&[CORE], &[]), library(&["void f() {}"], &[]));
    let built_for = |machine: u8, library: &[u8]| [&library[..18], &[machine], &library[19..]].concat();
    for (emulator, phone, expected) in
        [(&whole, &whole, Present), (&bare, &whole, Present), (&whole, &bare, Missing), (&whole, &other, Missing)]
    {
        let (emulator, phone) = (built_for(62, emulator), built_for(183, phone));
        let app = zip(&[("lib/x86_64/liba.so", &emulator), ("lib/arm64-v8a/liba.so", &phone), ("m.pte", &model)]);
        assert_eq!(crate::verdict(&[("app.apk", &app)], MODEL_COMPAT), expected);
    }
}

#[test]
fn only_a_split_without_libraries_takes_its_runtime_from_another_apk() {
    let model = Program { kernels: names(&["aten::add.out"]), ..Program::default() }.bytes();
    let with_runtime = zip(&[("lib/x86_64/liba.so", &library(&[CORE, &strings(&["aten::add.out"])], &[]))]);
    let other = library(&["void f() {}"], &[]);
    let split = [("m.pte", &model[..]), ("assets/tool", &other)];
    for (files, expected) in [(&split[..], Present), (&[split[0], ("lib/x86_64/libb.so", &other)], Missing)] {
        assert_eq!(crate::verdict(&[("a.apk", &with_runtime), ("b.apk", &zip(files))], MODEL_COMPAT), expected);
    }
}

#[test]
fn a_tokenizer_that_never_arrived_fails_its_app_and_a_bare_vocabulary_fails_only_there() {
    let library = reader(&["HFTokenizer"]);
    for failed in [&b""[..], b"version https://git-lfs.github.com/spec/v1\n"] {
        let app = zip(&[("lib/x86_64/liba.so", &library), ("assets/tokenizer.json", failed)]);
        assert_ne!(crate::verdict(&[("app.apk", &app)], MODEL_COMPAT), Present);
    }
    let llama = crate::fixtures::library(&[&strings(&LLAMA)], &[]);
    let vocabulary = Gguf { tensors: Vec::new(), ..Gguf::new("llama", "llama", "") }.bytes();
    let files = zip(&[("libllama.so", &llama), ("models/ggml-vocab.gguf", &vocabulary)]);
    let judged =
        |name| scan_bytes(name, &files).unwrap().audit(&Policy::default()).unwrap().checks.remove(MODEL_COMPAT);
    assert_eq!(["source.zip", "app.apk"].map(judged), [None, Some(Missing)]);
}
