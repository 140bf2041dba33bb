//! Walks a TFLite model's tables, and follows its constants to the operators that use them.

use std::collections::HashSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

use super::decoder::{Input, LOGITS};
use super::graph::{Graph, Operator, OperatorKind, Scales, Signature, Tensor, Usage, Weight, ZeroPoints};
use super::lazy::{Buffer, List, Table};
use super::names;
use crate::fault::Fault;

pub const IDENTIFIER: &[u8; 4] = b"TFL3";
/// A matrix with other zero points than 0 has some among so many.
const ZERO_POINTS_READ: u64 = 32;
/// What these make of a constant is still that constant.
const PASSING: [&str; 4] = ["DEQUANTIZE", "CAST", "RESHAPE", "TRANSPOSE"];
/// The second input of each is its matrix.
const MULTIPLYING: [&str; 6] =
    ["FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D"];

/// Where a constant's bytes are, which tells one from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Home {
    Inside(u64, u64),
    Outside(u64),
}

struct Call<'a> {
    operator: &'a str,
    inputs: Vec<i32>,
    outputs: Vec<i32>,
}

/// The tensors of a subgraph that its signatures name as tokens, and as logits.
#[derive(Default)]
struct Ends {
    tokens: HashSet<i32>,
    logits: HashSet<i32>,
}

/// Also gives the end of its last buffer in the file.
pub fn read(buffer: &Buffer) -> Result<(Graph, u64), Fault> {
    if buffer.read(4, 4)? != IDENTIFIER {
        return Err(Fault::damaged("bytes 4 to 8 are not `TFL3`"));
    }
    let model = buffer.root()?;
    let (codes, subgraphs) = (model.list(1)?.map(|it| operator(&it))?, model.list(2)?);
    let extents = model.list(4)?.map(|it| extent(buffer, &it))?;
    let (signatures, mut ends) = signatures(&model, subgraphs)?;
    let (mut operators, mut weights) = (BTreeMap::<_, usize>::new(), BTreeMap::new());
    let mut uses = vec![0usize; codes.len()];
    for index in 0..subgraphs.len {
        let subgraph = subgraphs.entry(index, "subgraph")?;
        let calls = subgraph.list(3)?.map(|call| {
            let index = call.number(0, 4)? as usize;
            let (code, uses) =
                codes.get(index).zip(uses.get_mut(index)).ok_or_else(|| Fault::absent("kind of operator"))?;
            *uses = uses.saturating_add(1);
            if let Some(options) = call.table(12)?.filter(|_| code.name == "STABLEHLO_COMPOSITE") {
                let composite =
                    Operator { kind: OperatorKind::Composite, name: options.text(0)?, version: code.version };
                let count = operators.entry(composite).or_default();
                *count = count.saturating_add(1);
            }
            Ok(Call { operator: &code.name, inputs: call.integers(1)?, outputs: call.integers(2)? })
        })?;
        let tensors = subgraph.list(0)?;
        let homes = tensors.map(|tensor| home(&tensor, &extents))?;
        if calls
            .iter()
            .flat_map(|it| it.inputs.iter().chain(&it.outputs))
            .any(|&it| i64::from(it) >= homes.len() as i64)
        {
            return Err(Fault::absent("tensor"));
        }
        let usages = usages(&calls, ends.remove(&index).unwrap_or_default());
        for (index, home) in (0..).zip(homes).filter_map(|(index, home)| Some((index, home?))) {
            let weight = match weights.entry(home) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(weight(buffer, &tensors.entry(index, "tensor")?, home)?),
            };
            if let Some(&(usage, is_widened)) = usages.get(&(index as i32)).filter(|_| weight.dims.len() > 1) {
                (weight.usage, weight.is_widened) = (weight.usage.max(usage), weight.is_widened || is_widened);
            }
        }
    }
    for (code, uses) in codes.into_iter().zip(uses) {
        let count = operators.entry(code).or_default();
        *count = count.saturating_add(uses);
    }
    let (schema_version, description) = (model.number(0, 4)? as u32, model.text(3)?);
    let graph = Graph { schema_version, description, signatures, operators, weights: weights.into_values().collect() };
    Ok((graph, extents.iter().map(|extent| extent.end).max().unwrap_or(0)))
}

fn operator(code: &Table) -> Result<Operator, Fault> {
    let (number, version) = (code.number(0, 1)?.max(code.number(3, 4)?), code.bits(2, 4)?.unwrap_or(1) as u32);
    let (kind, name) = match names::operator(number) {
        Some("CUSTOM") => (OperatorKind::Custom, code.text(1)?),
        Some(name) => (OperatorKind::Builtin, name.to_owned()),
        None => (OperatorKind::Unknown, number.to_string()),
    };
    Ok(Operator { kind, name, version })
}

/// An offset of 1 is a placeholder.
fn extent(model: &Buffer, buffer: &Table) -> Result<Range<u64>, Fault> {
    match (buffer.number(1, 8)?, buffer.list(0)?) {
        (offset @ 2.., _) => model.place(offset, buffer.number(2, 8)?),
        (_, data) => model.place(data.offset, data.len),
    }
}

