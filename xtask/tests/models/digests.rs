//! The SHA-256 of every tiny export, so that no change to the exporter alters a file unnoticed.
//!
//! Where bytes change on purpose, the failing test writes the new list and names the command that records it.

use std::fs;
use std::path::Path;

use candle_core::{Device, Tensor};
use modelcut_formats::gguf::projector_path;
use modelcut_io::progress::Silent;
use modelcut_manifests::export::{ExportOptions, ExportRecord};
use modelcut_manifests::{Calibration, Digest, Precision, Target};

use crate::harness::{change_tensors, checkpoint, options, repository};
use crate::support::Tiny;
use crate::support::qwen35::QWEN35;
use crate::{gguf, litert, vulkan};

/// A line for each file that was written: what it is, and its digest.
#[derive(Default)]
struct Listing(String);

impl Listing {
    fn add(&mut self, name: &str, folder: &Path, options: &ExportOptions) -> Option<ExportRecord> {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("model").with_extension(options.backend.format().extension());
        let record = modelcut_exporter::export(folder, options, &file, &Silent).ok();
        let digest = |file: &Path| fs::read(file).ok().map(|bytes| Digest::of(bytes).to_string());
        let label = format!("{} {} {}", name.replace(' ', "-"), options.backend, options.precision);
        self.0 += &format!("{label} {}\n", digest(&file).as_deref().unwrap_or("refused"));
        self.0.extend(digest(&projector_path(&file)).map(|digest| format!("{label} projector {digest}\n")));
        record
    }

    fn add_every_precision(&mut self, name: &str, folder: &Path, backend: Target) {
        for &precision in backend.precisions() {
            self.add(name, folder, &ExportOptions { backend, ..options(precision) });
        }
    }

    #[track_caller]
    fn assert_recorded_in(&self, name: &str) {
        let file = repository().join("xtask/tests/models/digests").join(name);
        let recorded = fs::read_to_string(&file).unwrap_or_default();
        if recorded.lines().eq(self.0.lines()) {
            return;
        }
        let new = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::write(&new, &self.0).unwrap();
        let changed = Vec::from_iter(self.0.lines().filter(|line| recorded.lines().all(|old| old != *line)));
        panic!(
            "the list is not as recorded, and {} of its lines are new:\n{}\n\
             If that is meant, say why in the commit, and run: cp {} {}",
            changed.len(),
            changed.join("\n"),
            new.display(),
            file.display()
        );
    }
}

#[test]
fn executorch_files_have_their_recorded_digests() {
    let mut listing = Listing::default();
    for (name, tiny) in vulkan::every_architecture() {
        let folder = checkpoint(&tiny);
        for backend in [Target::Xnnpack, Target::Vulkan] {
            listing.add_every_precision(name, folder.path(), backend);
        }
    }
    for (name, folder, options) in [Precision::Fp16, Precision::Int4].into_iter().flat_map(vulkan::awkward) {
        listing.add(name, folder.path(), &options);
    }
    // Random weights have no outliers of their own.
    let outliers = checkpoint(&Tiny::new("bert"));
    let gains = Tensor::from_iter((0..96).map(|neuron| if neuron == 5 { 64f32 } else { 1.0 }), &Device::Cpu).unwrap();
    change_tensors(outliers.path(), "0.output.dense.weight", |weights| weights.broadcast_mul(&gains));
    listing.add_every_precision("bert-outliers", outliers.path(), Target::Xnnpack);
    listing.assert_recorded_in("executorch.txt");
}

#[test]
fn gguf_files_have_their_recorded_digests() {
    let mut listing = Listing::default();
    for (name, tiny, kind) in gguf::every_family() {
        listing.add_every_precision(name, gguf::checkpoint(&tiny, kind).path(), Target::Gguf);
    }
    for name in QWEN35 {
        listing.add_every_precision(name, gguf::qwen35::checkpoint(name).path(), Target::Gguf);
    }
    listing.assert_recorded_in("gguf.txt");
}

#[test]
fn litert_files_have_their_recorded_digests() {
    let mut listing = Listing::default();
    for (name, folder, options) in litert::architectures::every_decoder() {
        for precision in [Precision::Fp16, Precision::Int4] {
            listing.add(name, folder.path(), &ExportOptions { precision, ..options.clone() });
        }
    }
    listing.assert_recorded_in("litert.txt");
}

/// On another kind of CPU it fails. There, record the list before a change, and compare after it.
#[test]
#[ignore = "calibrated bytes repeat only on the kind of CPU that digests/calibrated.txt names"]
fn calibrated_files_have_their_recorded_digests() {
    let calibrated = |backend, precision, max_tokens| ExportOptions {
        calibration: Calibration::Auto,
        max_tokens,
        ..ExportOptions::new(backend, precision)
    };
    let mut listing = Listing::default();
    for name in ["bert", "llama", "vit", "whisper", "idefics3"] {
        let options = calibrated(Target::Xnnpack, Precision::Int4, (name != "vit").then_some(16));
        listing.add(name, checkpoint(&Tiny::new(name)).path(), &options);
    }
    listing.add("lfm2", checkpoint(&Tiny::new("lfm2")).path(), &calibrated(Target::Vulkan, Precision::Int4, Some(8)));
    let folder = gguf::checkpoint(&Tiny::new("gemma4_text"), gguf::SMOLLM);
    let record = listing.add("gemma4", folder.path(), &calibrated(Target::Gguf, Precision::Q4_0, Some(16)));
    listing.0 += &format!("on {}\n", record.unwrap().calibration.unwrap().cpu);
    listing.assert_recorded_in("calibrated.txt");
}
