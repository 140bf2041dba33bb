//! The methods of a model that writes text, with or without eyes, around a family's own layers.

use modelcut_manifests::export::{Encoder, ImageSize, Interface, WeightRole};

use super::{Generation, output_projection};
use crate::error::{Error, Result};
use crate::import::hf::Builder;
use crate::import::hf::Request;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Graph, Model, Op, Port, Rows, Value, WeightId, Weights};

/// What the caches hold beyond the context. After a reply, react-native-executorch 0.10 reads it once more with the
/// tokens that end a turn, and it loses the reply if that fails.
const SPARE_POSITIONS: usize = 32;

/// Where a decoder's settings and tensors are.
pub struct Language {
    pub config: Config,
    prefix: &'static str,
    /// Whether the word table is also the output projection.
    tied: bool,
}

/// The tokens of one call.
#[derive(Clone, Copy)]
pub struct Place {
    pub positions: Value,
    pub context: usize,
}

impl Place {
    /// How many tokens a cache holds.
    pub fn capacity(self) -> usize {
        self.context + SPARE_POSITIONS
    }
}

/// What a family of decoders does by itself.
pub trait Decoder {
    /// Anything else that goes with each token, beside its row of the word table.
    fn extend_embedding(&self, _: &mut Builder, _: &Language, _tokens: Value, words: Value) -> Result<Value> {
        Ok(words)
    }

    /// From the embeddings to the last token's normalized state.
    fn last_state(&self, b: &mut Builder, language: &Language, x: Value, place: Place) -> Result<Value>;

    fn adjust_logits(&self, _: &mut Builder, _: &Language, logits: Value) -> Result<Value> {
        Ok(logits)
    }
}

impl Language {
    /// `config` is the decoder's, with its family's defaults.
    pub fn new(checkpoint: &Checkpoint, config: Config, tied: bool) -> Self {
        Self { config, prefix: checkpoint.decoder_prefix(), tied }
    }

    /// Whether there is a tower, and the user wants it.
    pub fn sees(checkpoint: &Checkpoint, request: Request) -> bool {
        checkpoint.config.raw("vision_config").is_some() && request.encoder != Some(Encoder::Text)
    }

    pub fn name(&self, part: &str) -> String {
        format!("{}.{part}", self.prefix)
    }

    /// `forward`
    pub fn text_model(&self, checkpoint: &Checkpoint, request: Request, decoder: &dyn Decoder) -> Result<Model> {
        Self::expect_generator(checkpoint)?;
        let modules = checkpoint.folder.join("modules.json");
        if modules.exists() {
            let cause = "this decoder is set up as a sentence embedder, which modelcut does not implement";
            return Err(Error::new(&modules, cause, "use a BERT-family embedder, or remove the file to generate text"));
        }
        let Generation { context, prefill_chunk, vocabulary, start_token, stop_tokens } =
            Generation::read(checkpoint, &self.config, request)?;

        let mut weights = Weights::default();
        let mut b = Builder::new(&checkpoint.tensors, &mut weights);
        let (tokens, start) = (b.input(Port::Tokens), b.input(Port::Start));
        let positions = b.apply(Op::Positions, &[tokens, start]);
        let (x, table) = self.embed(&mut b, decoder, tokens, vocabulary)?;
        self.predict(&mut b, decoder, (x, table), Place { positions, context })?;

        let methods = vec![Graph { longest_input: context, ..b.finish("forward", prefill_chunk) }];
        let interface = Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens };
        Ok(Model { interface, start_token, weights, methods })
    }

    /// `vision_encoder`, `token_embedding` and `text_decoder`. `tower` builds the first, and returns its image's size.
    /// A model that does not see is a [`Self::text_model`].
    pub fn vision_model(
        &self,
        checkpoint: &Checkpoint,
        request: Request,
        decoder: &dyn Decoder,
        tower: impl FnOnce(&mut Builder) -> Result<ImageSize>,
    ) -> Result<Model> {
        if !Self::sees(checkpoint, request) {
            return self.text_model(checkpoint, request, decoder);
        }
        Self::expect_generator(checkpoint)?;
        let Checkpoint { tensors, folder, .. } = checkpoint;
        let Generation { context, prefill_chunk, vocabulary, start_token, stop_tokens } =
            Generation::read(checkpoint, &self.config, request)?;
        let mut weights = Weights::default();

        let mut b = Builder::new(tensors, &mut weights);
        let image = tower(&mut b)?;
        let vision_encoder = b.finish("vision_encoder", 0);
        let (image_tokens, width) = vision_encoder.result_shape();
        if context <= image_tokens {
            let cause = format!("an image is {image_tokens} tokens, and the context holds only {context}");
            return Err(Error::new(folder, cause, "raise `max_tokens`"));
        }

        let mut b = Builder::new(tensors, &mut weights);
        let tokens = b.input(Port::Tokens);
        let (_, table) = self.embed(&mut b, decoder, tokens, vocabulary)?;
        // react-native-executorch 0.9 embeds a whole prompt at once, and gives the decoder a position for each token.
        let token_embedding = b.finish("token_embedding", context);

        let mut b = Builder::new(tensors, &mut weights);
        let (x, start) = (b.shaped(Op::Input(Port::Rows), &[], Rows::TOKENS, width), b.input(Port::Starts));
        let positions = b.apply(Op::Positions, &[x, start]);
        self.predict(&mut b, decoder, (x, table), Place { positions, context })?;

        let text_decoder = Graph { longest_input: context, ..b.finish("text_decoder", prefill_chunk) };
        let methods = vec![vision_encoder, token_embedding, text_decoder];
        let interface =
            Interface::VisionLanguage { image, image_tokens, width, context, prefill_chunk, vocabulary, stop_tokens };
        Ok(Model { interface, start_token, weights, methods })
    }

    pub fn expect_generator(checkpoint: &Checkpoint) -> Result<()> {
        checkpoint.config.expect_class(&["ForCausalLM", "ForConditionalGeneration"], "a model that generates text")
    }

    pub fn word_table(&self, b: &mut Builder, rows: usize) -> Result<WeightId> {
        // Of two tied tensors, a checkpoint may have kept either.
        let only_head = self.tied && !b.tensors.has(&self.name("embed_tokens.weight"));
        let name = if only_head { "lm_head".to_owned() } else { self.name("embed_tokens") };
        b.matrix(&name, WeightRole::Vocabulary, [rows, self.config.size("hidden_size")?])
    }

    pub fn head(&self, b: &mut Builder, word_table: WeightId) -> Result<WeightId> {
        output_projection(b, self.tied, "lm_head", word_table)
    }

    fn embed(&self, b: &mut Builder, decoder: &dyn Decoder, tokens: Value, rows: usize) -> Result<(Value, WeightId)> {
        let table = self.word_table(b, rows)?;
        let words = b.embed(tokens, table);
        Ok((decoder.extend_embedding(b, self, tokens, words)?, table))
    }

    fn predict(
        &self,
        b: &mut Builder,
        decoder: &dyn Decoder,
        (x, table): (Value, WeightId),
        at: Place,
    ) -> Result<Value> {
        let last = decoder.last_state(b, self, x, at)?;
        let head = self.head(b, table)?;
        let logits = b.project(last, head, None);
        decoder.adjust_logits(b, self, logits)
    }
}
