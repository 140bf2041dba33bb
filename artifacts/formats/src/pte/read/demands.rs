//! What a program asks of its loader besides names, and the flaws for which ExecuTorch refuses one in any build.

use std::collections::BTreeSet;

use planus::{ReadAsRoot, errors::ErrorKind};

use super::blob::Blob;
use super::budget::Budget;
use super::summary::scalar_type;
use super::{Demand, Fault, Weight};
use crate::tables::program::{CallRef, Dynamism, ExecutionPlanRef, ProgramRef, TensorRef, ValueKindRef};
use crate::tables::{vulkan, xnnpack};

const MAX_RANK: usize = 16;
const LAST_SCALAR_TYPE: i8 = 29;
const MAX_XNNPACK_ARGUMENTS: u32 = 4096;
const MAX_XNNPACK_RANK: usize = 6;
const MAX_VULKAN_RANK: usize = 8;
const FOUR_BIT_LAYERS: [&str; 2] = ["et_vk.linear_q4gsw.default", "et_vk.linear_dq8ca_q4gsw.default"];

#[derive(Default)]
pub struct Demands(pub BTreeSet<Demand>);

impl Demands {
    pub fn program(&mut self, root: ProgramRef, has_header: bool, budget: &Budget) -> Result<(), Fault> {
        let offsets = root.constant_segment()?.map(|parts| parts.offsets()).transpose()?.flatten();
        let (offsets, inline) = (offsets.map_or(0, |it| it.len()), root.constant_buffer()?.map_or(0, |it| it.len()));
        let mut sizes = budget.list(root.segments()?)?.iter().map(|segment| segment?.size());
        self.unrecognized(root.version()? > 0, format!("version {} of the program's schema", root.version()?));
        self.0.extend((offsets == 0).then_some(Demand::InlineConstants));
        self.flaw(offsets > 1 && inline > 0, "constants both in a segment and in the program's tables");
        self.flaw(!has_header && sizes.any(|size| !matches!(size, Ok(0))), "segments that no header locates");
        budget.list(root.execution_plan()?)?.iter().try_for_each(|plan| self.method(plan?, budget))
    }

    fn method(&mut self, plan: ExecutionPlanRef, budget: &Budget) -> Result<(), Fault> {
        let parts = [
            ("a name", plan.name()?.is_some()),
            ("a list of values", plan.values()?.is_some()),
            ("a list of inputs", plan.inputs()?.is_some()),
            ("a list of outputs", plan.outputs()?.is_some()),
            ("a list of delegates", plan.delegates()?.is_some()),
            ("a list of arenas", plan.non_const_buffer_sizes()?.is_some()),
            ("a chain", plan.chains()?.is_some_and(|chains| !chains.is_empty())),
        ];
        parts.iter().for_each(|(part, is_there)| self.flaw(!is_there, &format!("a method without {part}")));
        let (values, delegates) = (budget.list(plan.values()?)?, budget.list(plan.delegates()?)?);
        let is_outside = |index: i32, count| !usize::try_from(index).is_ok_and(|index| index < count);
        for chain in budget.list(plan.chains()?)? {
            let instructions = chain?.instructions()?;
            self.flaw(instructions.is_none(), "a chain without instructions");
            for instruction in budget.list(instructions)? {
                let arguments = match instruction?.instr_args() {
                    Ok(Some(CallRef::KernelCall(call))) => call.args()?,
                    Ok(Some(CallRef::DelegateCall(call))) => {
                        let is_stray = is_outside(call.delegate_index()?, delegates.len());
                        self.flaw(is_stray, "a call of a delegate that the method does not have");
                        call.args()?
                    }
                    other => {
                        self.flaw(matches!(other, Ok(None)), "an empty instruction");
                        self.unknown_case(other, "instruction")?;
                        continue;
                    }
                };
                self.flaw(arguments.is_none(), "a call without a list of arguments");
                let is_stray = budget.list(arguments)?.iter().any(|index| is_outside(index, values.len()));
                self.flaw(is_stray, "an argument that the method does not have");
            }
        }
        for value in values {
            if let Some(ValueKindRef::Tensor(tensor)) = value?.val()? {
                self.tensor(tensor, plan, budget)?;
            }
        }
        Ok(())
    }

    fn tensor(&mut self, tensor: TensorRef, plan: ExecutionPlanRef, budget: &Budget) -> Result<(), Fault> {
        let (dims, dtype) = (budget.dims(tensor.sizes()?)?, tensor.scalar_type()?);
        let mut order = tensor.dim_order()?.filter(|order| order.len() <= MAX_RANK).map(<[u8]>::to_vec);
        order.iter_mut().for_each(|order| order.sort_unstable());
        let is_ordered = order.is_some_and(|order| order.into_iter().map(usize::from).eq(0..dims.len()));
        self.unrecognized(!(0..=LAST_SCALAR_TYPE).contains(&dtype), format!("tensors of type {dtype}"));
        self.flaw(tensor.storage_offset()? != 0, "a tensor with a storage offset");
        self.flaw(tensor.shape_dynamism()? == Dynamism::DynamicUnbound, "a tensor whose shape has no bound");
        self.flaw(dims.len() > MAX_RANK, "a tensor of more than 16 dimensions");
        self.flaw(!is_ordered || tensor.sizes()?.is_none(), "a tensor without its sizes and their order");
        if let Some(place) = tensor.allocation_info()? {
            let bytes = dims.iter().fold(scalar_type(dtype).1, |bytes, &dim| bytes.saturating_mul(dim));
            let offset = u64::from(place.memory_offset_high()?) << 32 | u64::from(place.memory_offset_low()?);
            // Entry 0 is not an arena.
            let index = Some(place.memory_id()? as usize).filter(|index| *index > 0);
            let arena = plan.non_const_buffer_sizes()?.zip(index).and_then(|(arenas, index)| arenas.get(index));
            let fits = arena.and_then(|size| u64::try_from(size).ok()) >= Some(offset.saturating_add(bytes));
            self.flaw(!fits, "a tensor that lies outside the planned memory");
        }
        Ok(())
    }

