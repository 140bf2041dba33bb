//! What a library of LiteRT-LM, or of the LiteRT under it, shows of its code and of its age.

use std::collections::BTreeSet;

use modelcut_manifests::audit::Verdict;

use super::immediates::Immediates;
use super::search;
use super::suffixes::Suffixes;
use crate::binary::Image;
use crate::model::litert::{Mark, OLDEST};

const MARKS: [(Mark, &str); 11] = [
    (Mark::Container, "This reader doesn't support version"),
    (Mark::HuggingFace, "Failed to decompress HuggingFace tokenizer"),
    (Mark::SentencePiece, "sentencepiece_processor.cc"),
    (Mark::FixedLength, "FixedLength"),
    (Mark::Jinja, "Failed to apply template"),
    (Mark::TemplateProbe, "test content"),
    (Mark::ExecutorMetadata, "ExecutorMetadata not found in the model file"),
    (Mark::BlockFilters, "for blockwise quantized tensor %d in XNNPACK delegate"),
    (Mark::BlockTables, "Blockwise embedding lookup only supports Int4"),
    (Mark::TwoBitBlockTables, "Blockwise embedding lookup only supports Int4 and Int2"),
    // No language model calls it, so a build that was cut down to some would lack it.
    (Mark::AllKernels, "kernels/lsh_projection.cc"),
];

/// Messages that came with each release, and that every later wheel has. No library states its own version.
const ARRIVALS: [(u32, &[&str]); 10] = [
    (OLDEST, &["Gemma4DataProcessor", "TF_LITE_MTP_DRAFTER"]),
    (11, &["prefer_activation_type", "ParallelFileSectionLoading"]),
    (12, &["Invalid per-layer embedding size", "EndOfVision embedding size mismatch"]),
    (13, &["External sampler currently only supports CPU backend", "Skipping section with no data type"]),
    (14, &["Invalid LiteRT-LM section range", "Not all sessions are released"]),
    (15, &["ExecutorMetadata not found in the model file", "No EmbeddingMetadata found in the model"]),
    (16, &["Unsupported weights type for EmbeddingLookup"]),
    (17, &["Decoded text shrunk", "No text encoder signatures found"]),
    (18, &["No LlmModelType found in LlmMetadata", "Invalid session or target texts"]),
    (20, &["It takes embeddings, but the model has no embedding lookup", "No valid vision encoder signature found"]),
];

pub struct Litert {
    pub marks: BTreeSet<Mark>,
    /// The latest release whose messages it has.
    pub latest_arrival: Option<u32>,
    /// Whether it is a GPU accelerator that the runtime loads.
    pub is_accelerator: bool,
    strings: Suffixes,
    immediates: Immediates,
}

impl Litert {
    /// `None` for a binary that is no part of either.
    pub fn gather(image: &Image, is_core: bool) -> Option<Self> {
        let defines = |pattern| search::symbols(image, pattern).next().is_some();
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
        (is_core || defines("LiteRt*")).then(|| Self {
            marks: MARKS.iter().filter(|(_, text)| image.has_text(text)).map(|(mark, _)| *mark).collect(),
            latest_arrival: ARRIVALS
                .iter()
                .rfind(|(_, texts)| texts.iter().any(|it| image.has_text(it)))
                .map(|it| it.0),
            is_accelerator: !is_core && defines("LiteRtAcceleratorImpl"),
            strings: Suffixes::gather(image, is_name_byte),
            immediates: Immediates::gather(&image.code),
        })
    }

    /// The first release whose messages it lacks, among those that came after the ones that it has.
    pub fn next_arrival(&self) -> Option<u32> {
        ARRIVALS.iter().map(|(release, _)| *release).find(|release| Some(*release) > self.latest_arrival)
    }

    /// Whether it has that name at all.
    pub fn names(&self, name: &str) -> Verdict {
        self.strings.find(name).min(self.immediates.spell(name.as_bytes()))
    }
}
