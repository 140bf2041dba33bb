//! From a decoder to a `.litertlm`. Its one method becomes several signatures, each for a fixed number of tokens.
//!
//! `signatures` says which there are, `lowering` and `attention` give each node TFLite's operators on the `tensors`,
//! and `store` streams the weights. Nothing here knows an architecture.

mod attention;
mod lowering;
mod signatures;
mod store;
mod tensors;

use modelcut_formats::litert::metadata::{Family, Metadata, Token};
use modelcut_io::progress::Task;
use modelcut_manifests::export::ExportOptions;
use modelcut_text::{Tokenizer, litert};

use super::Writer;
use crate::error::Result;
use crate::ir::{Mixer, Model};
use crate::output::Output;
use crate::quant::Quantized;

#[derive(Default)]
pub struct LitertWriter {
    metadata: Metadata,
}

impl Writer for LitertWriter {
    fn rounds_activations(&self) -> bool {
        true
    }

    fn takes(&self, model: &Model) -> bool {
        model.generator().is_some() && model.has_graph()
    }

    fn lacks(&self, model: &Model) -> Option<&'static str> {
        let mut blocks = model.decoder.iter().flat_map(|it| &it.blocks);
        blocks.any(|it| matches!(it.mixer, Mixer::DeltaRule { .. })).then_some("gated_delta_update")
    }

    fn admit(&mut self, quantized: &mut Quantized, _: &ExportOptions) -> Result<()> {
        let Quantized { model, .. } = &*quantized;
        if model.tower().is_some() {
            let hint =
                "set `encoder` (--encoder) to text for its decoder alone, or choose the xnnpack or vulkan backend";
            return Err(model.source.error("its image tower is not exported for litert", hint));
        }
        let litert::Prompting { start_token, template } = litert::prompting(tokenizer(model)?, &model.stop_tokens)?;
        self.metadata = Metadata {
            start_token: start_token.map(Token::of),
            stop_tokens: model.stop_tokens.iter().copied().map(Token::of).collect(),
            max_tokens: model.last_method().max_tokens() as i32,
            family: Some(Family { generic: Some(()) }),
            template,
            ..Metadata::default()
        };
        signatures::lower(quantized).map(drop)
    }

    fn write(&self, quantized: &Quantized, _: &ExportOptions, files: &[Output], task: &dyn Task) -> Result<()> {
        let text = (&self.metadata, tokenizer(&quantized.model)?);
        store::write(signatures::lower(quantized)?, quantized, text, &files[0], task)
    }
}

fn tokenizer(Model { source, .. }: &Model) -> Result<&Tokenizer> {
    let (cause, hint) = ("it is missing, and a litert file holds it", "save the tokenizer with the model");
    source.tokenizer.as_ref().ok_or_else(|| source.error_in("tokenizer.json", cause, hint))
}