    pub fn weights(&mut self, weights: &[Weight]) {
        self.0.extend(weights.iter().any(|it| it.key.is_some() && it.extent.is_some()).then_some(Demand::NamedData));
        self.unrecognized(
            weights.iter().any(|it| it.extent.is_none()),
            "weights in a .ptd file, which the app must pass too",
        );
    }

    pub fn xnnpack(&mut self, blob: &Blob) -> Result<(), Fault> {
        use xnnpack::{Datatype, ValueKindRef};
        self.identifier(blob, &["XN00", "XN01"]);
        let root = xnnpack::GraphRef::read_as_root(&blob.graph)?;
        self.flaw(root.num_externs()? > MAX_XNNPACK_ARGUMENTS, "an XNNPACK graph of more than 4,096 arguments");
        for value in blob.budget.list(root.xvalues()?)? {
            let tensor = match value?.xvalue_union()? {
                Some(ValueKindRef::XnnTensorValue(tensor)) => Some(tensor),
                Some(ValueKindRef::XnnQuantizedTensorValue(value)) => {
                    self.unknown_case(value.quant_params(), "XNNPACK quantization")?;
                    value.tensor_value()?
                }
                None => None,
            };
            let Some(tensor) = tensor else { continue };
            match tensor.datatype() {
                Ok(Datatype::Invalid) => self.flaw(true, "an XNNPACK tensor of no type"),
                Ok(dtype) => self.0.extend((dtype > Datatype::Qbint4).then_some(Demand::LaterXnnpackTypes)),
                Err(_) => self.unrecognized(true, "an XNNPACK type that is newer than bf16"),
            }
            self.flaw(tensor.flags()? > 3, "an XNNPACK tensor with flags other than input and output");
            let rank = tensor.dims()?.map_or(0, |dims| dims.len());
            self.flaw(rank > MAX_XNNPACK_RANK, "an XNNPACK tensor of more than 6 dimensions");
        }
        Ok(())
    }

    pub fn vulkan(&mut self, blob: &Blob) -> Result<(), Fault> {
        self.identifier(blob, &["VK00"]);
        let root = vulkan::GraphRef::read_as_root(&blob.graph)?;
        for constant in blob.budget.list(root.constants()?)? {
            self.0.extend(constant?.named_key()?.filter(|key| !key.is_empty()).map(|_| Demand::NamedVulkanData));
        }
        for value in blob.budget.list(root.values()?)? {
            match value?.value() {
                Ok(Some(vulkan::ValueKindRef::VkTensor(tensor))) => {
                    let (dtype, storage, layout) =
                        (tensor.datatype()?, tensor.storage_type()?, tensor.memory_layout()?);
                    self.unrecognized(!(0..=7).contains(&dtype), format!("Vulkan tensors of type {dtype}"));
                    self.unrecognized(!matches!(storage, 0..=2 | 255), format!("Vulkan storage {storage}"));
                    self.unrecognized(!matches!(layout, 0..=6 | 8 | 9 | 255), format!("Vulkan memory layout {layout}"));
                    let rank = tensor.dims()?.map_or(0, |dims| dims.len());
                    self.flaw(rank > MAX_VULKAN_RANK, "a Vulkan tensor of more than 8 dimensions");
                }
                other => self.unknown_case(other, "Vulkan value")?,
            }
        }
        for call in blob.budget.list(root.chain()?)? {
            let call = call?;
            // The bias comes just before the result.
            let bias = blob.budget.list(call.args()?)?.iter().nth_back(1).and_then(|id| usize::try_from(id).ok());
            if FOUR_BIT_LAYERS.contains(&call.name()?.unwrap_or_default())
                && let Some(bias) = root.values()?.zip(bias).and_then(|(values, id)| values.get(id))
                && matches!(bias?.value(), Ok(Some(vulkan::ValueKindRef::VkTensor(_))))
            {
                self.0.insert(Demand::FourBitBias);
            }
        }
        Ok(())
    }

    fn identifier(&mut self, blob: &Blob, known: &[&str]) {
        let found = blob.graph.get(4..8).unwrap_or_default().escape_ascii().to_string();
        self.unrecognized(!known.contains(&found.as_str()), format!("a delegate's graph in the format {found}"));
    }

    fn unknown_case<T>(&mut self, read: planus::Result<T>, what: &str) -> Result<(), Fault> {
        match read {
            Err(planus::Error { error_kind: ErrorKind::UnknownUnionTag { tag }, .. }) => {
                self.unrecognized(true, format!("{what} #{tag}"));
            }
            other => drop(other?),
        }
        Ok(())
    }

    fn flaw(&mut self, is_there: bool, what: &str) {
        self.0.extend(is_there.then(|| Demand::Flaw(what.to_owned())));
    }

    fn unrecognized(&mut self, is_there: bool, what: impl Into<String>) {
        self.0.extend(is_there.then(|| Demand::Unrecognized(what.into())));
    }
}
