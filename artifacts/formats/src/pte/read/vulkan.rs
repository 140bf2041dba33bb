//! The operators and constants of a Vulkan delegate, and what it asks of the GPU.

use std::collections::{BTreeMap, BTreeSet};

use planus::{ReadAsRoot, Vector, VectorRead, errors::ErrorKind};

use super::blob::{Blob, Graph, Place};
use super::budget::{Budget, entry};
use super::{Fault, Group, Usage, Weight};
use crate::pte::gpu::{self, Dtype, Family, Home, Needs, Storage, Value};
use crate::tables::vulkan::{GraphRef, TensorRef, ValueKindRef};

pub const MAGIC: &[u8; 4] = b"VH00";
/// Twice what the backend takes. With a bound, a tensor costs the same each time that a call names it.
const MAX_RANK: usize = 16;
/// The operators that keep their input's values.
const COPIES: [&str; 7] = [
    "et_vk.prepack.default",
    "aten.clone.default",
    "aten.view_copy.default",
    "aten.expand_copy.default",
    "aten.permute_copy.default",
    "aten.squeeze_copy.dims",
    "aten.unsqueeze_copy.default",
];

pub fn read(blob: &Blob) -> Result<Graph, Fault> {
    blob.expect_identifier(b"VK")?;
    let (root, budget) = (GraphRef::read_as_root(&blob.graph)?, blob.budget);
    let found = structure(root, budget)?;

    let mut graph = Graph { gpu: Some(Needs::of(&found)), ..Graph::default() };
    let (mut filters, mut transposed) = (BTreeMap::new(), BTreeSet::new());
    for call in &found.calls {
        graph.count(call.operator.clone());
        graph.shaders.extend(gpu::shader(&found, call));
        let is_matrix = |&id: &u32| found.tensor(id).is_some_and(|it| it.is_constant() && it.dims.len() >= 2);
        let mut matrices = found.operands(call).filter(is_matrix);
        match Family::of(&call.operator) {
            Family::Linear | Family::Convolution => filters.extend(matrices.next().map(|id| (id, group(&found, call)))),
            Family::Product => transposed.extend(matrices.last()),
            _ => {}
        }
    }
    let factors = factors(&found);
    graph
        .factors
        .extend(found.inputs.iter().enumerate().filter(|(_, id)| factors.contains(id)).map(|(place, _)| place));
    for (id, value) in (0..).zip(&found.values) {
        let Value::Tensor(gpu::Tensor { home: Home::Constant(index), dtype, dims, .. }) = value else { continue };
        let constant = entry(root.constants()?, *index, "Vulkan constant")??;
        let place = Place { key: constant.named_key()?, offset: constant.offset()?, size: constant.length()? };
        let (usage, dtype, dims) = match (filters.contains_key(&id), *dtype, &dims[..]) {
            // Two weights to a byte.
            (true, Dtype::U8, &[rows, bytes]) => (Usage::Filter, "int4", vec![rows, bytes.saturating_mul(2)]),
            (true, ..) => (Usage::Filter, dtype.name(), dims.clone()),
            // A layer whose inputs are in parts.
            (_, _, &[parts, inputs, rows]) if transposed.contains(&id) => {
                (Usage::Filter, dtype.name(), vec![rows, parts.saturating_mul(inputs)])
            }
            (false, ..) => (Usage::Vulkan, dtype.name(), dims.clone()),
        };
        let is_factor = usage == Usage::Filter || factors.contains(&id);
        let group = filters.get(&id).copied().flatten();
        graph.weights.push(Weight { is_factor, group, ..blob.weight(usage, dtype.to_owned(), dims, place)? });
    }
    Ok(graph)
}

