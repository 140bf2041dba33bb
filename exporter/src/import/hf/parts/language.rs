//! The methods of a model that writes text, with or without an image tower, around a family's own layers.

use modelcut_manifests::export::{Encoder, ImageSize, Interface, WeightRole};

use super::{KvCache, stop_tokens};
use crate::error::Result;
use crate::import::hf::{Builder, Checkpoint, Config, Request};
use crate::ir::DType::{F32, I64};
use crate::ir::{Activation, Block, DecoderConfig, Dim, Extension, Model, Op, Port, Rope, Value, Weight, WeightId};

/// The Gemma 3 models that take only text have this in their tokenizer, and no row for it.
const STRAY_TOKEN: &str = "<image_soft_token>";
const DEFAULT_CONTEXT: usize = 2048;
const DEFAULT_PREFILL_CHUNK: usize = 128;

/// A language model's settings, and what the user made of them.
pub struct Language<'a> {
    checkpoint: &'a Checkpoint,
    pub decoder: DecoderConfig,
    /// Whether the word table is also the output projection.
    tied: bool,
    /// Whether there is a tower, and the user wants it.
    pub has_vision: bool,
    context: usize,
    prefill_chunk: usize,
    start_token: Option<u32>,
    stop_tokens: Vec<u32>,
}

/// What a family of decoders does by itself.
pub trait Decoder {
    /// Anything else that goes with each token, beside its row of the word table.
    fn extend_embedding(&self, _: &mut Builder, _: &DecoderConfig, _tokens: Value, words: Value) -> Result<Value> {
        Ok(words)
    }

    /// From the embeddings to the last token's normalized state.
    fn last_state(&self, b: &mut Builder, decoder: &DecoderConfig, x: Value, cache: KvCache) -> Result<Value>;
}

/// A decoder's blocks, its activation, and the epsilon of its norms.
pub type Layers = (Vec<Block>, Activation, f32);

/// `config` is the decoder's own.
pub fn read_decoder(checkpoint: &Checkpoint, config: &Config, layers: Layers) -> Result<DecoderConfig> {
    let (width, vocabulary) = (config.size("hidden_size")?, config.size("vocab_size")?);
    checkpoint.check_vocabulary(vocabulary, Some(STRAY_TOKEN))?;
    let ((blocks, activation, epsilon), mut positions) = (layers, config.size("max_position_embeddings")?);
    // A longer text would be read again from its start with other frequencies, which no cache allows.
    if let Some(Rope { extension: Some(Extension::Long { trained, .. }), .. }) = blocks.first().map(|it| &it.rope) {
        positions = positions.min(*trained);
    }
    // One that was saved without its tower may keep the longer names, and one without its head has the shortest.
    let has_layers = |prefix: &&str| checkpoint.tensors.has_under(&format!("{prefix}layers."));
    let prefix = ["model.language_model.", "model.text_model.", ""].into_iter().find(has_layers).unwrap_or("model.");
    let (logit_cap, streams, vision) = (None, None, None);
    Ok(DecoderConfig { prefix, width, vocabulary, positions, blocks, activation, epsilon, logit_cap, streams, vision })
}

