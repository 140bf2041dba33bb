//! Every architecture in every precision passes the smoke test at the built-in floors.

use std::num::NonZeroUsize;

use candle_core::{Device, Tensor};
use modelcut_manifests::export::{ExportOptions, LayerPrecision};
use modelcut_manifests::smoke::{Outcome, Quality};
use modelcut_manifests::{Calibration, Precision};

use crate::catalogue::{decoders, embedders, hybrids, towers};
use crate::harness::{Artifact, assert_check, assert_passed, change_tensors, checkpoint, options};
use crate::support::Tiny;

fn passes_in_every_precision(catalogue: Vec<(&str, Tiny)>) {
    let calibrated = ExportOptions { calibration: Calibration::Auto, ..options(Precision::Int4) };
    let variants: Vec<_> =
        modelcut_manifests::Target::Xnnpack.precisions().iter().copied().map(options).chain([calibrated]).collect();
    for (name, tiny) in catalogue {
        let (folder, mut cases) = (checkpoint(&tiny), None);
        for options in &variants {
            let artifact = Artifact::from_folder(folder.path(), options);
            let result = artifact.smoke_against(cases.get_or_insert_with(|| artifact.cases()));
            let name = format!("{name} {} (calibration {})", options.precision, options.calibration);
            assert_passed(&name, &result);
            println!("{name:45} {}", result.quality.unwrap());
        }
    }
}

#[test]
fn embedders_pass() {
    passes_in_every_precision(embedders());
}

#[test]
fn decoders_pass() {
    passes_in_every_precision(decoders());
}

#[test]
fn towers_and_hybrids_pass_in_int8() {
    for (name, tiny) in towers().into_iter().chain(hybrids()) {
        assert_passed(name, &Artifact::of(&tiny, Precision::Int8).smoke());
    }
}

#[test]
#[ignore = "takes a minute or more; docs/contributing.md has the command"]
fn towers_pass_in_every_precision() {
    passes_in_every_precision(towers());
}

#[test]
#[ignore = "takes a minute or more; docs/contributing.md has the command"]
fn hybrids_pass_in_every_precision() {
    passes_in_every_precision(hybrids());
}

/// Each pair of changes gives an equal model, in which every other column of a layer is a quarter as large.
#[test]
fn a_model_whose_channels_are_out_of_balance_is_calibrated_as_well() {
    let divergence = |factor: f32| {
        let folder = checkpoint(&Tiny::new("llama"));
        for (writer, reader) in [("up_proj.weight", "down_proj.weight"), ("v_proj.weight", "o_proj.weight")] {
            let factors = |count| Tensor::from_iter((0..count).map(|at| [1.0, factor][at % 2]), &Device::Cpu);
            change_tensors(folder.path(), writer, |it| it.broadcast_mul(&factors(it.dim(0)?)?.unsqueeze(1)?));
            change_tensors(folder.path(), reader, |it| it.broadcast_div(&factors(it.dim(1)?)?));
        }
        let calibrated =
            ExportOptions { calibration: Calibration::Auto, max_tokens: Some(64), ..options(Precision::Int4) };
        match Artifact::from_folder(folder.path(), &calibrated).smoke().quality {
            Some(Quality::Divergence { kl, .. }) => kl,
            other => panic!("{other:?}"),
        }
    };
    let [even, uneven] = [1.0, 4.0].map(divergence);
    assert!(uneven < 1.4 * even, "{uneven} against {even}");
}

#[test]
fn several_threads_pass() {
    for model_type in ["bert", "llama"] {
        let mut artifact = Artifact::of(&Tiny::new(model_type), Precision::Int8);
        artifact.limits.threads = NonZeroUsize::new(3);
        assert_passed(model_type, &artifact.smoke());
    }
}

#[test]
fn unusual_lengths_pass() {
    for (max_tokens, prefill_chunk) in [(4, 4), (33, 1), (40, 7), (160, 160)] {
        let options = ExportOptions {
            max_tokens: Some(max_tokens),
            prefill_chunk: Some(prefill_chunk),
            ..options(Precision::Fp32)
        };
        let result = Artifact::with_options(&Tiny::new("llama"), &options).smoke();
        assert_passed(&format!("a context of {max_tokens} in chunks of {prefill_chunk}"), &result);
    }
    for max_tokens in [3, 5, 13] {
        let options = ExportOptions { max_tokens: Some(max_tokens), ..options(Precision::Fp32) };
        assert_passed(&format!("{max_tokens} tokens"), &Artifact::with_options(&Tiny::new("bert"), &options).smoke());
    }
}

#[test]
fn layers_that_the_user_overrides_may_differ_from_the_label() {
    let layers = vec![LayerPrecision { pattern: "*.down_proj".to_owned(), precision: Precision::Int8 }];
    let result =
        Artifact::with_options(&Tiny::new("llama"), &ExportOptions { layers, ..options(Precision::Int4) }).smoke();
    assert_passed("overridden", &result);
    assert_check(&result, "label", Outcome::Pass, "49152 of 61440 layer weights are 8da4w");
}