fn signatures(model: &Table, subgraphs: List) -> Result<(Vec<Signature>, BTreeMap<u64, Ends>), Fault> {
    let mut ends = BTreeMap::<_, Ends>::new();
    let mut signatures = model.list(7)?.map(|signature| {
        let subgraph = signature.number(4, 4)?;
        let (tensors, ends) = (subgraphs.entry(subgraph, "subgraph")?.list(0)?, ends.entry(subgraph).or_default());
        let mut bind = |binding: Table| {
            let (name, index) = (binding.text(0)?, binding.number(1, 4)?);
            ends.tokens.extend((Input::named(&name) == Some(Input::Tokens)).then_some(index as i32));
            ends.logits.extend((name == LOGITS).then_some(index as i32));
            Ok(Tensor { name, ..tensor(&tensors.entry(index, "tensor")?)? })
        };
        let (inputs, outputs) = (signature.list(0)?.map(&mut bind)?, signature.list(1)?.map(&mut bind)?);
        Ok(Signature { name: signature.text(2)?, inputs, outputs })
    })?;
    if signatures.is_empty() {
        let first = subgraphs.entry(0, "subgraph")?;
        let named = |index: i32| tensor(&first.list(0)?.entry(index as u64, "tensor")?);
        let [inputs, outputs] =
            [1, 2].map(|place| first.integers(place)?.into_iter().map(named).collect::<Result<_, _>>());
        signatures.push(Signature { name: String::new(), inputs: inputs?, outputs: outputs? });
    }
    Ok((signatures, ends))
}

fn tensor(tensor: &Table) -> Result<Tensor, Fault> {
    let varying = tensor.integers(7)?;
    let dims = if varying.is_empty() { tensor.integers(0)? } else { varying };
    Ok(Tensor { name: tensor.text(3)?, dtype: names::dtype(tensor.number(1, 1)?), dims })
}

/// `None` for a tensor that is computed.
fn home(tensor: &Table, extents: &[Range<u64>]) -> Result<Option<Home>, Fault> {
    Ok(match (tensor.number(10, 4)?, tensor.number(2, 4)? as usize) {
        (0, 0) => None,
        (0, index) => {
            let extent = extents.get(index).ok_or_else(|| Fault::absent("buffer"))?;
            (!extent.is_empty()).then_some(Home::Inside(extent.start, extent.end))
        }
        (external, _) => Some(Home::Outside(external)),
    })
}

fn weight(model: &Buffer, table: &Table, home: Home) -> Result<Weight, Fault> {
    let Tensor { name, dtype, dims } = tensor(table)?;
    let size = |dim: i32| u64::try_from(dim).map_err(|_| Fault::damaged("a constant has a negative size"));
    let (mut scales, mut zero_points) = (Scales::None, ZeroPoints::Zero);
    if let Some(quantization) = table.table(4)? {
        let (count, zeros) = (quantization.list(2)?.len, quantization.list(3)?);
        scales = match (quantization.number(4, 1)?, quantization.table(5)?, count) {
            (0, _, 0) => Scales::None,
            (0, _, 1) if dims.first() != Some(&1) => Scales::Tensor,
            (0, ..) => Scales::Row,
            (2, Some(blocks), _) => Scales::Columns(blocks.number(2, 4)?),
            _ => Scales::Other,
        };
        let first = model.read(zeros.offset, zeros.len.min(ZERO_POINTS_READ).saturating_mul(8))?;
        zero_points = match first.iter().all(|&byte| byte == 0) {
            _ if zeros.len < count => ZeroPoints::Short,
            true => ZeroPoints::Zero,
            false => ZeroPoints::Other,
        };
    }
    let extent = if let Home::Inside(start, end) = home { Some(start..end) } else { None };
    let dims = dims.into_iter().map(size).collect::<Result<_, _>>()?;
    let weight = Weight { name, dtype, dims, scales, zero_points, usage: Usage::Other, is_widened: false, extent };
    let is_dense = table.table(6)?.is_none();
    match home {
        Home::Inside(start, end) if is_dense && end.saturating_sub(start) < names::bytes(dtype, weight.count()) => {
            Err(Fault::Damaged(format!("the constant `{}` has fewer bytes than its shape takes", weight.name)))
        }
        _ => Ok(weight),
    }
}

/// How each tensor is used as a matrix, and whether it is widened first. Calls are in the order in which they run.
fn usages(calls: &[Call], Ends { mut tokens, mut logits }: Ends) -> BTreeMap<i32, (Usage, bool)> {
    let mut usages = BTreeMap::new();
    let mut note = |tensor: i32, usage: (Usage, bool)| {
        let known = usages.entry(tensor).or_insert(usage);
        *known = usage.max(*known);
    };
    let mut sources = BTreeMap::new();
    let source =
        |sources: &BTreeMap<i32, (i32, bool)>, tensor| sources.get(&tensor).copied().unwrap_or((tensor, false));
    for call in calls {
        match (call.operator, &call.inputs[..], &call.outputs[..]) {
            ("EMBEDDING_LOOKUP", &[rows, table], _) | ("GATHER" | "GATHER_ND", &[table, rows], _) => {
                let (table, is_widened) = source(&sources, table);
                note(table, (if tokens.contains(&rows) { Usage::Words } else { Usage::Table }, is_widened));
                continue;
            }
            (name, &[input, ..], &[output]) if PASSING.contains(&name) => {
                let (constant, is_widened) = source(&sources, input);
                sources.insert(output, (constant, is_widened || name == "DEQUANTIZE"));
            }
            _ => {}
        }
        if call.inputs.iter().any(|input| tokens.contains(input)) {
            tokens.extend(&call.outputs);
        }
    }
    for call in calls.iter().rev() {
        let is_last = call.outputs.iter().any(|output| logits.contains(output));
        match call.inputs.get(1).filter(|_| MULTIPLYING.contains(&call.operator)) {
            Some(&matrix) => {
                let (matrix, is_widened) = source(&sources, matrix);
                note(matrix, (if is_last { Usage::Head } else { Usage::Filter }, is_widened));
            }
            None if is_last => logits.extend(&call.inputs),
            None => {}
        }
    }
    usages
}
