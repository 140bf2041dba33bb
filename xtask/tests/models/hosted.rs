//! Files on the Android libraries that react-native-executorch ships.

use modelcut_manifests::{Precision, Target};
use modelcut_runtime::{Executor, Lack, Tensor, Value};
use modelcut_smoke::cosine;
use modelcut_smoke::tasks::text_embedding::calls::embed;

use crate::graphs::bounded;
use crate::harness::{Artifact, SHIPPED, assert_passed, host, relative_error};
use crate::support::Tiny;
use crate::support::onnx::{F32, Graph};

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

/// That library plans a delegate's memory by the sizes of its first call.
#[test]
fn a_first_call_at_the_smallest_size_spoils_no_later_one() {
    let gated = Graph::new().input("x", F32, "1,3,h,w").weight("filter", &[3, 3, 1, 1]).node("Conv", "x,filter", "a");
    let gated = gated.node("GlobalAveragePool", "a", "mean").node("Mul", "mean,a", "y").output("y", F32, "*");
    let image = |side: usize| {
        vec![Tensor::F32 {
            shape: vec![1, 3, side, side],
            data: (0..3 * side * side).map(|it| (it as f32).sin()).collect(),
        }]
    };
    let tokens = |count: u32| vec![Tensor::row(3..3 + count), Tensor::position(0)];
    for (artifact, calls) in [
        (Artifact::of(&Tiny::new("llama"), Precision::Fp32), [tokens(1), tokens(12)]),
        (Artifact::of_graph(&gated, &bounded("h=1..8 w=1..8")), [image(1), image(5)]),
    ] {
        let [found, expected] = [artifact.load_on(&*SHIPPED), artifact.load()].map(|mut session| {
            session.call("forward", &calls[0]).unwrap();
            match session.call("forward", &calls[1]).unwrap().values.remove(0) {
                Value::Tensor(Tensor::F32 { data, .. }) => data,
                other => panic!("{other:?}"),
            }
        });
        assert!(relative_error(&found, &expected) < 1e-5, "{}", artifact.export.architecture);
    }
}
