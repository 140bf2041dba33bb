//! The bundled `tokenizer.json`, read by a caller that changes none of its settings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use modelcut_audit::{Package, PackageSpec, Sources};
use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::export::Interface;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::smoke::Limits;
use modelcut_runtime::android::{Hosted, Processor};
use modelcut_runtime::{AppTokenizer, Executor};
use modelcut_smoke as smoke;
use modelcut_text::{Tokenizer, bundled, read_json};
use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::project::{CACHE, Project};
use crate::support::Tiny;
use crate::support::tokenizer::{IMAGE, PARIS, byte};

/// Releases a checkpoint whose tokenizer was saved as it was trained: padding, and cutting from the left.
fn bundled(project: &Project) -> impl Fn(&str) -> Vec<u32> + use<> {
    let mut saved = project.json("tiny/tokenizer.json");
    saved["truncation"] = json!({ "direction": "Left", "max_length": 16, "strategy": "LongestFirst", "stride": 0 });
    saved["padding"] = json!({
        "strategy": { "Fixed": 16 }, "direction": "Right", "pad_to_multiple_of": null,
        "pad_id": 1, "pad_type_id": 0, "pad_token": "<pad>",
    });
    project.write("tiny/tokenizer.json", saved.to_string()).run("release", 0);
    let tokenizer: tokenizers::Tokenizer = read_json(&project.path("dist/v1/tiny/tokenizer.json")).unwrap();
    move |text| tokenizer.encode(text, false).unwrap().get_ids().to_vec()
}

#[test]
fn an_embedders_tokenizer_cuts_at_the_limit_does_not_pad_and_lower_cases() {
    let project = Project::embedder();
    let encode = bundled(project.write("tiny/sentence_bert_config.json", r#"{"do_lower_case": true}"#));
    assert_eq!(encode("Hi"), [byte(b'h'), byte(b'i')]);
    assert_eq!(encode(&("a".repeat(48) + "z")), [byte(b'a'); 48]);
}

#[test]
fn a_decoders_tokenizer_neither_pads_nor_cuts() {
    let encode = bundled(&Project::of(&Tiny::new("llama")));
    assert_eq!((encode("Hi").len(), encode(&"a".repeat(500)).len()), (2, 500));
}

#[test]
fn only_the_start_of_a_long_text_is_read() {
    let mut tokenizer = Tokenizer::open(&Project::embedder().path("tiny")).unwrap();
    let text = "née ".repeat(2_000_000);
    assert!(tokenizer.start_of(&text, 48).unwrap().len() < 50_000);
    assert!(tokenizer.start_of(&text, 100_000).unwrap().len() > 100_000);
    tokenizer.truncate_to(Some(48)).unwrap();
    assert_eq!(tokenizer.encode(&text).unwrap(), tokenizer.encode(&text[..100]).unwrap());
}

const EMBEDDER: Interface = Interface::TextEmbedding { max_tokens: 10_000, width: 1, pooling: None };

/// The app's own tokenizer must misread `texts` with a file as it was saved, and read them right as it is bundled.
#[track_caller]
fn assert_mended(saved: &Value, interface: &Interface, texts: &[&str]) -> AppTokenizer {
    let project = Project::empty();
    project.write("tokenizer.json", saved.to_string());
    let files = bundled::files(&project.path(""), interface, bundled::Reader::App).unwrap();
    project.write("bundled.json", files.tokenizer.to_string());
    let ids = |tokenizer: &AppTokenizer| Vec::from_iter(texts.iter().map(|text| tokenizer.encode(text, false).ok()));
    let hosted = |name| SHIPPED.tokenizer(&project.path(name), &Limits::default()).unwrap();
    let expected = ids(&AppTokenizer::in_rust(&project.path("tokenizer.json")).unwrap());
    assert_ne!(ids(&hosted("tokenizer.json")), expected, "{texts:?}");
    let (file, mended) = (project.path("bundled.json"), hosted("bundled.json"));
    assert!(mended.is_shipped() && expected.iter().all(Option::is_some));
    for tokenizer in [&mended, &AppTokenizer::in_rust(&file).unwrap(), &AppTokenizer::read(&file).unwrap()] {
        assert_eq!(ids(tokenizer), expected, "{texts:?}");
    }
    mended
}

pub static SHIPPED: LazyLock<Hosted> = LazyLock::new(|| {
    let cache = Cache::at(CACHE);
    let (fetcher, target) = (Fetcher::new(&cache, &Silent), "npm:react-native-executorch@0.9.2".parse().unwrap());
    let package = Package::scan(&target, None, &Ledger::load(&[]).unwrap(), &Sources::new(&fetcher)).unwrap();
    let runtimes = package.runtimes();
    let native = runtimes.iter().find(|it| Processor::of(&it.abi()).is_ok_and(Processor::is_native)).unwrap();
    smoke::host(native, "the app", &fetcher).unwrap().unwrap()
});

/// The tokenizer of the tiny checkpoints, which spells any text in bytes.
fn in_bytes() -> Value {
    Project::of(&Tiny::new("llama")).json("tiny/tokenizer.json")
}

#[test]
fn the_apps_own_tokenizer_strips_accents_and_nothing_else() {
    let mut saved = in_bytes();
    saved["normalizer"] = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true,
    });
    let syllables = String::from_iter(('가'..='힣').step_by(11));
    assert_mended(&saved, &EMBEDDER, &["Crème Brûlée, Tiếng Việt", "किताब", "ভালো", "がっこう 学校", &syllables]);
}