impl<'a> Language<'a> {
    /// `config` is the decoder's own.
    pub fn read(
        (checkpoint, request): (&'a Checkpoint, Request),
        config: &Config,
        layers: Layers,
        tied: bool,
    ) -> Result<Self> {
        if !checkpoint.config.is_of_class("Model")? {
            checkpoint
                .config
                .expect_class(&["ForCausalLM", "ForConditionalGeneration"], "a model that generates text")?;
        } else if !tied && !checkpoint.tensors.has("lm_head.weight") {
            let cause = "`architectures` names a decoder that was saved without its head, and so cannot generate text";
            let hint = "for an embedder, set `pooling` (--pooling) to what it was trained with, such as last";
            return Err(checkpoint.error_in("config.json", cause, hint));
        }
        let decoder = read_decoder(checkpoint, config, layers)?;
        let vocabulary = decoder.vocabulary;
        let context = checkpoint.length_within(request.max_tokens, DEFAULT_CONTEXT, decoder.positions)?;
        let generation = checkpoint.optional_config("generation_config.json")?;
        // Some configurations write -1 for none.
        let start_token: Option<i64> = generation.optional("bos_token_id")?.or(config.optional("bos_token_id")?);
        Ok(Self {
            checkpoint,
            decoder,
            tied,
            has_vision: checkpoint.config.raw("vision_config").is_some() && request.encoder != Some(Encoder::Text),
            context,
            prefill_chunk: checkpoint.length_within(request.prefill_chunk, DEFAULT_PREFILL_CHUNK, context)?,
            start_token: start_token.filter(|id| (0..vocabulary as i64).contains(id)).map(|id| id as u32),
            stop_tokens: stop_tokens::read(checkpoint, [&generation, config], vocabulary)?,
        })
    }

    /// `forward`
    pub fn text_model(self, family: &dyn Decoder) -> Result<Model> {
        if self.checkpoint.folder.join("modules.json").exists() {
            let cause = "this decoder is set up as a sentence embedder, which modelcut does not implement";
            let hint = "use an embedder of the BERT or the Llama family, or remove the file to generate text";
            return Err(self.checkpoint.error_in("modules.json", cause, hint));
        }
        let mut b = Builder::new(self.checkpoint);
        let (tokens, start) = (b.token_input(Port::Tokens, self.context), b.input(Port::Start, I64.of([1])));
        let positions = b.apply(Op::Positions, &[tokens, start]);
        let (x, table) = self.embed(&mut b, family, tokens)?;
        let logits = self.predict(&mut b, family, [x, positions], table)?;
        b.method("forward", logits);
        Ok(self.finish(b, None))
    }

    /// `vision_encoder`, `token_embedding` and `text_decoder`. `tower` builds the first, and also gives its image's size.
    /// A model that does not see is a [`Self::text_model`].
    pub fn vision_model(
        self,
        family: &dyn Decoder,
        tower: impl FnOnce(&mut Builder, &DecoderConfig) -> Result<(Value, ImageSize)>,
    ) -> Result<Model> {
        if !self.has_vision {
            return self.text_model(family);
        }
        let (mut b, context) = (Builder::new(self.checkpoint), self.context);
        let (rows, image) = tower(&mut b, &self.decoder)?;
        let (image_tokens, width) = (b.graph[rows].ty.rows().bound(), b.width(rows));
        if context <= image_tokens {
            let cause = format!("an image is {image_tokens} tokens, and the context holds only {context}");
            return Err(self.checkpoint.error(cause, "raise `max_tokens`"));
        }
        b.method("vision_encoder", rows);

        // react-native-executorch 0.9 embeds a whole prompt at once, and gives the decoder a position for each token.
        let tokens = b.token_input(Port::Tokens, context);
        let (rows, table) = self.embed(&mut b, family, tokens)?;
        b.graph.chunk = Some(self.prefill_chunk);
        b.method("token_embedding", rows);

        let x = b.input(Port::Rows, F32.of([1.into(), Dim::symbol("tokens", 1, context), width.into()]));
        let start = b.input(Port::Starts, I64.of([Dim::symbol("positions", 1, context)]));
        let positions = b.apply(Op::Positions, &[x, start]);
        let logits = self.predict(&mut b, family, [x, positions], table)?;
        b.method("text_decoder", logits);
        Ok(self.finish(b, Some((image, image_tokens, width))))
    }

    /// A model that sees has an image's size, its tokens and their width.
    pub fn finish(self, b: Builder, vision: Option<(ImageSize, usize, usize)>) -> Model {
        let Self { context, prefill_chunk, start_token, decoder, .. } = self;
        let (vocabulary, stop_tokens) = (decoder.vocabulary, self.stop_tokens.clone());
        let interface = match vision {
            None => Interface::TextGeneration { context, prefill_chunk, vocabulary, stop_tokens },
            Some((image, image_tokens, width)) => Interface::VisionLanguage {
                image,
                image_tokens,
                width,
                context,
                prefill_chunk,
                vocabulary,
                stop_tokens,
            },
        };
        Model { start_token, stop_tokens: self.stop_tokens, decoder: Some(decoder), ..b.finish(interface) }
    }

    pub fn word_table(&self, b: &mut Builder) -> Result<WeightId> {
        // Of two tied tensors, a checkpoint may have kept either.
        let only_head = self.tied && !b.tensors.has(&self.decoder.name("embed_tokens.weight"));
        let name = if only_head { "lm_head".to_owned() } else { self.decoder.name("embed_tokens") };
        b.matrix(&name, WeightRole::Vocabulary, [self.decoder.vocabulary, self.decoder.width])
    }

    pub fn head(&self, b: &mut Builder, word_table: WeightId) -> Result<WeightId> {
        output_projection(b, self.tied, "lm_head", word_table)
    }

    fn embed(&self, b: &mut Builder, family: &dyn Decoder, tokens: Value) -> Result<(Value, WeightId)> {
        let table = self.word_table(b)?;
        let words = b.embed(tokens, table);
        Ok((family.extend_embedding(b, &self.decoder, tokens, words)?, table))
    }

    fn predict(&self, b: &mut Builder, family: &dyn Decoder, inputs: [Value; 2], table: WeightId) -> Result<Value> {
        b.graph.chunk = Some(self.prefill_chunk);
        let last =
            family.last_state(b, &self.decoder, inputs[0], KvCache { positions: inputs[1], context: self.context })?;
        let head = self.head(b, table)?;
        let logits = b.project(last, head, None);
        let Some(cap) = self.decoder.logit_cap else { return Ok(logits) };
        let scaled = b.scale(logits, cap.recip());
        let capped = b.activate(scaled, Activation::Tanh);
        Ok(b.scale(capped, cap))
    }
}

/// The matrix that turns a decoder's last state into logits: the word table itself, if they are tied.
pub fn output_projection(b: &mut Builder, tied: bool, name: &str, table: WeightId) -> Result<WeightId> {
    let shape = [b.weights[table].rows, b.weights[table].columns];
    let (tensor, mut is_same) = (format!("{name}.weight"), tied);
    // Some checkpoints store both. If they differ, transformers unties them, and so do we.
    if tied && b.tensors.has(&tensor) {
        let own = Weight::stored(name, WeightRole::Vocabulary, b.tensors.take(&tensor, &shape)?, shape);
        for rows in own.blocks() {
            is_same = is_same && own.read(rows.clone())? == b.weights[table].read(rows)?;
        }
    }
    if is_same { Ok(table) } else { b.matrix(name, WeightRole::Vocabulary, shape) }
}
