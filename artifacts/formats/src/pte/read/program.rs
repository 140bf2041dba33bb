//! Walks the program: its segments, and each method's values, kernels and delegates.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use planus::{ReadAsRoot, Vector, errors::ErrorKind};

use super::blob::{Blob, Graph, NamedData};
use super::budget::{Budget, entry};
use super::demands::Demands;
use super::partitions::partitions;
use super::source::{Input, Source};
use super::summary::scalar_type;
use super::{
    Delegate, Fault, Group, Method, Summary, TensorType, Usage, VULKAN, Value, Weight, XNNPACK, vulkan, xnnpack,
};
use crate::fault::part;
use crate::tables::program::{
    CallRef, DataLocation, DelegateRef, ExecutionPlanRef, ProgramRef, TensorLocation, TensorRef, ValueKindRef,
};

/// How the names of the CPU kernels that multiply begin.
const PRODUCTS: [&str; 3] = ["aten::mul.", "aten::mm.", "aten::bmm."];
const LOOKUP: &str = "aten::embedding.out";

pub fn summarise(input: &mut dyn Input) -> Result<Summary, Fault> {
    let mut source = Source::new(input)?;
    let header = source.header()?;
    let all_segments = part(&(0..u64::MAX), header.segment_base, header.segment_bytes, "the last segment")?;
    let bytes = source.read(0..header.program_bytes).map_err(|fault| match fault {
        Fault::Truncated { expected, actual } => Fault::Truncated { expected: expected.max(all_segments.end), actual },
        other => other,
    })?;
    let (root, budget) = (ProgramRef::read_as_root(&bytes)?, Budget::new());

    let mut segments = Vec::new();
    for segment in budget.list(root.segments()?)? {
        let segment = segment?;
        segments.push(part(&(header.segment_base..u64::MAX), segment.offset()?, segment.size()?, "a segment")?);
    }
    // A file can end before the aligned start of segments that hold nothing.
    let ends = segments.iter().chain([&all_segments]).filter(|extent| !extent.is_empty()).map(|extent| extent.end);
    let expected_bytes = ends.fold(header.program_bytes, u64::max);

    let mut program = Program { root, bytes: &bytes, segments, named: NamedData::new(), budget: &budget };
    for data in budget.list(root.named_data()?)? {
        let data = data?;
        let key = data.key()?.unwrap_or_default();
        budget.spend(key.len() / 8)?;
        program.named.insert(key, program.segment(data.segment_index()?)?);
    }

    let mut demands = Demands::default();
    demands.program(root, header.segment_base > 0, &budget)?;
    let mut walk = Walk { program: &program, source, delegates: HashMap::new(), weights: Vec::new(), demands };
    let plans = budget.list(root.execution_plan()?)?;
    let methods = plans.iter().map(|plan| walk.method(plan?)).collect::<Result<Vec<_>, _>>()?;
    if methods.is_empty() {
        return Err(Fault::damaged("it has no method"));
    }
    let (mut weights, mut places) = (Vec::<Weight>::new(), HashMap::new());
    for weight in walk.weights {
        let alike = Weight { uses: 0, ..weight };
        let place = *places.entry(alike).or_insert_with_key(|alike| {
            let place = weights.len();
            weights.push(alike.clone());
            place
        });
        weights[place].uses = weights[place].uses.saturating_add(weight.uses);
    }
    weights.sort_by_key(|weight| weight.extent.as_ref().map(|extent| extent.start));
    walk.demands.weights(&weights);
    let (schema_version, demands) = (root.version()?, walk.demands.0);
    Ok(Summary { file_bytes: walk.source.len, expected_bytes, schema_version, methods, weights, demands })
}

/// The program's tables, and where the data that they name lies in the file.
struct Program<'a> {
    root: ProgramRef<'a>,
    bytes: &'a [u8],
    segments: Vec<Range<u64>>,
    named: NamedData<'a>,
    budget: &'a Budget,
}

