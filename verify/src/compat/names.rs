//! The kernels and operators that a binary registers with ExecuTorch, as far as its bytes show them.

use std::collections::{BTreeSet, HashSet};

use memchr::memmem;
use modelcut_manifests::audit::{Need, NeedKind, Verdict};
use modelcut_manifests::ledger::Probe;

use super::EXECUTORCH;
use super::immediates::{self, Immediates};
use crate::audit::{Facts, search};
use crate::binary::{self, Cpu, Image};

const MAX_NAME_BYTES: usize = 256;
/// Every build registers it, so it shows whether this one keeps operators' names as strings.
const VULKAN_CONTROL: &str = "aten.view_copy.default";
const XNNPACK_CONTROL: &str = "XNNFullyConnected";

pub struct Names {
    /// The identifier that ends each string, backwards: linkers store a name as the tail of a longer one.
    reversed: BTreeSet<Vec<u8>>,
    vulkan: Option<Vulkan>,
    /// The node types that have a handler among the symbols, if the binary has the XNNPACK backend.
    xnnpack: Option<BTreeSet<String>>,
}

struct Vulkan {
    cpu: Cpu,
    immediates: Immediates,
}

impl Names {
    /// `None` for a binary that neither is part of ExecuTorch nor registers kernels with it.
    pub fn gather(facts: &Facts, image: &Image, file: &[u8]) -> Option<Self> {
        if !facts.parts.contains_key(EXECUTORCH) && memmem::find(file, b"register_kernels").is_none() {
            return None;
        }
        let tails: HashSet<&[u8]> =
            image.data.iter().flat_map(|data| binary::strings(data)).filter_map(last_name).collect();
        let handler =
            |(_, name): (_, String)| Some(format!("XNN{}", name.rsplit_once("::define")?.1.strip_suffix("Node")?));
        let cpu = facts.abi.cpu;
        Some(Self {
            reversed: tails.into_iter().map(|tail| tail.iter().rev().copied().collect()).collect(),
            vulkan: facts.holds(EXECUTORCH, Some("vulkan")).then(|| Vulkan {
                cpu,
                immediates: if cpu == Cpu::X86_64 { Immediates::gather(&image.code) } else { Immediates::default() },
            }),
            xnnpack: facts
                .holds(EXECUTORCH, Some("xnnpack"))
                .then(|| search::symbols(image, "*::delegate::define*Node").filter_map(handler).collect()),
        })
    }

    pub fn has(&self, Need { kind, name }: &Need) -> Verdict {
        match (kind, &self.vulkan, &self.xnnpack) {
            (NeedKind::Kernel, ..) => self.string(name),
            (NeedKind::VulkanOperator, Some(vulkan), _) => self.vulkan_operator(vulkan, name),
            (NeedKind::XnnpackNode, _, Some(handlers)) => self.xnnpack_node(handlers, name),
            _ => Verdict::Missing,
        }
    }

    pub fn mention(&self, name: &str) -> bool {
        self.string(name) != Verdict::Missing
    }

    /// What can be listed. Names that leave no string can only be asked for.
    pub fn operators(&self) -> impl Iterator<Item = Need> {
        let strings =
            self.reversed.iter().map(|tail| tail.iter().rev().map(|&byte| char::from(byte)).collect::<String>());
        let handlers = self
            .xnnpack
            .iter()
            .flatten()
            .filter(|name| !name.starts_with("XNNGeneric") && *name != "XNNNotImplemented");
        let all = strings.chain(handlers.cloned()).filter_map(|name| Some(Need { kind: kind_by_form(&name)?, name }));
        all.filter(|need| self.has(need) == Verdict::Present)
    }

    /// Unknown where the name is only the tail of a longer one.
    fn string(&self, name: &str) -> Verdict {
        let reversed: Vec<u8> = name.bytes().rev().collect();
        match self.reversed.range(reversed.clone()..).next() {
            Some(tail) if *tail == reversed => Verdict::Present,
            Some(tail) if tail.starts_with(&reversed) => Verdict::Unknown,
            _ if !(Probe::MIN_STRING_BYTES..MAX_NAME_BYTES).contains(&name.len())
                || !name.bytes().all(is_name_byte) =>
            {
                Verdict::Unknown
            }
            _ => Verdict::Missing,
        }
    }

    fn vulkan_operator(&self, vulkan: &Vulkan, name: &str) -> Verdict {
        match self.string(name).min(vulkan.immediates.spell(name.as_bytes())) {
            // Every processor builds such a name from an immediate, and `add` as a string could be anything.
            _ if name.len() <= immediates::BYTES => Verdict::Unknown,
            Verdict::Missing if name.len() <= 2 * immediates::BYTES && matches!(vulkan.cpu, Cpu::Other(_)) => {
                Verdict::Unknown
            }
            Verdict::Missing if self.string(VULKAN_CONTROL) != Verdict::Present => Verdict::Unknown,
            verdict => verdict,
        }
    }

    /// Handlers are the better evidence. Names are there only for messages, and come from the schema.
    fn xnnpack_node(&self, handlers: &BTreeSet<String>, name: &str) -> Verdict {
        if !name.starts_with("XNN") {
            // A type that is newer than our own list.
            Verdict::Unknown
        } else if handlers.contains(XNNPACK_CONTROL) {
            if handlers.contains(name) { Verdict::Present } else { Verdict::Missing }
        } else if self.mention(XNNPACK_CONTROL) && name != "XNNScaledDotProductAttention" {
            self.string(name)
        } else {
            // The schema has long named that attention node, with a handler or without.
            Verdict::Unknown
        }
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.:".contains(&byte)
}

/// The identifier that ends `text`, unless it is too short for any name.
fn last_name(text: &[u8]) -> Option<&[u8]> {
    let length = text.iter().rev().take(MAX_NAME_BYTES).take_while(|&&byte| is_name_byte(byte)).count();
    text.get(text.len() - length..).filter(|name| name.len() >= Probe::MIN_STRING_BYTES)
}

/// Tells `aten::add.out`, `aten.add.Tensor` and `XNNAdd` from other strings.
fn kind_by_form(name: &str) -> Option<NeedKind> {
    const VULKAN_NAMESPACES: [&str; 7] =
        ["aten", "et_vk", "etvk", "llama", "torchao", "dim_order_ops", "quantized_decomposed"];
    let is_word = |word: &str| !word.is_empty() && !word.contains([':', '.']);
    match (name.split_once("::"), name.split('.').collect::<Vec<_>>().as_slice()) {
        // A label for the profiler.
        _ if name.starts_with("native_call_") => None,
        (Some((namespace, _)), [_, overload]) if is_word(namespace) && is_word(overload) => Some(NeedKind::Kernel),
        (Some(("aten", operator)), [_]) if is_word(operator) => Some(NeedKind::Kernel),
        (None, [namespace, _, overload]) if VULKAN_NAMESPACES.contains(namespace) && is_word(overload) => {
            Some(NeedKind::VulkanOperator)
        }
        (None, [_]) if name.starts_with("XNN") && !name.contains('_') && !name.ends_with("TensorValue") => {
            Some(NeedKind::XnnpackNode)
        }
        _ => None,
    }
}
