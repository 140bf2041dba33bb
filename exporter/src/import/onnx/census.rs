//! Measures what a file would become in memory, before it is decoded. Two bytes can stand for a whole message.

use prost::encoding::{WireType, decode_key, decode_varint};

/// More than a graph of a hundred thousand nodes takes, without its weights.
const MOST_BYTES: usize = 1 << 28;
const MESSAGE_BYTES: usize = 256;
const TEXT_BYTES: usize = 32;
/// Of messages. A subgraph lies three deeper than its node's graph.
const DEEPEST: usize = 96;

#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    /// One that holds no others.
    Leaf,
}

/// What is too much in it. Damage is left for the decoder to find.
pub fn excess(model: &[u8]) -> Option<&'static str> {
    walk(Message::Model, model, 0, &mut { MOST_BYTES }).err()
}

fn walk(message: Message, mut bytes: &[u8], depth: usize, left: &mut usize) -> Result<(), &'static str> {
    if depth > DEEPEST {
        return Err("its subgraphs are nested more than 30 deep");
    }
    while let Ok((tag, wire)) = decode_key(&mut bytes) {
        let length = match wire {
            WireType::Varint => decode_varint(&mut bytes).map(|_| 0),
            WireType::LengthDelimited => decode_varint(&mut bytes),
            WireType::ThirtyTwoBit => Ok(4),
            WireType::SixtyFourBit => Ok(8),
            WireType::StartGroup | WireType::EndGroup => Ok(0),
        };
        let Some((field, rest)) = length.ok().and_then(|length| bytes.split_at_checked(length as usize)) else { break };
        bytes = rest;
        if wire == WireType::LengthDelimited {
            let inner = message.at(tag);
            let cost = if inner.is_some() { MESSAGE_BYTES } else { TEXT_BYTES };
            *left = left.checked_sub(cost).ok_or("it has more nodes, attributes or names than any real graph")?;
            inner.map_or(Ok(()), |inner| walk(inner, field, depth + 1, left))?;
        }
    }
    Ok(())
}

impl Message {
    /// What the field of this tag holds, as `proto` declares it.
    fn at(self, tag: u32) -> Option<Self> {
        use Message::*;
        Some(match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph | Attribute, 5) => Tensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Model, 8 | 14) | (Tensor, 13) | (Shape, 1) => Leaf,
            _ => return None,
        })
    }
}
