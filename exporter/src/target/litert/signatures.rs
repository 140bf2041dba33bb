//! The models of a file, and the signatures by which LiteRT-LM calls them.

use std::collections::BTreeMap;

use modelcut_formats::litert::container::model_type::{DECODER, EMBEDDER, PER_LAYER_EMBEDDER};
use modelcut_formats::litert::write::{Element, Tensor};
use modelcut_manifests::Precision;

use super::attention::Past;
use super::lowering::lower_node;
use super::store::Store;
use super::tensors::Tensors;
use crate::error::Result;
use crate::ir::{AttentionMask, Op, Port, Value, WeightId};
use crate::quant::Quantized;

/// A call takes as long for one token as for all that it has room for, so short prompts have a signature of their own.
/// It fits into what a cache holds beyond the context.
const SHORT_CHUNK: usize = 32;

/// A table that the runtime looks up by itself, always on the CPU.
#[derive(Clone, Copy)]
struct Embedder {
    table: WeightId,
    model_type: &'static str,
    /// The decoder's input that gets its rows.
    input: &'static str,
    /// A row is cut into so many, if it has an embedding for each layer.
    layers: Option<usize>,
}

impl Embedder {
    fn shape(self, tokens: usize, Quantized { model, .. }: &Quantized) -> Vec<usize> {
        let columns = model.weights[self.table].columns;
        self.layers.map_or(vec![1, tokens, columns], |layers| vec![1, tokens, layers, columns / layers])
    }
}

/// Each model of the file.
pub fn lower(quantized: &Quantized) -> Result<Vec<Store>> {
    let (embedders, mut decoder) = (embedders(quantized), Store::new(DECODER));
    // The runtime takes a prime length for a placeholder, and rewrites it.
    let chunk = quantized.model.last_method().chunk.unwrap_or(SHORT_CHUNK).next_multiple_of(2);
    for tokens in [chunk].into_iter().chain((SHORT_CHUNK < chunk).then_some(SHORT_CHUNK)).chain([1]) {
        step(Tensors::new(quantized, &mut decoder), tokens, &embedders)?;
    }
    let embed = |embedder: &Embedder| {
        let mut store = Store::new(embedder.model_type);
        let mut t = Tensors::new(quantized, &mut store);
        let ids = t.signature.input("token_ids", Element::I32, &[1, 1]);
        let rows = t.look_up(ids, embedder.table);
        let rows = t.reshape(rows, &embedder.shape(1, quantized));
        t.signature.output("embeddings", rows);
        t.finish("embed");
        store
    };
    Ok([decoder].into_iter().chain(embedders.values().map(embed)).collect())
}

/// By the node that each stands for. A table for each layer is too large for a GPU, which also looks up none in fp16.
fn embedders(Quantized { model, plan, .. }: &Quantized) -> BTreeMap<Value, Embedder> {
    let (graph, layers) = (model.last_method(), model.decoder.as_ref().map(|it| it.blocks.len()));
    let embedder = |value: Value| {
        let Op::Embedding(table) = graph[value].op else { return None };
        let words = Embedder { table, model_type: EMBEDDER, input: "embeddings", layers: None };
        let per_layer = Embedder { table, model_type: PER_LAYER_EMBEDDER, input: "per_layer_embeddings", layers };
        Some((value, if model.weights[table].is_per_layer { per_layer } else { words }))
    };
    let all = BTreeMap::from_iter(graph.values().filter_map(embedder));
    let is_needed = all.values().any(|it| it.layers.is_some() || plan.of(it.table) == Precision::Fp16);
    if is_needed { all } else { BTreeMap::new() }
}

/// Adds the signature that reads so many `tokens`. The last token of a prompt goes through `decode`, so the others
/// give only their caches, and end where those are written.
fn step(mut t: Tensors, tokens: usize, embedders: &BTreeMap<Value, Embedder>) -> Result<()> {
    let quantized @ Quantized { model, .. } = t.quantized;
    let graph = model.last_method();
    let capacities = graph.nodes.iter().filter_map(|node| match &node.op {
        Op::Attention(it) if let AttentionMask::Causal { context, .. } = it.mask => Some(context),
        _ => None,
    });
    let Some(capacity) = capacities.max() else {
        return Err(model
            .source
            .error("it has no layer that attends, which LiteRT-LM needs", "choose another backend"));
    };
    let ids = embedders.is_empty().then(|| t.signature.input("tokens", Element::I32, &[1, tokens]));
    // The GPU copies a cache in rows of a multiple of 16 floats.
    let (mut past, mut lowered) = (Past::new(&mut t, tokens, capacity.next_multiple_of(16)), Vec::<Tensor>::new());
    for value in graph.values() {
        lowered.push(match graph[value].op {
            Op::Input(Port::Tokens, _) if let Some(ids) = ids => ids,
            // Only the positions are made of these, and the runtime gives those.
            Op::Input(..) | Op::Positions => past.positions,
            Op::Embedding(table) if let Some(embedder) = embedders.get(&value) => {
                let rows = t.signature.input(embedder.input, Element::F32, &embedder.shape(tokens, quantized));
                t.reshape(rows, &[1, tokens, model.weights[table].columns])
            }
            ref op => {
                let inputs = Vec::from_iter(graph[value].inputs.iter().map(|input| lowered[input.0]));
                lower_node(&mut t, &mut past, op, &inputs).ok_or_else(|| {
                    let cause = format!("litert has no operator for {}", graph.describe(value));
                    model.source.error(cause, "choose another backend")
                })?
            }
        });
    }
    if let (1, Some(&logits)) = (tokens, lowered.last()) {
        t.signature.output("logits", logits);
    }
    t.finish(&if tokens == 1 { "decode".to_owned() } else { format!("prefill_{tokens}") });
    Ok(())
}
