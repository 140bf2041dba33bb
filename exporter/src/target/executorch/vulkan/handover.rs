//! A decoder whose last layers run on XNNPACK, since the GPU has no room for them.
//!
//! Each chunk goes from the GPU to the CPU once, where a whole decoder's would bring its logits over.

use modelcut_formats::pte::write::Method;
use modelcut_manifests::export::WeightRole;

use super::delegate::{Lowering, Vulkan};
use super::kind::Kind;
use crate::ir::{Graph, Op, Value, WeightId, Weights};
use crate::target::executorch::{Store, lower_until, xnnpack};

/// The layers from which the CPU can take over, last first. The GPU keeps at least half of the layers' weights.
pub fn starts(graph: &Graph, weights: &Weights) -> Vec<WeightId> {
    let readers = graph.readers();
    let count = |id: WeightId| if weights[id].role == WeightRole::Layer { weights[id].count() } else { 0 };
    let all: u64 = layers(graph).map(|(_, id)| count(id)).sum();
    let (mut starts, mut before) = (Vec::new(), 0);
    for (value, id) in layers(graph) {
        let is_first_reader = readers[graph[value].inputs[0].0][0] == value;
        starts.extend((graph.chunk.is_some() && is_first_reader && 2 * before >= all).then_some(id));
        before += count(id);
    }
    starts.reverse();
    starts
}

/// That layer of the graph and all later ones, if it has it.
pub fn layers_from(graph: &Graph, start: Option<WeightId>) -> impl Iterator<Item = (Value, WeightId)> {
    layers(graph).skip_while(move |&(_, id)| Some(id) != start)
}

/// Gives the GPU the nodes before `first`.
pub fn lower(graph: &Graph, first: Value, vulkan: &mut Vulkan, store: &mut Store) -> Result<Method, String> {
    let (mut gpu, mut results) = (Lowering::new(vulkan, graph, store), Vec::new());
    gpu.begin_chunks();
    lower_until(&mut gpu, &mut results, first.0)?;
    let readers = graph.readers();
    let mut crossing = Vec::from_iter(results.iter_mut().zip(&readers).filter(|(_, it)| it.last() >= Some(&first)));
    // All are brought into shape first, since the first that the CPU reads ends the delegate.
    for x in crossing.iter_mut().flat_map(|(shards, _)| shards.iter_mut()) {
        *x = gpu.in_texture(*x);
        *x = gpu.stored_as(Kind::Texture, *x);
    }
    for (shards, _) in crossing {
        *shards = vec![gpu.joined(shards)];
        gpu.slot(shards[0]);
    }
    xnnpack::take_over(gpu, results)
}

fn layers(graph: &Graph) -> impl Iterator<Item = (Value, WeightId)> {
    graph.values().filter_map(|it| if let Op::Linear { weight, .. } = graph[it].op { Some((it, weight)) } else { None })
}
