//! What a `.pte` needs of ExecuTorch.

use std::collections::BTreeSet;

use modelcut_formats::pte::read::{Demand, Summary, VULKAN, XNNPACK};
use modelcut_manifests::audit::{Need, NeedKind};
use modelcut_manifests::ledger::EXECUTORCH;

pub const NAMED_DATA: &str = "weights in named segments";
pub const INLINE_CONSTANTS: &str = "constants inside the program's tables, as exporters before 0.7 wrote them";
pub const NAMED_VULKAN_DATA: &str = "a Vulkan graph's weights in named segments";
pub const LATER_XNNPACK_TYPES: &str = "XNNPACK's types int32 and bf16";
pub const FOUR_BIT_BIAS: &str = "the bias of a 4-bit layer, which is ignored without executorch-18061";
pub const FOUR_BIT_BIAS_FIX: &str = "executorch-18061";

pub fn needs(summary: &Summary) -> BTreeSet<Need> {
    let need = |kind, name: &str| Need { kind, name: name.to_owned() };
    let mut needs = BTreeSet::from([need(NeedKind::Runtime, EXECUTORCH)]);
    needs.extend(summary.kernels().into_iter().map(|kernel| need(NeedKind::Kernel, kernel)));
    needs.extend(summary.demands.iter().map(|demand| match demand {
        Demand::NamedData => need(NeedKind::Feature, NAMED_DATA),
        Demand::NamedVulkanData => need(NeedKind::Feature, NAMED_VULKAN_DATA),
        Demand::InlineConstants => need(NeedKind::Feature, INLINE_CONSTANTS),
        Demand::LaterXnnpackTypes => need(NeedKind::Feature, LATER_XNNPACK_TYPES),
        Demand::FourBitBias => need(NeedKind::Feature, FOUR_BIT_BIAS),
        Demand::Unrecognized(what) => need(NeedKind::Feature, what),
        Demand::Flaw(what) => need(NeedKind::Flaw, what),
    }));
    for delegate in summary.delegates() {
        needs.insert(need(NeedKind::Backend, &delegate.backend));
        let kind = match delegate.backend.as_str() {
            VULKAN => NeedKind::VulkanOperator,
            XNNPACK => NeedKind::XnnpackNode,
            _ => continue,
        };
        needs.extend(delegate.operators.iter().flatten().map(|(name, _)| need(kind, name)));
        needs.extend(delegate.shaders.iter().map(|name| need(NeedKind::Shader, name)));
    }
    needs
}