/// Of a 4-bit layer, whose scales are the first floats after its levels.
fn group(graph: &gpu::Graph, call: &gpu::Call) -> Option<Group> {
    let mut constants = graph.tensors_of(call).into_iter().filter(|tensor| tensor.is_constant());
    let columns = constants.find(|tensor| tensor.dtype == Dtype::U8)?.size(0).saturating_mul(2);
    match constants.find(|tensor| [Dtype::F16, Dtype::F32].contains(&tensor.dtype))?.dims[..] {
        [_] => Some(Group::Row),
        // Other exporters give a row's one scale an axis of groups too.
        [1, _] if columns > 256 => Some(Group::Row),
        [groups, _] => columns.checked_div(groups).map(Group::Columns),
        _ => None,
    }
}

/// The operands of products, and whatever is only copied into those.
fn factors(graph: &gpu::Graph) -> BTreeSet<u32> {
    let mut factors = BTreeSet::new();
    for call in graph.calls.iter().rev() {
        match (call.operator.as_str(), &call.arguments[..]) {
            ("aten.mul.Tensor" | "aten.mm.default" | "aten.bmm.default", &[left, right, ..]) => {
                factors.extend([left, right]);
            }
            (operator, &[source, .., result]) if COPIES.contains(&operator) && factors.contains(&result) => {
                factors.insert(source);
            }
            _ => {}
        }
    }
    factors
}

/// The calls and tensors. No estimate depends on a scalar, so those read as `Null`.
fn structure(root: GraphRef, budget: &Budget) -> Result<gpu::Graph, Fault> {
    let (inputs, outputs) = (indices(root.input_ids()?, budget)?, indices(root.output_ids()?, budget)?);
    let mut graph = gpu::Graph { inputs, outputs, ..gpu::Graph::default() };
    for value in budget.list(root.values()?)? {
        budget.spend(Budget::RECORD)?;
        graph.values.push(match value?.value() {
            Ok(Some(ValueKindRef::VkTensor(table))) => Value::Tensor(tensor(table, budget)?),
            Ok(Some(ValueKindRef::ValueList(list))) => Value::List(indices(list.items()?, budget)?),
            Ok(_) | Err(planus::Error { error_kind: ErrorKind::UnknownUnionTag { .. }, .. }) => Value::Null,
            Err(error) => return Err(error.into()),
        });
    }
    for call in budget.list(root.chain()?)? {
        let call = call?;
        let call = gpu::Call { operator: budget.text(call.name()?)?, arguments: indices(call.args()?, budget)? };
        budget.spend(Budget::RECORD)?;
        graph.operands(&call).try_for_each(|_| budget.spend(1))?;
        graph.calls.push(call);
    }
    Ok(graph)
}

fn indices<'a, T>(list: Option<Vector<'a, T>>, budget: &Budget) -> Result<Vec<u32>, Fault>
where
    T: VectorRead<'a> + TryInto<u32> + 'a,
{
    let index = |index: T| index.try_into().map_err(|_| Fault::damaged("it refers to a value that it does not have"));
    budget.list(list)?.iter().map(index).collect()
}

fn tensor(table: TensorRef, budget: &Budget) -> Result<gpu::Tensor, Fault> {
    let dims = budget.dims(table.dims()?)?;
    if dims.len() > MAX_RANK {
        return Err(Fault::TooLarge("16 dimensions in a tensor"));
    }
    let home = match (u32::try_from(table.constant_id()?), u32::try_from(table.mem_obj_id()?)) {
        (Ok(constant), _) => Home::Constant(constant),
        (_, Ok(allocation)) => Home::Shared(allocation),
        _ => Home::Own,
    };
    // Where the file leaves the choice open, the backend takes a 3-D texture that is packed by width.
    let storage = match table.storage_type()? {
        0 => Storage::Buffer,
        2 => Storage::Texture2d,
        _ => Storage::Texture3d,
    };
    let packed = match table.memory_layout()? {
        1 => 1,
        2 | 3 | 6 | 8 | 9 => 2,
        _ => 0,
    };
    Ok(gpu::Tensor { dtype: Dtype(table.datatype()?), dims, storage, packed, home })
}