#[test]
fn the_apps_own_tokenizer_takes_the_longest_run_of_line_ends_and_decodes_half_a_character() {
    let (mut saved, runs) = (in_bytes(), Vec::from_iter((1..=8).map(|length| "\n".repeat(length))));
    for (run, id) in runs.iter().zip(IMAGE..) {
        let mut added = saved["added_tokens"][PARIS as usize].clone();
        (added["id"], added["content"], saved["model"]["vocab"][run]) = (id.into(), run.as_str().into(), id.into());
        saved["added_tokens"].as_array_mut().unwrap().push(added);
    }
    saved["model"]["merges"] = runs[..7].iter().rev().map(|run| json!([run, "\n"])).collect();
    let strip = json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 });
    saved["decoder"]["decoders"].as_array_mut().unwrap().push(strip);
    let decoder = Interface::TextGeneration { context: 8, prefill_chunk: 8, vocabulary: 272, stop_tokens: vec![2] };
    let mended = assert_mended(&saved, &decoder, &Vec::from_iter(runs.iter().map(String::as_str)));
    assert_eq!(mended.decode(&[byte(b' '), byte(0xc3)], false).unwrap(), " \u{fffd}");
}

#[test]
fn the_apps_own_tokenizer_normalizes_and_splits_as_tokenizers_does() {
    let in_parts = "Cafe\u{301} \u{1112}\u{1161}\u{11ab} か\u{3099}";
    let composed = ["बाज\u{93c}ार \u{95b}", "ভালো", "கொண்டு", "ಕೋಡು", "ש\u{5b8}\u{5c1}לו\u{5b9}ם", in_parts];
    let cases: [(&str, &str, &[&str]); 8] = [
        ("normalizer", "NFC", &composed),
        ("normalizer", "NFKC", &["ﬁve m², ＡＢ ｶﾞ", composed[0], in_parts]),
        ("normalizer", "NFD", &["Crème 한국"]),
        ("normalizer", "NFKD", &["ﬁve Crème"]),
        ("normalizer", "StripAccents", &["Crème e\u{301} 한국"]),
        ("normalizer", "Lowercase", &["İstanbul"]),
        ("normalizer", "Nmt", &["a\tb\r\nc\u{a0}d\u{ad}e\u{1}f\u{200d}"]),
        ("pre_tokenizer", "Whitespace", &["été\u{a0}! किताब"]),
    ];
    let plain = in_bytes();
    for (place, step, texts) in cases {
        let mut saved = plain.clone();
        saved[place] = json!({ "type": step });
        assert_mended(&saved, &EMBEDDER, texts);
    }
}

fn added(id: usize, content: &str, flags: &[&str]) -> Value {
    let mut token = json!({ "id": id, "content": content });
    for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
        token[flag] = flags.contains(&flag).into();
    }
    token
}

fn numbered(tokens: impl IntoIterator<Item = String>) -> Value {
    tokens.into_iter().zip(0..).collect::<BTreeMap<_, u32>>().into_iter().collect()
}

fn word_piece() -> Value {
    let letters = ('!'..='~').flat_map(|letter| [letter.to_string(), format!("##{letter}")]);
    json!({
        "added_tokens": [added(0, "[UNK]", &["special"])],
        "normalizer": { "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            "vocab": numbered(["[UNK]".to_owned()].into_iter().chain(letters)),
        },
    })
}

#[test]
fn the_apps_own_tokenizer_finds_the_words_that_a_fine_tune_has_added() {
    let mut saved = word_piece();
    let words = [("Covid", ""), ("covid-19", ""), ("dose", "single_word")];
    let words = words.iter().zip(189..).map(|((word, flag), id)| added(id, word, &["normalized", flag]));
    saved["added_tokens"].as_array_mut().unwrap().extend(words);
    assert_mended(&saved, &EMBEDDER, &["COVID, cövid", "post-Covid-19", "an overdose", "a DOSE."]);

    let saved = json!({
        "added_tokens": [added(0, "<unk>", &["special"]), added(4, "dose", &["normalized"])],
        "pre_tokenizer": { "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true },
        "model": { "type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0.0], ["▁", -1.0], ["a", -2.0], ["▁a", -2.0]] },
    });
    assert_mended(&saved, &EMBEDDER, &["a dose a"]);
}

/// Byte-level BPE that splits by `pattern`, with a token for each byte and then `tokens`.
fn byte_level(pattern: &str, tokens: impl IntoIterator<Item = String>, merges: Value) -> Value {
    let bytes = BTreeSet::from_iter(ByteLevel::alphabet()).into_iter().map(String::from);
    let step = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false });
    let split = json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Removed", "invert": true });
    json!({
        "added_tokens": [], "pre_tokenizer": { "type": "Sequence", "pretokenizers": [split, step] }, "decoder": step,
        "model": { "type": "BPE", "vocab": numbered(bytes.chain(tokens)), "merges": merges },
    })
}

