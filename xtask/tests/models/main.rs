//! Models end to end: exported, run on the real runtime, and judged against the reference and `transformers`.

#[path = "../support/mod.rs"]
mod support;

mod architectures;
mod attention;
mod bounds;
mod broken;
mod catalogue;
mod derivatives;
mod digests;
mod exporting;
mod exporting_towers;
mod forms;
mod framing;
mod gates;
mod gguf;
mod graphs;
mod harness;
mod hosted;
mod images_and_speech;
mod incidents;
mod litert;
mod media;
mod mismatches;
mod ranking_and_tagging;
mod schemas;
mod sdk;
mod sharing;
mod supervision;
mod tensors;
mod text_classification;
mod transformers;
mod variations;
mod vision;
mod voices;
mod vulkan;
mod word_lists;
