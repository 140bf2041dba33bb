//! One node, as its operator sees it: its inputs and its attributes.

use super::proto::{Attribute, Graph, Node, Tensor};
use crate::ir::{Builder, Built, Constant, DType, Dim, Expr, TensorOp, Unfit};

pub type Outputs<'a> = Built<Vec<Expr<'a>>>;

pub fn one(result: Expr<'_>) -> Outputs<'_> {
    Ok(vec![result])
}

/// What an operator needs of the graph around it.
pub trait Surroundings<'a> {
    fn constant(&self, tensor: &Tensor) -> Built<Expr<'a>>;

    fn subgraph(&self, graph: &Graph, inputs: &[Expr<'a>]) -> Outputs<'a>;

    /// An integer that only running the graph tells, and which the tensor of this name holds, as a size.
    fn computed(&self, name: &str, size: Expr<'a>) -> Built<Dim>;
}

pub struct Call<'a, 'b> {
    pub builder: &'a Builder,
    pub around: &'b dyn Surroundings<'a>,
    pub node: &'b Node,
    pub opset: i64,
    pub inputs: Vec<Option<Expr<'a>>>,
    pub attributes: Vec<(&'b str, &'b Attribute)>,
}

impl<'a, 'b> Call<'a, 'b> {
    /// In its own type.
    pub fn given(&self, index: usize) -> Option<Expr<'a>> {
        *self.inputs.get(index)?
    }

    /// Integers are widened, since only a cast reads narrow ones.
    pub fn optional(&self, index: usize) -> Option<Expr<'a>> {
        let input = self.given(index)?;
        Some(if matches!(input.dtype(), DType::F32 | DType::Bool) { input } else { input.cast(DType::I64) })
    }

    pub fn input(&self, index: usize) -> Built<Expr<'a>> {
        self.optional(index).ok_or_else(|| format!("input {index} is missing").into())
    }

    /// The first so many.
    pub fn inputs<const COUNT: usize>(&self) -> Built<[Expr<'a>; COUNT]> {
        let first = self.input(0)?;
        (1..COUNT).try_for_each(|index| self.input(index).map(drop))?;
        Ok(std::array::from_fn(|index| self.optional(index).unwrap_or(first)))
    }

    pub fn all_inputs(&self) -> Outputs<'a> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn as_float(&self, index: usize) -> Built<Expr<'a>> {
        self.given(index).map_or_else(|| self.input(index), |input| Ok(input.cast(DType::F32)))
    }

    /// Plus that input, if there is one.
    pub fn plus(&self, x: Expr<'a>, index: usize) -> Expr<'a> {
        self.optional(index).map_or(x, |addend| x + addend)
    }

    /// Whether the node names this output.
    pub fn gives(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn graph(&self, name: &str) -> Built<&'b Graph> {
        self.required(name)?.graph.as_deref().ok_or_else(|| format!("`{name}` is no graph").into())
    }

    pub fn attribute(&self, name: &str) -> Option<&'b Attribute> {
        self.attributes.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub fn required(&self, name: &str) -> Built<&'b Attribute> {
        self.attribute(name).ok_or_else(|| format!("the attribute `{name}` is missing").into())
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |it| it.int)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |it| it.float)
    }

    pub fn text(&self, name: &str, default: &'b str) -> &'b str {
        self.attribute(name).map_or(default, |it| std::str::from_utf8(&it.text).unwrap_or("?"))
    }

    /// A count that no real graph has in the millions.
    pub fn count(&self, name: &str, default: usize) -> Built<usize> {
        counted(name, self.int(name, default as i64), 1)
    }

    /// So many counts from `least` on, which is also their default.
    pub fn counts(&self, name: &str, length: usize, least: usize) -> Built<Vec<usize>> {
        match self.attribute(name).map(|it| &it.ints[..]) {
            None | Some([]) => Ok(vec![least; length]),
            Some(ints) if ints.len() == length => ints.iter().map(|&int| counted(name, int, least)).collect(),
            Some(ints) => Err(format!("`{name}` has {} numbers, not {length}", ints.len()).into()),
        }
    }

    /// The attribute `axis`, of the first input.
    pub fn axis(&self, default: i64) -> Built<usize> {
        axis(self.int("axis", default), self.given(0).ok_or("input 0 is missing")?.rank()?)
    }

    /// An input that holds sizes, or else the attribute that older opsets have for it.
    pub fn sizes(&self, index: usize, attribute: &str) -> Built<Option<Vec<Dim>>> {
        match self.optional(index) {
            Some(input) => self.as_sizes(&self.node.inputs[index], input.cast(DType::I64)).map(Some),
            None => Ok(self.attribute(attribute).map(|it| it.ints.iter().map(|&int| Dim::signed(int)).collect())),
        }
    }

    pub fn required_sizes(&self, index: usize, attribute: &str) -> Built<Vec<Dim>> {
        self.sizes(index, attribute)?.ok_or_else(|| format!("`{attribute}` is missing").into())
    }

    /// An input that holds one size.
    pub fn size(&self, index: usize, name: &str) -> Built<Dim> {
        match &self.required_sizes(index, name)?[..] {
            [size] => Ok(size.clone()),
            _ => Err(format!("`{name}` is not one number").into()),
        }
    }

    pub fn as_sizes(&self, name: &str, list: Expr<'a>) -> Built<Vec<Dim>> {
        match (list.as_sizes(), list.source()) {
            (Some(sizes), _) => Ok(sizes),
            (_, Some((TensorOp::Concat(_), _))) if list.node(|node| node.ty.elements())? <= Constant::FEW => {
                let parts = list.node(|node| node.inputs.clone())?.into_iter();
                Ok(parts.map(|part| self.as_sizes(name, self.builder.at(part))).collect::<Built<Vec<_>>>()?.concat())
            }
            _ if list.node(|node| node.ty.elements())? == 1 => Ok(vec![self.around.computed(name, list)?]),
            _ => Err(format!("`{name}` decides a shape, and is not known until the graph runs").into()),
        }
    }

    /// The same for numbers that must be constant.
    pub fn ints(&self, index: usize, attribute: &str) -> Built<Option<Vec<i64>>> {
        let fixed = |input: Expr| input.as_sizes()?.iter().map(Dim::as_signed).collect::<Option<_>>();
        match self.optional(index) {
            Some(input) => fixed(input).map(Some).ok_or_else(|| format!("`{attribute}` must be constant").into()),
            None => Ok(self.attribute(attribute).map(|it| it.ints.clone())),
        }
    }

    /// The same for `axes`, of a tensor of this rank.
    pub fn axes(&self, index: usize, rank: usize) -> Built<Option<Vec<usize>>> {
        self.ints(index, "axes")?.map(|axes| axes.into_iter().map(|it| axis(it, rank)).collect()).transpose()
    }
}

/// One of a graph's names, for a hint that is pasted into a shell.
pub fn for_shell(name: &str) -> String {
    shlex::try_quote(name).unwrap_or_default().into_owned()
}

/// A size that must not vary.
pub fn fixed(size: &Dim, what: &str) -> Built<usize> {
    size.constant().ok_or_else(|| Unfit::from(format!("{what} must be fixed, and is {size}")).about(size))
}

/// A negative one counts from the end.
pub fn axis(written: i64, rank: usize) -> Built<usize> {
    let axis = usize::try_from(if written < 0 { written.saturating_add(rank as i64) } else { written }).ok();
    axis.filter(|&axis| axis < rank).ok_or_else(|| format!("{rank} dimensions have no axis {written}").into())
}

fn counted(name: &str, written: i64, least: usize) -> Built<usize> {
    let count = usize::try_from(written).ok().filter(|count| (least..1 << 20).contains(count));
    count.ok_or_else(|| format!("`{name}` cannot be {written}").into())
}