impl Program<'_> {
    fn segment(&self, index: u32) -> Result<Range<u64>, Fault> {
        let segment = self.segments.get(index as usize).cloned();
        segment.ok_or_else(|| Fault::damaged("it refers to a segment that it does not have"))
    }

    /// Where data that is stored inside the program's own tables lies.
    fn inline(&self, data: Option<&[u8]>) -> Range<u64> {
        data.map_or(0..0, |data| {
            let start = data.as_ptr().addr().abs_diff(self.bytes.as_ptr().addr()) as u64;
            start..start.saturating_add(data.len() as u64)
        })
    }

    fn blob(&self, delegate: DelegateRef) -> Result<Range<u64>, Fault> {
        let data = delegate.processed()?.ok_or_else(|| Fault::damaged("a delegate has no data"))?;
        match data.location()? {
            DataLocation::Segment => self.segment(data.index()?),
            DataLocation::Inline => {
                Ok(self.inline(entry(self.root.backend_delegate_data()?, data.index()?, "delegate's data")??.data()?))
            }
        }
    }

    fn values(&self, plan: ExecutionPlanRef, indices: Option<Vector<i32>>) -> Result<Vec<Value>, Fault> {
        let value = |index| {
            self.budget.spend(Budget::RECORD)?;
            Ok(match entry(plan.values()?, index, "value")??.val()? {
                Some(ValueKindRef::Tensor(tensor)) => Value::Tensor(self.budget.tensor_type(tensor)?),
                Some(ValueKindRef::Int(value)) => Value::Int(value.int_val()?),
                Some(ValueKindRef::Bool(value)) => Value::Bool(value.bool_val()?),
                Some(ValueKindRef::Double(value)) => Value::Double(value.double_val()?),
                Some(ValueKindRef::String(value)) => Value::String(self.budget.text(value.string_val()?)?),
                Some(ValueKindRef::Null(_)) | None => Value::Null,
                Some(_) => Value::List,
            })
        };
        self.budget.list(indices)?.iter().map(value).collect()
    }

    /// The weight that `tensor` is, unless it is planned or has no data.
    fn constant(&self, tensor: TensorRef, reader: Option<&String>) -> Result<Option<Weight>, Fault> {
        let index = tensor.data_buffer_idx()?;
        let external =
            tensor.extra_tensor_info()?.filter(|info| matches!(info.location(), Ok(TensorLocation::External)));
        if tensor.allocation_info()?.is_some() || (index == 0 && external.is_none()) {
            return Ok(None);
        }
        self.budget.spend(Budget::RECORD)?;
        let TensorType { dtype, dims, .. } = self.budget.tensor_type(tensor)?;
        let size = dims.iter().fold(scalar_type(tensor.scalar_type()?).1, |size, &dim| size.saturating_mul(dim));
        let (key, extent) = match (external, self.root.constant_segment()?) {
            (Some(info), _) => (Some(self.budget.text(info.fully_qualified_name()?)?), None),
            (None, Some(parts)) if parts.offsets()?.is_some_and(|offsets| !offsets.is_empty()) => {
                let (segment, offset) =
                    (self.segment(parts.segment_index()?)?, entry(parts.offsets()?, index, "constant")?);
                (None, Some(part(&segment, offset, size, "a constant")?))
            }
            (None, _) => (None, Some(self.inline(entry(self.root.constant_buffer()?, index, "constant")??.storage()?))),
        };
        let usage = match reader {
            Some(kernel) => Usage::Kernel(self.budget.text(Some(kernel))?),
            None => Usage::Unread,
        };
        Ok(Some(Weight { usage, is_factor: false, dtype, dims, group: None, key, extent, uses: 1 }))
    }
}

/// A table of four bits is looked up as bytes, and its scales next.
fn group_of_table(table: &Weight, scales: &Weight) -> Option<Group> {
    let (&[rows, bytes], &[scaled_rows, groups]) = (&table.dims[..], &scales.dims[..]) else { return None };
    match (table.dtype.as_str(), scales.dtype.as_str(), groups) {
        _ if rows != scaled_rows => None,
        ("uint8", "fp32", 1) => Some(Group::Row),
        ("uint8", "bf16", _) => bytes.saturating_mul(2).checked_div(groups).map(Group::Columns),
        _ => None,
    }
}

/// What is gathered on the way through the methods.
struct Walk<'a, 'input> {
    program: &'a Program<'a>,
    source: Source<'input>,
    /// Methods share blobs, so each is opened once. The range is that of its `weights`.
    delegates: HashMap<(String, Range<u64>), (Delegate, Range<usize>)>,
    weights: Vec<Weight>,
    demands: Demands,
}

