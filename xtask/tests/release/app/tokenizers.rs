//! The bundled `tokenizer.json`, read by a caller that changes none of its settings.

use std::sync::LazyLock;

use modelcut_audit::{Package, Sources};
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

/// The app's own tokenizer must misread `texts` with a file as it was saved, and read them right as it is bundled.
fn assert_mended(saved: &Value, interface: &Interface, texts: &[&str], then: impl Fn(&AppTokenizer)) {
    let project = Project::empty();
    project.write("tokenizer.json", saved.to_string());
    project.write(
        "bundled.json",
        bundled::tokenizer(&project.path(""), interface, bundled::Accents::SpelledOut).unwrap().to_string(),
    );
    let ids =
        |tokenizer: &AppTokenizer| Vec::from_iter(texts.iter().map(|text| tokenizer.encode(text, false).unwrap()));
    let read = |name| AppTokenizer::read(&project.path(name)).unwrap();
    let hosted = |name| SHIPPED.tokenizer(&project.path(name), &Limits::default()).unwrap();
    let (expected, mended) = (ids(&read("tokenizer.json")), hosted("bundled.json"));
    assert!(mended.is_shipped());
    assert_ne!(ids(&hosted("tokenizer.json")), expected);
    assert_eq!([ids(&mended), ids(&read("bundled.json"))], [expected.clone(), expected]);
    then(&mended);
}

static SHIPPED: LazyLock<Hosted> = LazyLock::new(|| {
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
    let embedder = Interface::TextEmbedding { max_tokens: 10_000, width: 1, pooling: None };
    assert_mended(
        &saved,
        &embedder,
        &["Crème Brûlée, Tiếng Việt", "किताब", "ভালো", "がっこう 学校", &syllables],
        |_| {},
    );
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
    assert_mended(&saved, &decoder, &Vec::from_iter(runs.iter().map(String::as_str)), |tokenizer| {
        assert_eq!(tokenizer.decode(&[byte(b' '), byte(0xc3)], false).unwrap(), " \u{fffd}");
    });
}