#[test]
fn the_apps_own_tokenizer_ends_clips_words_with_their_suffix() {
    let ends = BTreeSet::from_iter(ByteLevel::alphabet()).into_iter().map(|letter| format!("{letter}</w>"));
    let tokens = ends.chain(["at</w>", "at", "cat</w>", "'s</w>", "!!</w>"].map(str::to_owned));
    let merges = json!([["a", "t</w>"], ["a", "t"], ["c", "at</w>"], ["'", "s</w>"], ["!", "!</w>"]]);
    let mut saved = byte_level(r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+", tokens, merges);
    saved["model"]["end_of_word_suffix"] = "</w>".into();
    let texts = ["a cat", "cats", "the cat's 12 hats!!", "it’s\u{a0}“été”, 'so'\r\n", "!'s 🎂🎉 किताब", "a,"];
    assert_mended(&saved, &EMBEDDER, &texts);
}

#[test]
fn the_apps_own_tokenizer_takes_a_word_whole_that_llama_3_cannot_merge() {
    let pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let mut saved = byte_level(pattern, ["ĠViá»ĩt", "tea", "Vi"].map(str::to_owned), json!([["V", "i"]]));
    saved["model"]["ignore_merges"] = true.into();
    let texts = ["Tiếng Việt.", "a Việtnam Việttea", "tea", "a tea teatea stea (tea \"tea\" 1tea\ntea\ttea ..tea"];
    let mended = assert_mended(&saved, &EMBEDDER, &texts);
    assert_eq!(mended.decode(&mended.encode(texts[0], false).unwrap(), false).unwrap(), texts[0]);
}

#[test]
fn the_settings_beside_a_tokenizer_overrule_it_as_in_transformers() {
    let project = Project::empty();
    project.write("tokenizer.json", word_piece().to_string());
    let tokens = |config: Value, text: &str| {
        project.write("tokenizer_config.json", config.to_string());
        let files = bundled::files(&project.path(""), &EMBEDDER, bundled::Reader::App).unwrap();
        project.write("bundle/tokenizer.json", files.tokenizer.to_string());
        project.write("bundle/tokenizer_config.json", files.config.to_string());
        let [saved, bundled] =
            ["", "bundle"].map(|it| Tokenizer::open(&project.path(it)).unwrap().encode(text).unwrap());
        assert_eq!(saved, bundled);
        saved
    };
    assert_eq!(tokens(json!({}), "A"), [129]);
    assert_eq!(tokens(json!({ "tokenizer_class": "BertTokenizer", "do_lower_case": false }), "A"), [65]);
    assert_eq!(tokens(json!({ "tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": false }), "A"), [129]);
    assert_eq!(tokens(json!({ "strip_accents": false }), "á"), [0]);
    assert_eq!(
        tokens(json!({ "added_tokens_decoder": { "189": added(189, "dose", &["normalized"]) } }), "Dose"),
        [189]
    );
}

#[test]
fn a_damaged_table_of_replacements_is_an_error_and_no_panic() {
    let project = Project::embedder();
    // Not base64, cut short, without a trie, and with a node that leads outside it.
    for table in [json!(null), json!("?"), json!("AAQAAA=="), json!("AAAAAA=="), json!("BAAAAAAAEAA=")] {
        let mut saved = project.json("tiny/tokenizer.json");
        saved["normalizer"] = json!({ "type": "Precompiled", "precompiled_charsmap": table });
        project.write("tiny/tokenizer.json", saved.to_string());
        let stderr = project.run("release", 2).stderr;
        assert!(stderr.contains("`precompiled_charsmap` is damaged") && !stderr.contains("panic"), "{stderr}");
    }
}

#[test]
fn a_package_is_asked_which_steps_its_tokenizer_has() {
    let cache = Cache::at(CACHE);
    let fetcher = Fetcher::new(&cache, &Silent);
    for (version, is_lacking) in [("0.8.5", true), ("0.9.2", false)] {
        // As a file, which names no version.
        let file = fetcher.npm("react-native-executorch", version, None).unwrap().path;
        let package =
            Package::scan(&PackageSpec::Path(file), None, &Ledger::load(&[]).unwrap(), &Sources::new(&fetcher));
        assert_eq!(package.unwrap().lacks_tokenizer_step("PrecompiledNormalizer"), is_lacking);
    }
}
