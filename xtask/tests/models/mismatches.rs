//! Checkpoints whose parts do not fit together, or leave something open.

use std::fs;
use std::os::unix::fs::symlink;

use modelcut_fetch::{Cache, Checkpoint, Fetcher, Freshness};
use modelcut_io::progress::Silent;
use modelcut_manifests::Precision::{Fp16, Fp32, Int8};
use modelcut_manifests::export::{ExportOptions, Pooling};
use modelcut_manifests::smoke::Outcome;
use modelcut_smoke::tasks::text_embedding::calls::embed;
use serde_json::{Value, json};

use crate::exporting::{assert_refused, set_key};
use crate::harness::{Artifact, CACHE, assert_check, assert_passed, change_tensors, checkpoint, options};
use crate::support::{Module, Tiny};

#[test]
fn a_tokenizer_with_other_ids_is_refused_unless_the_table_is_untrained() {
    let source = "sentence-transformers/all-MiniLM-L6-v2".parse().unwrap();
    let minilm = Checkpoint::fetch(&source, Freshness::Recent, &Silent).unwrap().dir;
    modelcut_exporter::preview(&minilm, &options(Int8)).unwrap();

    // The same words, as many, and all but the special ones four places on: MPNet's tokenizer differs so.
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(minilm.join("tokenizer.json")).unwrap()).unwrap();
    for id in tokenizer["model"]["vocab"].as_object_mut().unwrap().values_mut() {
        *id = id.as_u64().map(|id| if id < 1000 { id } else { 1000 + (id - 996) % 29_522 }).into();
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.json", "model.safetensors", "modules.json", "1_Pooling"] {
        symlink(minilm.join(name), folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    assert_refused(folder.path(), &options(Int8), "tokenizer.json: it does not belong to this model");

    // One with fewer words, all of which have a row.
    let url = "https://huggingface.co/google-bert/bert-base-cased/resolve/main/tokenizer.json";
    let sha256 = "5b3360be30cdf39081153cf9d30bfb0503c011462fc9f77f097127c83ef0f4d9".parse().ok();
    let cased = Fetcher::new(&Cache::at(&*CACHE), &Silent).url(url, sha256).unwrap().path;
    fs::copy(cased, folder.path().join("tokenizer.json")).unwrap();
    assert_refused(folder.path(), &options(Int8), "tokenizer.json: it does not belong to this model");

    let random = checkpoint(&Tiny::new("bert").set("vocab_size", 30_522));
    fs::write(random.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    modelcut_exporter::preview(random.path(), &options(Int8)).unwrap();
}

#[test]
fn pooling_is_the_checkpoints_or_the_users_and_never_a_guess() {
    let with = |pooling| ExportOptions { pooling: Some(pooling), ..options(Fp32) };
    let vector = |artifact: &Artifact| embed(&mut artifact.load(), &[9, 10, 11]).unwrap().values;
    let bare = checkpoint(&Tiny::new("bert").modules(&[]));
    assert_refused(bare.path(), &options(Fp32), "set `pooling`");
    let modes: [(_, &[&str]); 3] =
        [(Pooling::Mean, &["mean_tokens"]), (Pooling::Cls, &["cls_token"]), (Pooling::Max, &["max_tokens"])];
    for (pooling, flags) in modes {
        let chosen = Artifact::from_folder(bare.path(), &with(pooling));
        assert_passed(pooling.name(), &chosen.smoke());
        assert_eq!(vector(&chosen), vector(&Artifact::of(&Tiny::new("bert").modules(&[Module::Pooling(flags)]), Fp32)));
    }

    let folder = checkpoint(&Tiny::new("bert"));
    assert_refused(folder.path(), &with(Pooling::Cls), "already says how the model pools");
    set_key(&folder.path().join("1_Pooling/config.json"), "pooling_mode_mean_tokens", json!(false));
    assert_refused(folder.path(), &options(Fp32), "must name one of");
    for model_type in ["lfm2", "clip_text_model"] {
        assert_refused(checkpoint(&Tiny::new(model_type)).path(), &with(Pooling::Mean), "no choice of pooling");
    }
}

#[test]
fn an_outlier_neuron_beyond_the_range_of_fp16_is_kept_in_fp32() {
    let folder = checkpoint(&Tiny::new("bert"));
    change_tensors(folder.path(), "0.output.dense.weight", |weights| {
        weights.slice_assign(&[0..1, 0..1], &candle_core::Tensor::new(&[[1e5f32]], weights.device())?)
    });
    let result = Artifact::from_folder(folder.path(), &options(Int8)).smoke();
    assert_check(&result, "contrast", Outcome::Pass, "cosine 0.9");
    // The layer that the checkpoint has is the one to name.
    assert_refused(folder.path(), &options(Fp16), "`encoder.layer.0.output.dense.weight` holds a weight of 100000");
}
