//! BERT and its close relatives: the encoder, and the heads that embed, classify, rank or tag.

use modelcut_formats::settings;
use modelcut_manifests::export::{Interface, WeightRole};

use super::parts::{Form, SentenceHead, Stack, TextInput};
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::{Activation, Attention, AttentionMask, DistanceBias, Model, Op, Pooling, Port, Tensors, Value, Weight};
use crate::math::Matrix;

/// What a family calls the same things, and the little else in which it differs.
pub struct Family {
    /// Starts every tensor's name if the model was saved with a head.
    pub prefix: &'static str,
    /// Configuration keys for the width, the feed-forward width, heads, layers and the activation.
    pub keys: [&'static str; 5],
    pub layers: &'static str,
    pub attention: [&'static str; 5],
    pub feed_forward: [&'static str; 3],
    /// The two layers that classify a text by its first token, and what lies between them.
    pub head: (&'static str, Activation, &'static str),
    pub token_types: bool,
    /// For norms that ignore the configuration.
    pub epsilon: Option<f32>,
    /// Positions count from just after this token's id, as RoBERTa's do.
    pub padding: Option<u32>,
    pub bias: Option<ReadBias>,
}

/// Given the tensors, their prefix, the number of heads and the most tokens.
type ReadBias = fn(&Tensors, &str, usize, usize) -> Result<DistanceBias>;

const BERT: Family = Family {
    prefix: "bert.",
    keys: Stack::KEYS,
    layers: "encoder.layer",
    attention: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
    ],
    feed_forward: ["intermediate.dense", "output.dense", "output.LayerNorm"],
    head: ("pooler.dense", Activation::Tanh, "classifier"),
    token_types: true,
    epsilon: None,
    padding: None,
    bias: None,
};

pub const ROBERTA: Family =
    Family { prefix: "roberta.", head: ("classifier.dense", Activation::Tanh, "classifier.out_proj"), ..BERT };

const DISTILBERT: Family = Family {
    prefix: "distilbert.",
    keys: ["dim", "hidden_dim", "n_heads", "n_layers", "activation"],
    layers: "transformer.layer",
    attention: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"],
    feed_forward: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
    head: ("pre_classifier", Activation::Relu, "classifier"),
    token_types: false,
    epsilon: Some(1e-12),
    ..BERT
};

pub fn bert(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    BERT.model(checkpoint, request)
}

pub fn roberta(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let padding = Some(checkpoint.config.or("pad_token_id", 1)?);
    Family { padding, ..ROBERTA }.model(checkpoint, request)
}

pub fn distilbert(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    DISTILBERT.model(checkpoint, request)
}

impl Family {
    pub fn model(&self, checkpoint: &Checkpoint, request: Request) -> Result<Model> {
        // An embedder that was trained from a classifier can keep its class.
        let (config, is_embedder) = (&checkpoint.config, SentenceHead::is_listed(checkpoint)?);
        let mut b = Builder::new(checkpoint);
        let (logits, interface) = if !is_embedder && config.is_of_class("ForSequenceClassification")? {
            self.classify(&mut b, request)?
        } else if !is_embedder && config.is_of_class("ForTokenClassification")? {
            self.tag(&mut b, request)?
        } else {
            let head = SentenceHead::read(checkpoint, request.pooling)?;
            let states = self.encode(&mut b, request, Form::Text(&head.prompt), head.usual_length(checkpoint)?, 0)?;
            return head.finish(b, request, states, |_, x| Ok(x));
        };
        b.method("forward", logits);
        Ok(b.finish(interface))
    }

    /// With one output it is a reranker, which scores a pair of texts.
    fn classify(&self, b: &mut Builder, request: Request) -> Result<(Value, Interface)> {
        let (checkpoint, (hidden, activation, output)) = (b.checkpoint, self.head);
        let classes = checkpoint.config.classes()?;
        if classes > 1 {
            // The others' outputs are not classes of which one is right.
            checkpoint.config.expect("problem_type", "single_label_classification")?;
        }
        let form = if classes == 1 { Form::Pair } else { Form::Text("") };
        let (x, TextInput { tokens, max_tokens, .. }) = self.encode(b, request, form, checkpoint.usual_length()?, 0)?;
        let first = b.apply(Op::Pool(Pooling::First), &[x, tokens]);
        let prefixed = [self.prefix, hidden].concat();
        let hidden = if b.tensors.has_under(&prefixed) { &prefixed } else { hidden };
        let hidden = b.linear(hidden, first, b.width(first), true)?;
        let active = b.activate(hidden, activation);
        let interface = match classes {
            1 => Interface::TextRanking { max_tokens, token_types: b.graph.arguments().count() == 3 },
            _ => Interface::TextClassification { max_tokens, classes },
        };
        Ok((b.classify(output, active)?, interface))
    }

    fn tag(&self, b: &mut Builder, request: Request) -> Result<(Value, Interface)> {
        let (checkpoint, classes) = (b.checkpoint, b.checkpoint.config.classes()?);
        // The app's privacy filter fills the whole length with text, so the special tokens need room beyond it.
        let is_filter = settings::are_bioes(&settings::labels(&checkpoint.folder, classes)?);
        let kept = if is_filter { checkpoint.require_tokenizer()?.encode("")?.len() } else { 0 };
        let (x, text) = self.encode(b, request, Form::Tokens, checkpoint.usual_length()?, kept)?;
        let logits = b.classify("classifier", x)?;
        let interface = Interface::TokenClassification { max_tokens: text.max_tokens, classes };
        Ok((b.apply(Op::RowsFor(text.opening), &[logits, text.ids]), interface))
    }

    /// Declares the arguments, and gives the last state of each token.
    /// The longest text is `usual` unless the user says otherwise, and leaves `kept` of the model's positions free.
    fn encode(
        &self,
        b: &mut Builder,
        request: Request,
        form: Form,
        usual: usize,
        kept: usize,
    ) -> Result<(Value, TextInput)> {
        let (config, tensors) = (&b.checkpoint.config, b.tensors);
        config.expect("position_embedding_type", "absolute")?;
        config.expect("is_decoder", false)?;
        config.expect("is_causal", false)?;
        config.expect("add_cross_attention", false)?;
        let Stack { width, inner, heads, layers, activation, epsilon } = Stack::read(config, self.keys, "gelu", 1e-12)?;
        let (epsilon, padding) = (self.epsilon.unwrap_or(epsilon), self.padding);
        let (vocabulary, trained_positions) = (config.size("vocab_size")?, config.size("max_position_embeddings")?);
        let first_position = padding.map_or(0, |padding| padding as usize + 1);
        let limit = trained_positions.saturating_sub(first_position);
        let length = b.checkpoint.length_within(request.max_tokens, usual, limit.saturating_sub(kept))?;
        let text = TextInput::declare(b, request, form, length, limit)?;
        let (tokens, longest) = (text.tokens, b.width(text.tokens));
        b.checkpoint.check_vocabulary(vocabulary, None)?;

        let prefix = if tensors.has("embeddings.word_embeddings.weight") { "" } else { self.prefix };
        let embeddings = |part: &str| format!("{prefix}embeddings.{part}");
        let position_table = tensors.take(&embeddings("position_embeddings.weight"), &[trained_positions, width])?;
        let mut position_rows = Matrix::new(width, position_table.read(0..(first_position + longest) * width)?);
        let mut type_rows = None;
        if self.token_types {
            let name = embeddings("token_type_embeddings");
            let table = tensors.matrix(&format!("{name}.weight"), &[config.size_or("type_vocab_size", 2)?, width])?;
            if matches!(form, Form::Pair)
                && table.rows() > 1
                && b.checkpoint.require_tokenizer()?.gives_token_types()?
            {
                let (table, types) =
                    (b.weights.add(Weight::auxiliary(&name, table)), b.token_input(Port::TokenTypes, length));
                let rows = b.embed(types, table);
                type_rows = Some(b.apply(Op::RowsFor(None), &[rows, tokens]));
            } else {
                // Every token is of type 0, so that row joins the positions.
                position_rows.add_to_rows(table.row(0));
            }
        }

        let positions = b.apply(padding.map_or(Op::Positions, Op::PositionsAfterPadding), &[tokens]);
        let word_table = b.matrix(&embeddings("word_embeddings"), WeightRole::Vocabulary, [vocabulary, width])?;
        let sum = b.embed_at([tokens, positions], word_table, &embeddings("position_embeddings"), position_rows);
        let sum = type_rows.map_or(sum, |rows| b.add(sum, rows));
        let mut x = b.layer_norm(&embeddings("LayerNorm"), sum, epsilon)?;

        let bias = self.bias.map(|read| read(tensors, prefix, heads, longest)).transpose()?;
        let attention = Attention { bias, ..Attention::new(heads, AttentionMask::None) };
        for layer in 0..layers {
            let name = |part: &str| format!("{prefix}{}.{layer}.{part}", self.layers);

            let [query, key, value, output, norm] = self.attention.map(name);
            let [q, k, v] = [query, key, value].map(|name| b.linear(&name, x, width, true));
            let mixed = b.apply(Op::Attention(attention.clone()), &[q?, k?, v?, tokens]);
            let update = b.linear(&output, mixed, width, true)?;
            let sum = b.add(x, update);
            x = b.layer_norm(&norm, sum, epsilon)?;

            let [up, down, norm] = self.feed_forward.map(name);
            let wide = b.linear(&up, x, inner, true)?;
            let active = b.activate(wide, activation);
            let update = b.linear(&down, active, width, true)?;
            let sum = b.add(x, update);
            x = b.layer_norm(&norm, sum, epsilon)?;
        }
        tensors.check_all_taken(|name| name.contains(self.layers))?;
        Ok((x, text))
    }
}
