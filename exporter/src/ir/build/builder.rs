//! A graph in the making.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::fold::fold;
use super::simplify::{Simpler, simplify};
use crate::error::Error;
use crate::ir::{Constant, DType, Dim, Graph, Node, Op, Symbol, TensorOp, TensorType, Value, Weights};

/// Runtimes count a tensor's bytes in 32 bits.
const MOST_ELEMENTS: usize = 1 << 30;
const MOST_AXES: usize = 12;
const MOST_NODES: usize = 1 << 17;
/// A constant is computed beforehand if it has no more elements than this, or than what it is made of.
const LARGEST_FOLD: usize = 1 << 22;
/// All that are so computed may have this many elements, and a few times those of the constants that were given.
const FOLDING_ALLOWANCE: usize = 1 << 26;
/// So many elements that are read, or multiplied, count as one that is kept.
const READS: usize = 16;

/// Why an operation cannot be built.
#[derive(Clone, Debug, Default)]
pub struct Unfit {
    pub cause: String,
    pub hint: Option<String>,
    /// Of the types that do not fit. Other bounds for them may help.
    pub symbols: BTreeSet<Symbol>,
}

pub type Built<T> = Result<T, Unfit>;

impl<T: Into<String>> From<T> for Unfit {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }
}

impl Unfit {
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Other bounds for this size may help.
    pub fn about(self, size: &Dim) -> Self {
        Self { symbols: size.symbols().into_iter().cloned().collect(), ..self }
    }

    pub fn unreadable(error: Error) -> Self {
        Self { cause: error.cause, hint: Some(error.hint), ..Self::default() }
    }
}

#[derive(Default)]
pub struct Builder {
    graph: RefCell<Graph>,
    weights: RefCell<Weights>,
    /// Of the nodes to come.
    name: RefCell<String>,
    /// So that nothing is computed twice, and equal masks select equally many elements.
    built: RefCell<HashMap<(String, Vec<Value>), Value>>,
    /// How many more elements may be folded.
    allowance: Cell<usize>,
    /// The first.
    fault: RefCell<Option<Unfit>>,
}

impl Builder {
    pub fn new(method: &'static str) -> Self {
        Self::with(Graph { name: method, ..Graph::default() }, Weights::default())
    }

    pub(super) fn with(graph: Graph, weights: Weights) -> Self {
        Self { graph: graph.into(), weights: weights.into(), allowance: FOLDING_ALLOWANCE.into(), ..Self::default() }
    }

