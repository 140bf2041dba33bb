//! The operators and constants of a Vulkan delegate.

use planus::{ReadAsRoot, errors::ErrorKind};

use super::blob::{Blob, Graph, Place};
use super::budget::entry;
use super::{Fault, Usage};
use crate::pte::tables::vulkan::{GraphRef, ValueKindRef};

pub const MAGIC: &[u8; 4] = b"VH00";

/// In the order of `VkDataType`.
const DTYPES: [&str; 8] = ["bool", "uint8", "int8", "int32", "fp16", "fp32", "fp64", "int64"];

pub fn read(blob: &Blob) -> Result<Graph, Fault> {
    blob.expect_identifier(b"VK")?;
    let (root, budget) = (GraphRef::read_as_root(&blob.graph)?, blob.budget);
    let mut graph = Graph::default();
    for call in budget.list(root.chain()?)? {
        *graph.operators.entry(budget.text(call?.name()?)?).or_default() += 1;
    }
    for value in budget.list(root.values()?)? {
        let tensor = match value?.value() {
            Ok(Some(ValueKindRef::VkTensor(tensor))) if tensor.constant_id()? >= 0 => tensor,
            Ok(_) | Err(planus::Error { error_kind: ErrorKind::UnknownUnionTag { .. }, .. }) => continue,
            Err(error) => return Err(error.into()),
        };
        let constant = entry(root.constants()?, tensor.constant_id()?, "Vulkan constant")??;
        let place = Place { key: constant.named_key()?, offset: constant.offset()?, size: constant.length()? };
        let dtype = usize::try_from(tensor.datatype()?).ok().and_then(|number| DTYPES.get(number));
        let dtype = dtype.copied().unwrap_or("unknown").to_owned();
        graph.weights.push(blob.weight(Usage::Vulkan, dtype, budget.dims(tensor.dims()?)?, place)?);
    }
    Ok(graph)
}
