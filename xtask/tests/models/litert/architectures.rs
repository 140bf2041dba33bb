//! Every decoder matches the reference on LiteRT-LM, or is refused with what it lacks.

use std::fs;

use modelcut_formats::litert::read::Summary;
use modelcut_manifests::Precision::{self, Fp16, Fp32, Int4, Int4G64, Int4Row, Int8};
use modelcut_manifests::export::{Encoder, ExportOptions, LayerPrecision};
use modelcut_manifests::smoke::Outcome;
use modelcut_manifests::{Calibration, Target};

use super::running::{on_litert, options};
use crate::catalogue::{decoders, hybrids, towers, variations};
use crate::gguf::{self, assert_refused};
use crate::harness::{Artifact, assert_check, assert_passed, checkpoint};
use crate::support::Tiny;
use crate::support::qwen35::QWEN35;

/// Each with the options that give its decoder alone.
pub fn every_decoder() -> impl Iterator<Item = (&'static str, tempfile::TempDir, ExportOptions)> {
    let all = decoders().into_iter().chain(hybrids()).chain(towers()).chain(variations());
    all.filter_map(|(name, tiny)| {
        let (folder, plain) = (checkpoint(&tiny), crate::harness::options(Fp32));
        let interface = modelcut_exporter::preview(folder.path(), &plain).unwrap().interface;
        let encoder = interface.image().map(|_| Encoder::Text);
        let options = ExportOptions { encoder, max_tokens: Some(64), prefill_chunk: Some(48), ..options(Fp32) };
        (interface.stop_tokens().is_some() && !name.starts_with("whisper")).then_some((name, folder, options))
    })
}

/// With the word table in the same form, and calibrated if it has four bits.
fn throughout(precision: Precision, options: &ExportOptions) -> ExportOptions {
    let layers = vec![LayerPrecision { pattern: "*".to_owned(), precision }];
    let calibration = if precision == Int4Row { Calibration::Auto } else { Calibration::None };
    ExportOptions { precision, layers, calibration, ..options.clone() }
}

fn passes(precisions: impl Fn(&str) -> &'static [Precision], on_gpu: bool) {
    for (name, folder, options) in every_decoder() {
        let mut cases = None;
        for &precision in precisions(name) {
            let mut artifact = on_litert(Artifact::from_folder(folder.path(), &throughout(precision, &options)));
            artifact.limits.compare_vulkan = Some(on_gpu);
            let result = artifact.smoke_against(cases.get_or_insert_with(|| artifact.cases()));
            assert_passed(&format!("{name} {precision}"), &result);
            if on_gpu {
                assert_check(&result, "vulkan-parity", Outcome::Pass, "");
            }
            println!("{name:24} {precision:10} {}", result.quality.unwrap());
        }
    }
}

#[test]
fn each_family_passes_and_each_form_of_weights() {
    let precisions = |name: &str| match name {
        "llama" => &[Fp16, Int4G64, Int4Row][..],
        "gemma4-text" => &[Int8],
        "gemma3" | "gemma3n-text" | "lfm2-biased" | "phi4" | "qwen3-biased" => &[Fp32],
        _ => &[],
    };
    passes(precisions, false);
}

#[test]
#[ignore = "takes a minute or more; docs/contributing.md has the command"]
fn every_decoder_passes_in_every_precision() {
    passes(|_| Target::Litert.precisions(), false);
}

#[test]
#[ignore = "needs a Vulkan driver that LiteRT-LM takes; docs/contributing.md has the command"]
fn each_family_and_form_passes_on_the_gpu() {
    let precisions = |name: &str| match name {
        "llama" => &[Fp16, Int8, Int4, Int4G64, Int4Row][..],
        "gemma3" | "gemma3n-text" | "gemma4-text" | "lfm2-biased" | "phi4" | "qwen3-biased" => &[Fp32],
        _ => &[],
    };
    passes(precisions, true);
}

#[test]
fn what_it_cannot_hold_is_refused_by_name() {
    let refused = |tiny: Tiny, words| assert_refused(checkpoint(&tiny).path(), &options(Int8), words);
    refused(Tiny::new("bert"), "`bert` is not exported for litert");
    refused(Tiny::new("whisper"), "`whisper` is not exported for litert");
    refused(Tiny::new("gemma4"), "image tower");
    let qwen35 = gguf::qwen35::checkpoint(QWEN35[0]);
    assert_refused(qwen35.path(), &options(Int8), "the operator `gated_delta_update`");
    let folder = checkpoint(&Tiny::new("llama"));
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    assert_refused(folder.path(), &options(Int8), "tokenizer.json");
}

/// The runtime would take either length for a placeholder, and rewrite it.
#[test]
fn a_prime_context_or_chunk_is_not_written_as_such() {
    let options = ExportOptions { max_tokens: Some(131 - 32), prefill_chunk: Some(13), ..options(Fp32) };
    let artifact = on_litert(Artifact::with_options(&Tiny::new("llama"), &options));
    assert!(Summary::read(&artifact.file).unwrap().defects().is_empty());
    assert_passed("primes", &artifact.smoke());
}

#[test]
fn heads_that_the_gpu_cannot_hold_keep_a_file_on_the_cpu() {
    let allows_gpu = |size: usize| {
        let artifact = Artifact::with_options(&Tiny::new("llama").set("head_dim", size), &options(Fp32));
        Summary::read(&artifact.file).unwrap().allows("gpu")
    };
    assert_eq!([24, 32].map(allows_gpu), [false, true]);
}
