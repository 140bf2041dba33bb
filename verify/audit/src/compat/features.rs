//! The forms of a `.pte` that only some builds of ExecuTorch's core read.

use memchr::memmem;
use modelcut_formats::pte::read::Demand;
use modelcut_manifests::audit::{Need, NeedKind, Verdict};

use crate::binary::Image;

const NAMED_DATA: &str = "weights in named segments";
const INLINE_CONSTANTS: &str = "constants inside the program's tables, as exporters before 0.7 wrote them";
pub const NAMED_VULKAN_DATA: &str = "a Vulkan graph's weights in named segments";
pub const LATER_XNNPACK_TYPES: &str = "XNNPACK's types int32 and bf16";
pub const FOUR_BIT_BIAS: &str = "the bias of a 4-bit layer, which is ignored without executorch-18061";
pub const FOUR_BIT_BIAS_FIX: &str = "executorch-18061";

pub fn need(demand: &Demand) -> Need {
    let (kind, name) = match demand {
        Demand::NamedData => (NeedKind::Feature, NAMED_DATA),
        Demand::NamedVulkanData => (NeedKind::Feature, NAMED_VULKAN_DATA),
        Demand::InlineConstants => (NeedKind::Feature, INLINE_CONSTANTS),
        Demand::LaterXnnpackTypes => (NeedKind::Feature, LATER_XNNPACK_TYPES),
        Demand::FourBitBias => (NeedKind::Feature, FOUR_BIT_BIAS),
        Demand::Novelty(what) => (NeedKind::Feature, what.as_str()),
        Demand::Flaw(what) => (NeedKind::Flaw, what.as_str()),
    };
    Need { kind, name: name.to_owned() }
}

pub struct Features {
    named_data: Verdict,
    inline_constants: Verdict,
}

impl Features {
    pub fn gather(image: &Image) -> Self {
        let says = |text: &str| image.data.iter().any(|data| memmem::find(data, text.as_bytes()).is_some());
        let defines = |word: &str| image.symbols.iter().any(|it| memmem::find(it.name, word.as_bytes()).is_some());
        let verdict = |is_there, is_refused| match (is_there, is_refused) {
            (true, _) => Verdict::Present,
            (false, true) => Verdict::Missing,
            (false, false) => Verdict::Unknown,
        };
        let is_old = says("Program identifier '%.4s'") || defines("get_constant_buffer_data");
        let has_named_data = says("PteDataMap") || says("pte_data_map.cpp") || defines("PteDataMap");
        // Its loader is among the symbols, but not what it would read an older file with.
        let has_named_data = has_named_data || (!is_old && defines("7Program4load"));
        Self {
            named_data: verdict(has_named_data, is_old),
            inline_constants: verdict(says("Constant buffer index %zu"), says("constant_buffer path")),
        }
    }

    /// Of any other feature, a binary shows nothing.
    pub fn has(&self, feature: &str) -> Verdict {
        match feature {
            NAMED_DATA => self.named_data,
            INLINE_CONSTANTS => self.inline_constants,
            _ => Verdict::Unknown,
        }
    }
}