impl Walk<'_, '_> {
    fn method(&mut self, plan: ExecutionPlanRef) -> Result<Method, Fault> {
        let (program, budget) = (self.program, self.program.budget);
        budget.spend(Budget::RECORD)?;
        let mut names = Vec::new();
        for operator in budget.list(plan.operators()?)? {
            let operator = operator?;
            let (name, overload) = (budget.text(operator.name()?)?, budget.text(operator.overload()?)?);
            names.push(if overload.is_empty() { name } else { format!("{name}.{overload}") });
        }

        let (mut calls, mut readers, mut runs_nothing) = (vec![0usize; names.len()], HashMap::new(), true);
        let (mut factors, mut delegated, mut tables) = (HashSet::new(), Vec::new(), Vec::new());
        for chain in budget.list(plan.chains()?)? {
            for instruction in budget.list(chain?.instructions()?)? {
                runs_nothing = false;
                match instruction?.instr_args() {
                    Ok(Some(CallRef::KernelCall(call))) => {
                        let index = usize::try_from(call.op_index()?).ok();
                        let kernel = index.and_then(|index| names.get(index).zip(calls.get_mut(index)));
                        let (name, count) =
                            kernel.ok_or_else(|| Fault::damaged("it calls a kernel that it does not name"))?;
                        *count = count.saturating_add(1);
                        let is_product = PRODUCTS.iter().any(|product| name.starts_with(product));
                        let arguments = budget.list(call.args()?)?;
                        tables.extend(arguments.get(0).filter(|_| name == LOOKUP));
                        for argument in arguments {
                            readers.entry(argument).or_insert(name);
                            factors.extend(is_product.then_some(argument));
                        }
                    }
                    Ok(Some(CallRef::DelegateCall(call))) => {
                        delegated.push((call.delegate_index()?, budget.list(call.args()?)?));
                    }
                    Ok(_) | Err(planus::Error { error_kind: ErrorKind::UnknownUnionTag { .. }, .. }) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        let (first, mut constants) = (self.weights.len(), Vec::new());
        for (index, value) in (0..).zip(budget.list(plan.values()?)?) {
            if let Some(ValueKindRef::Tensor(tensor)) = value?.val()?
                && let Some(weight) = program.constant(tensor, readers.get(&index).copied())?
            {
                self.weights.push(weight);
                constants.push(index);
            }
        }

        let place = |value| constants.binary_search(value).ok().map(|place| first.saturating_add(place));
        for (table, next) in tables.iter().zip(tables.iter().skip(1)) {
            if let Some((table, next)) = place(table).zip(place(next)) {
                self.weights[table].group = group_of_table(&self.weights[table], &self.weights[next]);
            }
        }

        // The runtime resolves a kernel when it meets a call, so an unused name is not needed.
        let mut kernels = BTreeMap::<_, usize>::new();
        for (name, count) in names.iter().cloned().zip(calls).filter(|(_, count)| *count > 0) {
            kernels.entry(name).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
        }
        let delegates = budget.list(plan.delegates()?)?.iter().map(|delegate| self.delegate(delegate?));
        let delegates: Vec<Delegate> = delegates.collect::<Result<_, _>>()?;
        for (index, arguments) in delegated {
            let Some(delegate) = usize::try_from(index).ok().and_then(|index| delegates.get(index)) else { continue };
            factors
                .extend(arguments.iter().enumerate().filter(|(at, _)| delegate.factors.contains(at)).map(|(_, it)| it));
        }
        for (weight, index) in self.weights.iter_mut().skip(first).zip(constants) {
            weight.is_factor = factors.contains(&index);
        }
        // Entry 0 is not an arena.
        let arenas = budget.list(plan.non_const_buffer_sizes()?)?.iter().skip(1);
        let inputs = program.values(plan, plan.inputs()?)?;
        Ok(Method {
            name: budget.text(plan.name()?)?,
            constant: inputs.is_empty() && runs_nothing,
            inputs,
            outputs: program.values(plan, plan.outputs()?)?,
            kernels,
            partitions: partitions(plan, &names, &delegates, budget)?,
            delegates,
            planned_bytes: arenas.fold(0, |sum, size| sum.saturating_add(size.try_into().unwrap_or(0))),
        })
    }

    fn delegate(&mut self, delegate: DelegateRef) -> Result<Delegate, Fault> {
        let Program { named, budget, .. } = self.program;
        budget.spend(Budget::RECORD)?;
        let key = (budget.text(delegate.id()?)?, self.program.blob(delegate)?);
        if let Some((known, weights)) = self.delegates.get(&key) {
            let operators = known.operators.iter().flatten();
            operators
                .map(|(name, _)| name.len() / 8)
                .try_for_each(|name| budget.spend(name.saturating_add(Budget::RECORD)))?;
            let records = [known.shaders.len(), known.factors.len(), known.gpu.as_ref().map_or(0, |it| it.flaws.len())];
            records.iter().try_for_each(|records| budget.spend(records.saturating_mul(Budget::RECORD)))?;
            budget.spend(weights.len())?;
            self.weights[weights.clone()].iter_mut().for_each(|weight| weight.uses = weight.uses.saturating_add(1));
            return Ok(known.clone());
        }
        let (backend, extent) = &key;
        let source = &mut self.source;
        let graph = match backend.as_str() {
            _ if extent.end > source.len => None,
            XNNPACK => {
                let blob = Blob::open(source, extent, xnnpack::MAGIC, named, budget)?;
                Some(xnnpack::read(&blob).and_then(|graph| self.demands.xnnpack(&blob).map(|()| graph))?)
            }
            VULKAN => {
                let blob = Blob::open(source, extent, vulkan::MAGIC, named, budget)?;
                Some(vulkan::read(&blob).and_then(|graph| self.demands.vulkan(&blob).map(|()| graph))?)
            }
            _ => None,
        };
        let (is_read, first) = (graph.is_some(), self.weights.len());
        let Graph { operators, weights, gpu, shaders, factors } = graph.unwrap_or_default();
        self.weights.extend(weights);
        let delegate =
            Delegate { backend: backend.clone(), operators: is_read.then_some(operators), gpu, shaders, factors };
        self.delegates.insert(key, (delegate.clone(), first..self.weights.len()));
        Ok(delegate)
    }
}
