//! Which nodes some results need, in an order that can run.

use std::collections::HashMap;

use super::proto::Node;
use crate::ir::{Built, Unfit};

/// They keep the file's order wherever that can run.
pub fn needed<'a>(nodes: &'a [Node], results: &[&str]) -> Built<Vec<&'a Node>> {
    let damaged = |cause: String| Unfit::from(cause).with_hint("the graph is damaged; export it again");
    let mut makers = HashMap::new();
    for (place, node) in nodes.iter().enumerate() {
        if let Some(name) =
            node.outputs.iter().find(|name| !name.is_empty() && makers.insert(&***name, place).is_some())
        {
            return Err(damaged(format!("`{name}` is computed twice, also by node `{}`", node.label())));
        }
    }
    let made_by = |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| makers.get(name).copied()));
    let sources = Vec::from_iter(nodes.iter().map(|node| made_by(&reads(node))));

    let (mut is_needed, mut pending) = (vec![false; nodes.len()], made_by(results));
    while let Some(place) = pending.pop() {
        if !std::mem::replace(&mut is_needed[place], true) {
            pending.extend(&sources[place]);
        }
    }

    // A search without recursion, since a graph can be very deep.
    let (mut order, mut seen, mut done) = (Vec::new(), vec![0; nodes.len()], vec![false; nodes.len()]);
    for first in (0..nodes.len()).filter(|&place| is_needed[place]) {
        let mut path = Vec::from_iter((!done[first]).then_some(first));
        while let Some(&place) = path.last() {
            seen[place] += 1;
            match sources[place].get(seen[place] - 1) {
                Some(&source) if done[source] => {}
                Some(&source) if seen[source] > 0 => {
                    return Err(damaged(format!(
                        "the graph has a cycle: node `{}` needs its own result",
                        nodes[source].label()
                    )));
                }
                Some(&source) => path.push(source),
                None => {
                    done[place] = true;
                    order.extend(path.pop().map(|place| &nodes[place]));
                }
            }
        }
    }
    Ok(order)
}

/// Its inputs, and the names that its subgraphs take from outside.
fn reads(node: &Node) -> Vec<&str> {
    let mut names = Vec::from_iter(node.inputs.iter().map(String::as_str));
    for graph in node.subgraphs() {
        let given = graph.inputs.iter().map(|it| &it.name).chain(graph.initializers.iter().map(|it| &it.name));
        let own = given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).map(String::as_str);
        let own = std::collections::HashSet::<&str>::from_iter(own);
        names.extend(graph.nodes.iter().flat_map(reads).chain(graph.output_names()).filter(|name| !own.contains(name)));
    }
    names
}
