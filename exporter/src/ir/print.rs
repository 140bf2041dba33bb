//! A graph as text, with a line for each node.

use std::fmt::{self, Display, Formatter};

use super::{Attention, Gather, Graph, Norm, Op, Value};

impl Graph {
    /// As messages name a node.
    pub fn describe(&self, value: Value) -> String {
        format!("node {value} of `{}`, {} at `{}`", self.name, self[value].op, self[value].name)
    }

    /// `note` is what else there is to say of a node.
    pub fn print(&self, note: impl Fn(&Op) -> String) -> String {
        let line = |value: Value| {
            let node = &self[value];
            let inputs = String::from_iter(node.inputs.iter().map(|input| format!(" {input}")));
            format!("  {value}: {} = {}{inputs}  # {}{}\n", node.ty, node.op, node.name, note(&node.op))
        };
        let chunk = self.chunk.map(|chunk| format!(", {chunk} tokens at once")).unwrap_or_default();
        format!("method {}{chunk}\n{}", self.name, String::from_iter(self.values().map(line)))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// With its settings, and without its weights.
impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(port, _) => write!(f, "Input({port:?})"),
            Self::WithSpecialTokens(it) => write!(f, "WithSpecialTokens({:?}, {:?})", it.opening, it.closing),
            Self::Linear { bias, .. } => write!(f, "Linear{}", if bias.is_some() { "(biased)" } else { "" }),
            Self::Norm(Norm { centred, gain, epsilon, .. }) => {
                write!(f, "{}Norm(length {}, epsilon {epsilon:e})", if *centred { "Layer" } else { "Rms" }, gain.len())
            }
            Self::Attention(Attention { heads, key_heads, mask, bias }) => {
                write!(
                    f,
                    "Attention(heads {heads}/{key_heads}, mask {mask:?}{})",
                    bias.as_ref().map_or("", |_| ", biased")
                )
            }
            Self::Rope { frequencies, head } => write!(f, "Rope({} of head size {head})", 2 * frequencies.len()),
            Self::Gather(Gather { run, picks, .. }) => write!(f, "Gather({} runs of {run})", picks.len()),
            Self::TokenShift(shift) => write!(f, "TokenShift({})", shift.steps),
            Self::Scale(factors) if factors.len() > 1 => f.write_str("Scale"),
            Self::Conv { conv, .. } => write!(f, "{conv}"),
            Self::Tensor(op) => write!(f, "{op}"),
            Self::Indices(_) => f.write_str("Indices"),
            Self::Embedding(_) => f.write_str("Embedding"),
            Self::AddTable(_) => f.write_str("AddTable"),
            Self::Append(_) => f.write_str("Append"),
            _ => write!(f, "{self:?}"),
        }
    }
}
