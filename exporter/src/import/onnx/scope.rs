//! Walks a graph, a subgraph or a function, and has each node's operator build it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use modelcut_manifests::export::DimRange;

use super::call::{Call, Outputs, Surroundings, for_shell};
use super::data::DataFiles;
use super::proto::{Attribute, Function, Graph, Node, Tensor};
use super::{operators, order};
use crate::ir::{Builder, Built, DType, Dim, Expr, Unfit, Value};

/// Of subgraphs and functions within each other.
const DEEPEST: usize = 32;
/// Of all the nodes that are walked, a few hundred thousand. Loops and functions can make a small file endless.
const MOST_BULK: usize = 1 << 22;
/// A scope costs about as much as a few nodes.
const SCOPE_BULK: usize = 64;

/// By domain, name and overload.
pub type Functions = HashMap<[String; 3], Function>;

/// What all the scopes of one walk share.
pub struct Walk<'a, 'f> {
    pub builder: &'a Builder,
    pub data: &'f DataFiles,
    pub functions: &'f Functions,
    pub opset: i64,
    /// The bounds of a size that the tensor of this name holds.
    pub computed: &'f dyn Fn(&str) -> Option<DimRange>,
    /// How many nodes have been begun.
    pub reached: &'f Cell<usize>,
    pub bulk: Cell<usize>,
    /// By their address, so that a loop holds each once.
    pub constants: RefCell<HashMap<usize, Value>>,
}

pub struct Scope<'a, 'f> {
    walk: &'f Walk<'a, 'f>,
    depth: usize,
    /// A subgraph sees the names of the graph around it.
    outer: Option<&'f Scope<'a, 'f>>,
    initializers: HashMap<&'f str, &'f Tensor>,
    /// `None` for an optional input that a function's caller left out.
    values: RefCell<HashMap<String, Option<Expr<'a>>>>,
    /// Of the node that called this function, and then the function's defaults.
    arguments: Vec<(&'f str, &'f Attribute)>,
}

impl<'a, 'f> Scope<'a, 'f> {
    pub fn new(walk: &'f Walk<'a, 'f>, initializers: &'f [Tensor]) -> Self {
        let initializers = initializers.iter().map(|tensor| (&*tensor.name, tensor)).collect();
        Self { walk, depth: 0, outer: None, initializers, values: RefCell::default(), arguments: Vec::new() }
    }

    pub fn bind(&self, name: &str, value: Option<Expr<'a>>) {
        self.values.borrow_mut().insert(name.to_owned(), value);
    }

    pub fn run(&self, nodes: &[Node], results: &[&str]) -> Outputs<'a> {
        if self.depth > DEEPEST {
            return Err(format!("subgraphs or functions are nested more than {DEEPEST} deep").into());
        }
        self.walk.bulk.update(|bulk| bulk + SCOPE_BULK + results.len() + nodes.iter().map(Node::bulk).sum::<usize>());
        if self.walk.bulk.get() > MOST_BULK {
            return Err("the graph has too many nodes, with its loops and functions written out".into());
        }
        for node in order::needed(nodes, results)? {
            let built = self.build(node);
            // What an operator says may only follow from the builder's first fault.
            let outputs = self.walk.builder.check().and(built);
            let at_node = |fault: Unfit| Unfit {
                cause: format!("node `{}` ({}): {}", node.label(), node.operator, fault.cause),
                ..fault
            };
            let outputs = outputs.map_err(at_node)?;
            if let Some(name) = node.outputs.iter().skip(outputs.len()).find(|name| !name.is_empty()) {
                return Err(at_node(format!("its output `{name}` is not supported").into()));
            }
            node.outputs.iter().zip(outputs).for_each(|(name, output)| self.bind(name, Some(output)));
        }
        results.iter().map(|name| self.get(name)?.ok_or_else(|| "a result is left out".into())).collect()
    }

    fn build(&self, node: &Node) -> Outputs<'a> {
        let &Walk { builder, functions, opset, reached, .. } = self.walk;
        reached.update(|count| count + 1);
        builder.name(node.label());
        let inputs = node.inputs.iter().map(|name| Ok(self.get(name)?.map(widened))).collect::<Built<Vec<_>>>()?;
        let attributes = Vec::from_iter(node.attributes.iter().filter_map(|it| match &*it.reference {
            "" => Some((&*it.name, it)),
            name => self.arguments.iter().find(|argument| argument.0 == name).map(|argument| (&*it.name, argument.1)),
        }));
        match (operators::find(node), functions.get(&node.callee())) {
            (Some(operator), _) => {
                operators::run(operator, &Call { builder, around: self, node, opset, inputs, attributes })
            }
            (_, Some(function)) => {
                let arguments =
                    attributes.into_iter().chain(function.defaults.iter().map(|it| (&*it.name, it))).collect();
                let scope = Scope { depth: self.depth + 1, arguments, ..Scope::new(self.walk, &[]) };
                let given = inputs.into_iter().chain(std::iter::repeat(None));
                function.inputs.iter().zip(given).for_each(|(name, input)| scope.bind(name, input));
                scope.run(
                    &function.nodes,
                    &Vec::from_iter(function.outputs.iter().take(node.outputs.len()).map(String::as_str)),
                )
            }
            _ => Err("this operator is not supported".into()),
        }
    }

    fn get(&self, name: &str) -> Built<Option<Expr<'a>>> {
        let known = self.values.borrow().get(name).copied();
        match (known, self.initializers.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(value), ..) => Ok(value),
            (_, Some(tensor), _) => self.constant(tensor).map(Some).inspect(|&value| self.bind(name, value)),
            (.., Some(outer)) => outer.get(name),
            _ => Err(format!("`{name}` is no input and no initializer, and no supported node gives it").into()),
        }
    }
}

impl<'a> Surroundings<'a> for Scope<'a, '_> {
    fn constant(&self, tensor: &Tensor) -> Built<Expr<'a>> {
        let Walk { builder, data, constants, .. } = self.walk;
        Ok(builder.at(match constants.borrow_mut().entry(std::ptr::from_ref(tensor).addr()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(builder.constant(data.constant(tensor)?).value()?),
        }))
    }

    fn subgraph(&self, graph: &Graph, inputs: &[Expr<'a>]) -> Outputs<'a> {
        let (depth, arguments) = (self.depth + 1, self.arguments.clone());
        let scope = Scope { depth, outer: Some(self), arguments, ..Scope::new(self.walk, &graph.initializers) };
        graph.inputs.iter().zip(inputs).for_each(|(input, &value)| scope.bind(&input.name, Some(value)));
        Ok(scope.run(&graph.nodes, &graph.output_names())?.into_iter().map(widened).collect())
    }

    fn computed(&self, name: &str, size: Expr<'a>) -> Built<Dim> {
        let DimRange { min, max, .. } = (self.walk.computed)(name).ok_or_else(|| {
            let cause = format!("`{name}` decides a size, which has no bound until the graph runs");
            Unfit::from(cause).with_hint(format!(
                "bound it, as in `--dim {}=1..1000`, or under `dims` in a manifest",
                for_shell(name)
            ))
        })?;
        // Its name may serve several sizes.
        size.as_size(&format!("{name}#{}", size.value()?.0), min.min(1), max)
    }
}

/// What is computed from `int32` has 64 bits, and must go together with what is given.
fn widened(value: Expr<'_>) -> Expr<'_> {
    if value.dtype() == DType::I32 { value.cast(DType::I64) } else { value }
}
