//! An embedder gives the reference's vector, however its caller hands it the text.

use modelcut_manifests::Precision;
use modelcut_reference as reference;
use modelcut_runtime::{Executor, Tensor};
use modelcut_smoke::tasks::text_embedding::calls::{Rows, embed};
use modelcut_text::Tokenizer;
use serde_json::json;

use crate::exporting::{assert_refused, set_key};
use crate::harness::{Artifact, RUNTIME, checkpoint, host, options, relative_error};
use crate::support::Module::Pooling;
use crate::support::Tiny;
use crate::support::tokenizer::{self, PAD};

/// The ids and the mask with which each kind of caller asks for the vector of `text`.
fn calls(tokenizer: &mut Tokenizer, text: &str, max_tokens: usize) -> Vec<(&'static str, Vec<u32>, Vec<u32>)> {
    let cut = |ids: Vec<u32>| Vec::from_iter(ids.into_iter().take(max_tokens));
    tokenizer.truncate_to(None).unwrap();
    let (plain, chopped) = (cut(tokenizer.encode_plain(text).unwrap()), cut(tokenizer.encode(text).unwrap()));
    tokenizer.truncate_to(Some(max_tokens)).unwrap();
    let (whole, pad) = (tokenizer.encode(text).unwrap(), tokenizer.named_token("pad_token").unwrap());

    let padded = |ids: &[u32], with| cut([ids, &vec![with; max_tokens]].concat());
    let masked = |name, ids: &[u32], with| (name, padded(ids, with), padded(&vec![1; ids.len()], 0));
    let ones = |name, ids: Vec<u32>| (name, ids.clone(), vec![1; ids.len()]);
    let nonzero = |name, ids: Vec<u32>| (name, ids.clone(), ids.iter().map(|&id| u32::from(id != 0)).collect());
    vec![
        ones("whole", whole.clone()),
        masked("whole and padded", &whole, pad),
        masked("whole and padded with zeros", &whole, 0),
        nonzero("whole, with 0 masked", whole),
        ones("with the closing cut off", chopped),
        ones("plain", plain.clone()),
        masked("plain and padded", &plain, pad),
        ones("plain and padded, with no mask", padded(&plain, pad)),
        nonzero("plain, with 0 masked", plain),
    ]
}

/// Holds every way of calling the file to the reference.
pub fn assert_any_caller_is_right(artifact: &Artifact, executor: &dyn Executor, texts: &[&str], tolerance: f32) {
    let mut session = artifact.load_on(executor);
    let (folder, max_tokens) = (&artifact.checkpoint, artifact.export.interface.max_tokens().unwrap());
    let (mut tokenizer, model) = (Tokenizer::open(folder).unwrap(), reference::Embedder::load(folder, None).unwrap());
    let long = "Lengths around the limit are where a closing token is lost. ".repeat(max_tokens / 16);
    let lengths = [0, 1, 5].into_iter().chain(max_tokens - 3..max_tokens + 2);
    for text in lengths.map(|length| &long[..length]).chain(texts.iter().copied()) {
        let calls = calls(&mut tokenizer, text, max_tokens);
        let expected = model.embed(&calls[0].1).unwrap();
        for (caller, ids, mask) in calls {
            let found = session.call("forward", &[Tensor::row(ids), Tensor::row(mask)]);
            let found = found.unwrap_or_else(|failure| panic!("{text:?}, {caller}: {failure}")).into_row().unwrap();
            let error = relative_error(&found.values, &expected);
            assert!(error < tolerance, "{} on {text:?}, {caller}: {error}", artifact.export.architecture);
        }
    }
}

pub fn families() -> [Tiny; 5] {
    let pooled = Tiny::new("bert").modules(&[Pooling(&["cls_token", "max_tokens", "mean_sqrt_len_tokens"])]);
    let [roberta, distilbert, mpnet, clip] = ["roberta", "distilbert", "mpnet", "clip_text_model"].map(Tiny::new);
    [pooled, roberta, distilbert, mpnet, clip]
}

fn assert_right(artifact: &Artifact, texts: &[&str]) {
    assert_any_caller_is_right(artifact, &*RUNTIME, texts, 1e-4);
}

#[test]
fn every_family_gives_one_vector_with_or_without_its_special_tokens() {
    // The id of `<s>` is 0.
    let texts = ["a<s>b", "a<s>", "a<pad>b", "a</s>b", "a</s>"];
    families().iter().for_each(|tiny| assert_right(&Artifact::of(tiny, Precision::Fp32), &texts));
}

#[test]
fn the_kernels_that_place_them_are_right_in_the_apps_old_libraries_too() {
    let artifact = Artifact::of(&Tiny::new("roberta"), Precision::Fp32);
    for version in ["0.5.15", "0.8.5"] {
        assert_any_caller_is_right(&artifact, &host(version, "x86_64"), &["a<s>b"], 1e-4);
    }
}

#[test]
fn the_special_tokens_are_the_tokenizers_own_however_many() {
    let words = ["<s>", "</s>", "<unk>", "<|user|>", "<|assistant|>"];
    let special = |word: &str| json!({ "SpecialToken": { "id": word, "type_id": 0 } });
    let ids = [tokenizer::BEGIN, tokenizer::END, 3, 4, tokenizer::ASSISTANT];
    let named = |(word, id): (&str, u32)| (word.into(), json!({ "id": word, "ids": [id], "tokens": [word] }));
    let named: serde_json::Map<_, _> = words.into_iter().zip(ids).map(named).collect();
    // The last pads with id 0, as BERT does.
    for (opening, closing, pad) in
        [(0..1, 0..0, "<pad>"), (0..0, 1..2, "<pad>"), (3..5, 1..3, "<pad>"), (3..4, 1..2, "<s>")]
    {
        let folder = checkpoint(&Tiny::new("bert"));
        let mut single: Vec<_> = words[opening].iter().copied().map(special).collect();
        single.push(json!({ "Sequence": { "id": "A", "type_id": 0 } }));
        single.extend(words[closing].iter().copied().map(special));
        let processor = json!({
            "type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": named,
        });
        set_key(&folder.path().join("tokenizer.json"), "post_processor", processor);
        set_key(&folder.path().join("tokenizer_config.json"), "pad_token", pad.into());
        assert_right(&Artifact::from_folder(folder.path(), &options(Precision::Fp32)), &["a<s>b"]);
    }
}

#[test]
fn padding_costs_no_bit_of_the_result() {
    let session = &mut Artifact::of(&Tiny::new("bert"), Precision::Int8).load();
    assert_eq!(Rows::padded(&[9, 10], PAD, 30).call(session).unwrap().values, embed(session, &[9, 10]).unwrap().values);
}

#[test]
fn an_embedder_without_its_tokenizer_is_refused() {
    let folder = checkpoint(&Tiny::new("bert"));
    std::fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    assert_refused(folder.path(), &options(Precision::Fp32), "names the special tokens");
}
