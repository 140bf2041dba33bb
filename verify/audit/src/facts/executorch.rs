//! The kernels and operators that a binary registers with ExecuTorch, as far as its bytes show them.

use std::collections::BTreeSet;

use memchr::memmem;
use modelcut_formats::pte::gpu::SHADER_TYPES;
use modelcut_manifests::audit::{Need, NeedKind, Verdict};

use super::immediates::{self, Immediates, is_name_byte};
use super::search;
use super::suffixes::Suffixes;
use crate::binary::{Cpu, Image};
use crate::model::pte::{INLINE_CONSTANTS, NAMED_DATA};

/// Every build registers it, so it shows whether this one keeps operators' names as strings.
const VULKAN_CONTROL: &str = "aten.view_copy.default";
const XNNPACK_CONTROL: &str = "XNNFullyConnected";

pub struct Names {
    strings: Suffixes,
    cpu: Cpu,
    /// Whether its core reads weights in named segments, and constants inside the program's tables.
    named_data: Verdict,
    inline_constants: Verdict,
    vulkan: Option<Immediates>,
    /// The node types that have a handler among the symbols, if the binary has the XNNPACK backend.
    xnnpack: Option<BTreeSet<String>>,
}

impl Names {
    /// `holds` tells whether the binary has a backend.
    pub fn gather(image: &Image, cpu: Cpu, holds: impl Fn(&str) -> bool) -> Self {
        let handler =
            |(_, name): (_, String)| Some(format!("XNN{}", name.rsplit_once("::define")?.1.strip_suffix("Node")?));
        let handlers = || search::symbols(image, "*::delegate::define*Node").filter_map(handler).collect();
        let says = |text| image.has_text(text);
        let defines = |word: &str| image.symbols.iter().any(|it| memmem::find(it.name, word.as_bytes()).is_some());
        let is_old = says("Program identifier '%.4s'") || defines("get_constant_buffer_data");
        let has_named_data = says("PteDataMap") || says("pte_data_map.cpp") || defines("PteDataMap");
        // Its loader is among the symbols, but not what it would read an older file with.
        let has_named_data = has_named_data || (!is_old && defines("7Program4load"));
        Self {
            strings: Suffixes::gather(image, is_name_byte),
            cpu,
            named_data: Verdict::of(has_named_data, is_old),
            inline_constants: Verdict::of(says("Constant buffer index %zu"), says("constant_buffer path")),
            vulkan: holds("vulkan").then(|| Immediates::gather(if cpu == Cpu::X86_64 { &image.code } else { &[] })),
            xnnpack: holds("xnnpack").then(handlers),
        }
    }

    pub fn has(&self, Need { kind, name }: &Need) -> Verdict {
        match (kind, &self.vulkan, &self.xnnpack) {
            (NeedKind::Kernel, ..) => self.strings.find(name),
            (NeedKind::Feature, ..) if name == NAMED_DATA => self.named_data,
            (NeedKind::Feature, ..) if name == INLINE_CONSTANTS => self.inline_constants,
            (NeedKind::Feature, ..) => Verdict::Unknown,
            (NeedKind::VulkanOperator, Some(immediates), _) => self.vulkan_operator(immediates, name),
            (NeedKind::Shader, Some(_), _) => self.shader(name),
            (NeedKind::XnnpackNode, _, Some(handlers)) => self.xnnpack_node(handlers, name),
            _ => Verdict::Missing,
        }
    }

    pub fn mention(&self, name: &str) -> bool {
        self.strings.find(name) != Verdict::Missing
    }

    /// What can be listed. Names that leave no string can only be asked for.
    pub fn operators(&self) -> impl Iterator<Item = Need> {
        let is_a_node = |name: &&String| !name.starts_with("XNNGeneric") && *name != "XNNNotImplemented";
        let names = self.strings.iter().chain(self.xnnpack.iter().flatten().filter(is_a_node).cloned());
        let needs = names.filter_map(|name| Some(Need { kind: kind_by_form(&name)?, name }));
        needs.filter(|need| self.has(need) == Verdict::Present)
    }

    fn vulkan_operator(&self, immediates: &Immediates, name: &str) -> Verdict {
        match self.strings.find(name).min(immediates.spell(name.as_bytes())) {
            // Every processor builds such a name from an immediate, and `add` as a string could be anything.
            _ if name.len() <= immediates::BYTES => Verdict::Unknown,
            Verdict::Missing if name.len() <= 2 * immediates::BYTES && matches!(self.cpu, Cpu::Other(_)) => {
                Verdict::Unknown
            }
            Verdict::Missing if self.strings.find(VULKAN_CONTROL) != Verdict::Present => Verdict::Unknown,
            verdict => verdict,
        }
    }

    /// Versions name their shaders differently, so one is missing only beside the same shader for another type.
    /// Without that control it is not judged, and nor is a name so short that it may be built from immediates.
    fn shader(&self, name: &str) -> Verdict {
        let words: Vec<&str> = name.split('_').collect();
        let has_sibling_at = |place: usize| {
            let sibling = |dtype| [&words[..place], &[dtype], &words[place..][1..]].concat().join("_");
            SHADER_TYPES.into_iter().any(|dtype| self.strings.find(&sibling(dtype)) == Verdict::Present)
        };
        let mut types = (0..words.len()).filter(|&place| SHADER_TYPES.contains(&words[place]));
        match self.strings.find(name) {
            Verdict::Present => Verdict::Present,
            Verdict::Missing if name.len() > 2 * immediates::BYTES && types.any(has_sibling_at) => Verdict::Missing,
            _ => Verdict::NotApplicable,
        }
    }

    /// Handlers are the better evidence. Names are there only for messages, and come from the schema.
    fn xnnpack_node(&self, handlers: &BTreeSet<String>, name: &str) -> Verdict {
        if !name.starts_with("XNN") {
            // A type that is newer than our own list.
            Verdict::Unknown
        } else if handlers.contains(XNNPACK_CONTROL) {
            Verdict::of(handlers.contains(name), true)
        } else if self.mention(XNNPACK_CONTROL) && name != "XNNScaledDotProductAttention" {
            self.strings.find(name)
        } else {
            // The schema has long named that attention node, with a handler or without.
            Verdict::Unknown
        }
    }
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
