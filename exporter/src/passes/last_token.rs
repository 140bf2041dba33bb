//! Skips the work on tokens whose results a decoder throws away: most of its last layer.

use std::collections::BTreeMap;

use crate::ir::{Graph, Node, Op, Rows, Value};

impl Graph {
    /// Takes the last token as early as possible, before every operation that treats each token by itself.
    pub fn narrow_to_last_token(&mut self) {
        let readers = self.readers();
        let mut narrow = vec![false; self.nodes.len()];
        for value in self.values().rev() {
            let only_narrow_readers =
                !readers[value.0].is_empty() && readers[value.0].iter().all(|reader| narrow[reader.0]);
            narrow[value.0] = match self[value].op {
                Op::LastToken => true,
                Op::Linear { .. } | Op::Norm(_) | Op::Activation(_) | Op::Add | Op::Multiply | Op::Scale(_) => {
                    only_narrow_readers
                }
                _ => false,
            };
        }

        let mut renamed: Vec<Value> = Vec::new();
        let mut last_rows = BTreeMap::new();
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            for input in &mut node.inputs {
                let (needs_cut, new) = (narrow[index] && !narrow[input.0], renamed[input.0]);
                let cut = || self.push(Node { rows: Rows::One, ..Node::after(new, self, Op::LastToken) });
                *input = if needs_cut { *last_rows.entry(new).or_insert_with(cut) } else { new };
            }
            if narrow[index] {
                node.rows = Rows::One;
            }
            renamed.push(if matches!(node.op, Op::LastToken) { node.inputs[0] } else { self.push(node) });
        }
    }

    fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
    }
}
