//! Files on the Android libraries that react-native-executorch ships.

use modelcut_manifests::{Precision, Target};
use modelcut_runtime::{Executor, Lack};
use modelcut_smoke::cosine;
use modelcut_smoke::tasks::text_embedding::calls::embed;

use crate::harness::{Artifact, SHIPPED, assert_passed, host};
use crate::support::Tiny;

#[test]
fn an_embedder_and_a_decoder_pass_on_the_shipped_library() {
    for model_type in ["bert", "llama"] {
        assert_passed(model_type, &Artifact::of(&Tiny::new(model_type), Precision::Int4).smoke_on(&*SHIPPED));
    }
}

/// Between them, these have both sizes of `EValue` and both kinds of tokenizer.
#[test]
fn older_versions_are_hosted() {
    let artifact = Artifact::of(&Tiny::new("bert"), Precision::Int8);
    for (version, has_tokenizer) in [("0.5.15", false), ("0.8.5", true)] {
        let hosted = host(version, "x86_64");
        assert_eq!((hosted.has_tokenizer(), hosted.lacks(Target::Vulkan)), (has_tokenizer, Some(Lack::Backend)));
        assert_passed(version, &artifact.smoke_on(&hosted));
    }
}

#[test]
fn the_arm64_library_agrees_with_the_sdk() {
    let (artifact, hosted) = (Artifact::of(&Tiny::new("bert"), Precision::Int8), host("0.9.2", "arm64-v8a"));
    let [found, expected] = [artifact.load_on(&hosted), artifact.load()]
        .map(|mut session| embed(&mut session, &[5, 9, 30, 11, 8]).unwrap().values);
    assert!(cosine(&found, &expected) > 0.9999);
}
