//! A method's calls of delegates, and what makes each of them end.

use std::collections::{BTreeMap, HashSet};

use planus::Vector;

use super::budget::Budget;
use super::{Delegate, End, Fault, Origin, Partition};
use crate::tables::program::{CallRef, ChainRef, ExecutionPlanRef, TensorRef, ValueKindRef};

/// `kernels` are the names of the plan's operators.
pub fn partitions(
    plan: ExecutionPlanRef,
    kernels: &[String],
    delegates: &[Delegate],
    budget: &Budget,
) -> Result<Vec<Partition>, Fault> {
    // A call does not say which arguments are results. They are those that nothing has named before.
    let (mut named, mut results) = (HashSet::<i32>::from_iter(budget.list(plan.inputs()?)?), HashSet::new());
    let mut partitions = Vec::<Partition>::new();
    let end = |partitions: &mut Vec<Partition>, end: End| {
        partitions.last_mut().filter(|last| last.end == End::Return).into_iter().for_each(|it| it.end = end.clone());
    };
    for chain in budget.list(plan.chains()?)? {
        let chain = chain?;
        for (place, instruction) in budget.list(chain.instructions()?)?.iter().enumerate() {
            match instruction?.instr_args() {
                Ok(Some(CallRef::DelegateCall(call))) => {
                    let Some(delegate) = at(delegates, call.delegate_index()?) else { continue };
                    let (backend, operators) = (budget.text(Some(&delegate.backend))?, delegate.operators.as_ref());
                    budget.spend(operators.map_or(0, BTreeMap::len).saturating_add(Budget::RECORD))?;
                    let nodes = operators.map(|it| it.values().fold(0, |sum, &calls| calls.saturating_add(sum)));
                    end(&mut partitions, End::Delegate);
                    partitions.push(Partition { backend, nodes, end: End::Return, kernels_after: BTreeMap::new() });
                    results = computed(plan, call.args()?, budget)?.iter().map(|it| it.0).collect();
                    results.retain(|&index| named.insert(index));
                }
                Ok(Some(CallRef::KernelCall(call))) => {
                    let tensors = computed(plan, call.args()?, budget)?;
                    named.extend(tensors.iter().map(|it| it.0));
                    let Some((kernel, last)) = at(kernels, call.op_index()?).zip(partitions.last_mut()) else {
                        continue;
                    };
                    let calls = last.kernels_after.entry(budget.text(Some(kernel))?).or_default();
                    *calls = calls.saturating_add(1);
                    if let Some((_, tensor)) = tensors.iter().find(|it| results.contains(&it.0)) {
                        let (reads, origin) = (budget.tensor_type(*tensor)?, origin(chain, place, budget)?);
                        end(&mut partitions, End::Kernel { kernel: kernel.clone(), reads, origin });
                    }
                }
                Ok(Some(CallRef::JumpFalseCall(_))) => end(&mut partitions, End::Jump),
                _ => {}
            }
        }
    }
    Ok(partitions)
}

fn at<T>(list: &[T], index: i32) -> Option<&T> {
    list.get(usize::try_from(index).ok()?)
}

/// The tensors among some arguments and in their lists, but for constants.
fn computed<'a>(
    plan: ExecutionPlanRef<'a>,
    arguments: Option<Vector<i32>>,
    budget: &Budget,
) -> Result<Vec<(i32, TensorRef<'a>)>, Fault> {
    let values = plan.values()?;
    let value = |index: i32| values?.get(usize::try_from(index).ok()?)?.ok()?.val().ok()?;
    let mut indices = Vec::new();
    for index in budget.list(arguments)? {
        match value(index) {
            Some(ValueKindRef::TensorList(list) | ValueKindRef::OptionalTensorList(list)) => {
                indices.extend(budget.list(list.items()?)?);
            }
            _ => indices.push(index),
        }
    }
    let tensor = |index: i32| match value(index)? {
        ValueKindRef::Tensor(tensor) if tensor.data_buffer_idx().ok()? == 0 => Some((index, tensor)),
        _ => None,
    };
    Ok(indices.into_iter().filter_map(tensor).collect())
}

/// The innermost frame of an instruction's stack trace.
fn origin(chain: ChainRef, place: usize, budget: &Budget) -> Result<Option<Origin>, Fault> {
    let frame = || chain.stacktrace().ok()??.get(place)?.ok()?.items().ok()??.iter().next_back()?.ok();
    let Some(frame) = frame() else { return Ok(None) };
    Ok(Some(Origin { node: budget.text(frame.name()?)?, reason: budget.text(frame.context()?)? }))
}
