//! The types of a graph's inputs, from what it declares and the bounds that the user gives.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::document::suggest;
use modelcut_manifests::export::{DimRange, Dimension, OnnxOptions, TensorDtype, TensorSpec};

use super::call::for_shell;
use super::file::{Declared, DeclaredDim, OnnxFile};
use crate::ir::{Builder, Built, DType, Dim, Expr, Port, Unfit};

/// What a size may have to be a multiple of: strides, and the sides of patches and windows.
const STEPS: [usize; 16] = [2, 3, 4, 7, 8, 12, 14, 16, 24, 28, 32, 56, 64, 128, 224, 256];

#[derive(Clone)]
pub struct Arguments(pub Vec<TensorSpec>);

impl Arguments {
    /// Refuses a dimension without bounds, and an option that names nothing.
    pub fn of(file: &OnnxFile, options: &OnnxOptions) -> Built<Self> {
        refuse_strays(file, options)?;
        // What `shapes` says of a named dimension holds for the other inputs too.
        let mut named = BTreeMap::new();
        for input in &file.inputs {
            for (dim, range) in input.shape.iter().flatten().zip(options.shapes.get(&input.name).into_iter().flatten())
            {
                if let DeclaredDim::Named(name) = dim {
                    named.entry(name.clone()).or_insert(*range);
                }
            }
        }
        named.extend(options.dims.clone());
        file.inputs
            .iter()
            .map(|input| argument(input, options.shapes.get(&input.name), &named))
            .collect::<Built<_>>()
            .map(Self)
    }

    pub fn declare<'a>(&self, builder: &'a Builder) -> Vec<Expr<'a>> {
        let dim = |dim: &Dimension| match *dim {
            Dimension::Fixed(size) => size.into(),
            Dimension::Dynamic { ref name, range: DimRange { min, max, step } } => Dim::stepped(name, min, max, step),
        };
        let dtype = |spec: &TensorSpec| DTYPES.iter().find(|it| it.1 == spec.dtype).map_or(DType::F32, |it| it.0);
        self.0
            .iter()
            .map(|spec| builder.input(&spec.name, port(spec), dtype(spec).of(spec.shape.iter().map(dim))))
            .collect()
    }

    /// The loosest of these at which the graph holds.
    ///
    /// Files do not say that two sizes must be equal, or one a multiple of 32 or as long as a window, so each such thing
    /// is tried where a node does not fit.
    pub fn fitted(mut self, file: &OnnxFile) -> Built<Self> {
        let attempt = |arguments: &Self| {
            let builder = Builder::new("attempt");
            file.inline(&builder, &arguments.declare(&builder)).map(drop).map_err(|fault| (fault, file.reached.get()))
        };
        if self.dynamic().is_empty() {
            return Ok(self);
        }
        while let Err((fault, reached)) = attempt(&self) {
            let gets_further = |other: &Self| attempt(other).err().is_none_or(|(_, now)| now > reached);
            let suspects = Vec::from_iter(
                self.dynamic().into_iter().filter(|(name, _)| fault.symbols.iter().any(|it| *it.name == **name)),
            );
            let pairs = suspects.iter().enumerate().flat_map(|(at, a)| suspects[..at].iter().map(move |b| (a, b)));
            let mut equated = pairs.filter(|(a, b)| a.1 == b.1).map(|(a, b)| self.with(&a.0, &b.0, b.1));
            let stepped = |step: usize| {
                let narrow =
                    |all: Self, (name, range): &(String, DimRange)| all.with(name, name, multiples(*range, step));
                let loosen = |all: Self, (name, range): &(String, DimRange)| {
                    // A step also raises the least size, which may be all that a window needs.
                    let from = |min: usize| all.with(name, name, DimRange { min, ..*range });
                    let raised = multiples(*range, step).min;
                    if !gets_further(&from(raised)) {
                        return all;
                    }
                    let lower = Vec::from_iter((range.min..raised).step_by(range.step));
                    from(*lower.get(lower.partition_point(|&min| !gets_further(&from(min)))).unwrap_or(&raised))
                };
                let changes = suspects.iter().any(|(_, range)| multiples(*range, step) != *range);
                changes
                    .then(|| suspects.iter().fold(self.clone(), narrow))
                    .filter(gets_further)
                    .map(|all| suspects.iter().fold(all, loosen))
            };
            self = equated.find(gets_further).or_else(|| STEPS.into_iter().find_map(stepped)).ok_or(fault)?;
        }
        Ok(self)
    }

    fn dynamic(&self) -> BTreeMap<String, DimRange> {
        let named = |dim: &Dimension| {
            if let Dimension::Dynamic { name, range } = dim { Some((name.clone(), *range)) } else { None }
        };
        self.0.iter().flat_map(|spec| &spec.shape).filter_map(named).collect()
    }

    /// With the dimensions of one name replaced.
    fn with(&self, old: &str, name: &str, range: DimRange) -> Self {
        let mut changed = self.clone();
        let dims = changed.0.iter_mut().flat_map(|spec| &mut spec.shape);
        let dims = dims.filter(|dim| matches!(dim, Dimension::Dynamic { name, .. } if name == old));
        dims.for_each(|dim| *dim = Dimension::Dynamic { name: name.to_owned(), range });
        changed
    }
}

/// What a transformer's inputs are called by the libraries that export them.
fn port(TensorSpec { name, dtype, shape }: &TensorSpec) -> Port {
    match &*name.to_lowercase() {
        _ if shape.len() != 2 => Port::Tensor,
        "attention_mask" | "input_mask" => Port::Mask,
        _ if !matches!(dtype, TensorDtype::I64 | TensorDtype::I32) => Port::Tensor,
        "input_ids" | "input_word_ids" => Port::Tokens,
        "token_type_ids" | "input_type_ids" | "segment_ids" => Port::TokenTypes,
        _ => Port::Tensor,
    }
}