    pub fn graph(&self) -> Ref<'_, Graph> {
        self.graph.borrow()
    }

    pub fn weights(&self) -> RefMut<'_, Weights> {
        self.weights.borrow_mut()
    }

    /// Gives the nodes to come this name.
    pub fn name(&self, name: &str) {
        name.clone_into(&mut self.name.borrow_mut());
    }

    /// Takes the first fault so far, if there is one.
    pub fn check(&self) -> Built<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    pub fn finish(self) -> Built<Graph> {
        self.check().map(|()| self.graph.into_inner().pruned())
    }

    pub(super) fn fail(&self, fault: Unfit) {
        self.fault.borrow_mut().get_or_insert(fault);
    }

    pub(super) fn fault(&self) -> Unfit {
        self.fault.borrow().clone().unwrap_or_default()
    }

    /// The value of `op`, which is a new node only if it has to be.
    pub(super) fn push(&self, op: Op, inputs: &[Value]) -> Built<Value> {
        let ty = self.typed(&op, inputs)?;
        let simpler = simplify(&self.graph(), &op, inputs, &ty);
        match simpler {
            Some(Simpler::Value(value)) => return Ok(value),
            Some(Simpler::Op(op, inputs)) => return self.push(op.into(), &inputs),
            None => {}
        }
        let key = match &op {
            Op::Tensor(TensorOp::Random { .. } | TensorOp::Scan(_)) => None,
            Op::Tensor(TensorOp::Constant(_)) if ty.elements() > Constant::FEW => None,
            Op::Tensor(op) => Some((format!("{op:?} {ty}"), inputs.to_vec())),
            _ => None,
        };
        if let Some(&value) = key.as_ref().and_then(|key| self.built.borrow().get(key).copied()).as_ref() {
            return Ok(value);
        }
        let value = match self.folded(&op, inputs, &ty)? {
            Some(constant) if ty.elements() <= Constant::FEW => self.push(TensorOp::Constant(constant).into(), &[])?,
            Some(constant) => self.append(TensorOp::Constant(constant).into(), &[], ty),
            None => self.append(op, inputs, ty),
        };
        self.built.borrow_mut().extend(key.map(|key| (key, value)));
        Ok(value)
    }

    fn append(&self, op: Op, inputs: &[Value], ty: TensorType) -> Value {
        self.graph.borrow_mut().push(Node { name: self.name.borrow().clone(), op, inputs: inputs.to_vec(), ty })
    }

    fn folded(&self, op: &Op, inputs: &[Value], ty: &TensorType) -> Built<Option<Arc<Constant>>> {
        let (graph, elements) = (self.graph(), ty.elements());
        if matches!(op, Op::Tensor(TensorOp::Constant(_))) {
            self.allowance.update(|left| left.saturating_add(8 * elements));
            return Ok(None);
        }
        let given = inputs.iter().map(|&input| graph[input].ty.elements()).sum();
        let reads = match op {
            Op::Tensor(TensorOp::MatMul { .. }) => elements * graph[inputs[0]].ty.width(),
            Op::Tensor(TensorOp::Scan(_)) => return Ok(None),
            _ => given,
        };
        if elements.max(reads / READS) > LARGEST_FOLD.max(given) {
            return Ok(None);
        }
        let Some(constant) = fold(&graph, op, inputs, ty).map_err(Unfit::unreadable)? else { return Ok(None) };
        self.allow(elements + reads / READS).map(|()| Some(constant.into()))
    }

    /// Counts a constant of so many elements that no file holds.
    pub fn allow(&self, elements: usize) -> Built<()> {
        let left = self.allowance.get().checked_sub(elements);
        self.allowance.set(left.ok_or("the graph computes far more constants than it holds")?);
        Ok(())
    }

    fn typed(&self, op: &Op, inputs: &[Value]) -> Built<TensorType> {
        let graph = self.graph();
        let types = || inputs.iter().map(|&input| &graph[input].ty);
        let unfit = |cause: String| {
            let symbols = types().flat_map(|ty| &ty.shape).flat_map(Dim::symbols).cloned().collect();
            Err(Unfit { cause, hint: None, symbols })
        };
        let given = || Vec::from_iter(types().map(TensorType::to_string)).join(" and ");
        let is_plain = |shape: &[Dim]| shape.len() <= MOST_AXES && Dim::are_plain(shape);
        let asked = match op {
            Op::Tensor(TensorOp::Reshape(shape) | TensorOp::Expand(shape)) => Some(shape),
            _ => None,
        };
        let too_involved =
            || Err(format!("a shape has more than {MOST_AXES} dimensions, or sizes too involved to follow").into());
        if asked.is_some_and(|shape| !is_plain(shape)) {
            return too_involved();
        }
        let Some(ty) = graph.infer(op, inputs, &self.weights.borrow()) else {
            let to =
                asked.map(|shape| format!(" to{}", &DType::F32.of(shape.clone()).to_string().replacen("f32", " ", 1)));
            return unfit(format!("{op}{} cannot take {}", to.unwrap_or_default(), given()));
        };
        match ty {
            _ if graph.nodes.len() >= MOST_NODES => {
                Err(format!("the graph needs more than {MOST_NODES} operations").into())
            }
            ty if !is_plain(&ty.shape) => too_involved(),
            ty if ty.shape.iter().any(|dim| dim.range().0 < 0) => unfit(format!("{ty} can have a negative size")),
            ty if ty.shape.iter().map(|dim| dim.bound().max(1)).fold(1, usize::saturating_mul) > MOST_ELEMENTS => {
                let cause = format!("{ty} is larger than a tensor can be, at {MOST_ELEMENTS} elements");
                Err(Unfit::from(cause)
                    .with_hint("give smaller bounds with `--dim` or `--shape`, or check that the file is sound"))
            }
            ty => Ok(ty),
        }
    }
}