const DTYPES: [(DType, TensorDtype); 5] = [
    (DType::F32, TensorDtype::F32),
    (DType::I64, TensorDtype::I64),
    (DType::I32, TensorDtype::I32),
    (DType::U8, TensorDtype::U8),
    (DType::Bool, TensorDtype::Bool),
];

pub fn recorded(name: &str, dtype: Option<DType>) -> Built<TensorDtype> {
    let known = DTYPES.iter().find(|it| Some(it.0) == dtype).map(|it| it.1);
    known.ok_or_else(|| format!("`{name}` is not of floats, booleans, int64, int32 or uint8").into())
}

/// Those of its sizes that are multiples of `step`, if that leaves a range.
fn multiples(range: DimRange, step: usize) -> DimRange {
    let (min, max) = (range.min.next_multiple_of(step), range.max / step * step);
    let is_part = step.is_multiple_of(range.step) && range.contains(min) && min < max;
    if is_part { DimRange { min, max, step } } else { range }
}

fn argument(input: &Declared, given: Option<&Vec<DimRange>>, named: &BTreeMap<String, DimRange>) -> Built<TensorSpec> {
    let Declared { name, dtype, shape } = input;
    let typed = for_shell(name);
    let unknown = given.map(|given| vec![DeclaredDim::Unnamed; given.len()]);
    let Some(declared) = shape.as_ref().or(unknown.as_ref()) else {
        return Err(Unfit::from(format!("input `{name}` declares no shape"))
            .with_hint(format!("give one, as in `--shape {typed}=1x3x224x224`")));
    };
    let written = |open: &dyn Fn(&DeclaredDim) -> String| {
        let dim = |dim: &DeclaredDim| if let DeclaredDim::Fixed(size) = dim { size.to_string() } else { open(dim) };
        Vec::from_iter(declared.iter().map(dim)).join("x")
    };
    let example = format!(
        "--shape {typed}={}",
        written(&|dim| if std::ptr::eq(dim, &declared[0]) && declared.len() > 1 { "1" } else { "MIN..MAX" }.to_owned())
    );
    let is_kept = |(dim, range): (&DeclaredDim, &DimRange)| !matches!(*dim, DeclaredDim::Fixed(size) if (range.min, range.max) != (size, size));
    if given.is_some_and(|given| given.len() != declared.len() || !declared.iter().zip(given).all(is_kept)) {
        let cause =
            format!("input `{name}` is declared as {}, which its given shape is not", written(&|_| "?".to_owned()));
        return Err(Unfit::from(cause).with_hint(format!("write it as in `{example}`")));
    }

    let shared = |dim: &DeclaredDim| if let DeclaredDim::Named(name) = dim { named.get_key_value(name) } else { None };
    let dimension = |(axis, dim): (usize, &DeclaredDim)| {
        let range = match *dim {
            DeclaredDim::Fixed(size) => return Some(Dimension::Fixed(size)),
            _ => given.map(|given| given[axis]).or(shared(dim).map(|it| *it.1))?,
        };
        // Files give a height and a width one name, without meaning that they are equal.
        let is_own = declared.iter().filter(|other| *other == dim).count() == 1;
        let name = shared(dim)
            .filter(|it| is_own && *it.1 == range)
            .map_or_else(|| format!("{name}.{axis}"), |it| it.0.clone());
        Some(if range.min == range.max { Dimension::Fixed(range.min) } else { Dimension::Dynamic { name, range } })
    };
    let shape = declared.iter().enumerate().map(dimension).collect::<Option<_>>().ok_or_else(|| {
        let flag = |dim: &DeclaredDim| match dim {
            DeclaredDim::Named(name) if shared(dim).is_none() => {
                Some(format!("`--dim {0}=SIZE` or `--dim {0}=MIN..MAX`, ", for_shell(name)))
            }
            _ => None,
        };
        let flags = if declared.contains(&DeclaredDim::Unnamed) {
            String::new()
        } else {
            declared.iter().filter_map(flag).collect()
        };
        let names =
            written(&|dim| if let DeclaredDim::Named(name) = dim { format!("[{name}]") } else { "?".to_owned() });
        let or = if flags.is_empty() { "" } else { "or " };
        let hint = format!("add {flags}{or}`{example}`; a manifest has `dims` and `shapes` for these");
        Unfit::from(format!("input `{name}` is {names}, and a file needs a bound for each dimension")).with_hint(hint)
    })?;
    Ok(TensorSpec { name: name.clone(), dtype: recorded(name, *dtype)?, shape })
}

fn refuse_strays(file: &OnnxFile, options: &OnnxOptions) -> Built<()> {
    let inputs = || file.inputs.iter().map(|input| &*input.name);
    let declared = file.inputs.iter().flat_map(|input| input.shape.iter().flatten());
    let dims = BTreeSet::from_iter(
        declared.filter_map(|dim| if let DeclaredDim::Named(name) = dim { Some(&**name) } else { None }),
    );
    if let Some(name) = options.dims.keys().find(|name| !dims.contains(&***name) && !file.has_tensor(name)) {
        let hint = if dims.is_empty() { "it names none; use `--shape`".to_owned() } else { suggest(name, dims) };
        return Err(Unfit::from(format!("no input has a dimension `{name}`")).with_hint(hint));
    }
    let mut names = options.shapes.keys().chain(options.values.keys());
    match names.find(|name| !file.binds(name) && inputs().all(|input| input != *name)) {
        Some(name) => Err(Unfit::from(format!("the graph has no input `{name}`")).with_hint(suggest(name, inputs()))),
        None => Ok(()),
    }
}
