//! Whether react-native-executorch 0.10 would take a method for one of its tasks.
//!
//! It holds `get_model_schema` to the file's own signature, and then matches it strictly: a size that may vary must be
//! declared so, and no constraint may be missing or extra.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use modelcut_formats::pte::read::{Summary, Value};
use modelcut_manifests::export::DimRange;
use serde::Deserialize;

/// What a task asks of one method. Each tensor is its type, `float32` or `int64`, and its shape.
pub struct Wanted<'a> {
    pub method: &'a str,
    pub inputs: &'a [(&'a str, &'a [Size])],
    pub outputs: &'a [(&'a str, &'a [Size])],
    pub constraints: &'a [Constraint],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Fixed(usize),
    /// A range, which is the same wherever its name stands.
    Varying(&'static str),
}

pub enum Constraint {
    /// Over every place where the name stands.
    Equal(&'static str),
    /// The first is this multiple of the second.
    Multiple(&'static str, i64, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Range {
    pub min: usize,
    pub max: usize,
    pub step: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declared {
    inputs: Vec<Parameter>,
    outputs: Vec<Parameter>,
    runtime_constraints: Vec<Relation>,
}

#[derive(Deserialize)]
struct Parameter {
    dtype: String,
    shape: Vec<Domain>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Domain {
    Constant { value: usize },
    Range { range: Range },
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Relation {
    Equality { dims: BTreeSet<Place> },
    Linear { dim_lhs: Place, dim_rhs: Place, coefficients: [i64; 2] },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    param_side: String,
    tensor_idx: usize,
    dim_idx: usize,
}

impl Wanted<'_> {
    /// The range of each name, or else why the app would refuse the file.
    pub fn check(&self, file: &Summary) -> Result<BTreeMap<&'static str, Range>, String> {
        let refusal = |cause: &str| format!("the app needs {self}, and {cause}");
        let Declared { inputs, outputs, runtime_constraints: mut relations } =
            load(file, self.method).map_err(|it| refusal(&it))?;
        let (mut ranges, mut places) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let wanted = [("input", self.inputs), ("output", self.outputs)];
        for ((side, wanted), found) in wanted.into_iter().zip([inputs, outputs]) {
            if wanted.len() != found.len() {
                return Err(refusal(&format!("the file has {} {side}s", found.len())));
            }
            for (index, (&(dtype, shape), found)) in wanted.iter().zip(found).enumerate() {
                let mut fits = |(axis, (size, domain)): (usize, (&Size, &Domain))| match (*size, *domain) {
                    (Size::Fixed(size), Domain::Constant { value }) => size == value,
                    (Size::Varying(name), Domain::Range { range }) => {
                        let place = Place { param_side: side.to_owned(), tensor_idx: index, dim_idx: axis };
                        places.entry(name).or_default().insert(place);
                        *ranges.entry(name).or_insert(range) == range
                    }
                    _ => false,
                };
                if (dtype, shape.len()) != (&found.dtype, found.shape.len())
                    || !shape.iter().zip(&found.shape).enumerate().all(&mut fits)
                {
                    return Err(refusal(&format!("{side} {index} is {found}")));
                }
            }
        }
        let relation = |constraint: &Constraint| {
            let first = |name| places.get(name)?.first().cloned();
            Some(match *constraint {
                Constraint::Equal(name) => Relation::Equality { dims: places.get(name)?.clone() },
                Constraint::Multiple(left, factor, right) => {
                    Relation::Linear { dim_lhs: first(left)?, dim_rhs: first(right)?, coefficients: [factor, 0] }
                }
            })
        };
        let mut needed = Vec::from_iter(self.constraints.iter().filter_map(relation));
        needed.sort();
        relations.sort();
        if needed == relations { Ok(ranges) } else { Err(refusal("the file declares other constraints")) }
    }
}

/// The sizes that the app lets each input of a method take, or why it would not load the file.
pub fn input_sizes(file: &Summary, method: &str) -> Result<Vec<Vec<DimRange>>, String> {
    let sizes = |domain: &Domain| match *domain {
        Domain::Constant { value } => DimRange::fixed(value),
        Domain::Range { range: Range { min, max, step } } => DimRange { min, max, step },
    };
    Ok(load(file, method)?.inputs.iter().map(|input| input.shape.iter().map(sizes).collect()).collect())
}

/// What the app knows of a method once it has held the schema to the file's own signature.
fn load(file: &Summary, name: &str) -> Result<Declared, String> {
    let method = file.method(name).ok_or("the file has no such method")?;
    let [inputs, outputs] = [&method.inputs, &method.outputs].map(|it| Vec::from_iter(it.iter().map(parameter)));
    let Some(declared) = declared(file, name).map_err(|error| format!("in its schema, {error}"))? else {
        return Ok(Declared { inputs, outputs, runtime_constraints: Vec::new() });
    };
    for (side, found, compiled) in [("input", &declared.inputs, inputs), ("output", &declared.outputs, outputs)] {
        if found.len() != compiled.len() {
            return Err(format!("the file has {} {side}s", compiled.len()));
        }
        if let Some((index, (found, compiled))) =
            found.iter().zip(compiled).enumerate().find(|(_, (a, b))| !a.is_within(b))
        {
            return Err(format!("{side} {index} is declared as {found} but compiled as {compiled}"));
        }
    }
    Ok(declared)
}

fn declared(file: &Summary, method: &str) -> serde_json::Result<Option<Declared>> {
    let Some([Value::String(json)]) = file.method("get_model_schema").map(|it| &it.outputs[..]) else {
        return Ok(None);
    };
    Ok(serde_json::from_str::<BTreeMap<String, Declared>>(json)?.remove(method))
}

/// Without a schema, every size counts as fixed at its bound.
fn parameter(value: &Value) -> Parameter {
    let Value::Tensor(tensor) = value else { return Parameter { dtype: "no tensor".to_owned(), shape: Vec::new() } };
    let shape = tensor.dims.iter().map(|&size| Domain::Constant { value: size as usize }).collect();
    Parameter { dtype: tensor.dtype.replace("fp", "float"), shape }
}

impl Range {
    /// Whether it holds every size from `least` to `most`.
    pub fn require(self, name: &str, least: usize, most: usize) -> Result<(), String> {
        let Self { min, max, step } = self;
        if min <= least && most <= max && step == 1 {
            return Ok(());
        }
        Err(format!("{name} must take each size from {least} to {most}, and takes {min} to {max} in steps of {step}"))
    }
}

impl Parameter {
    fn is_within(&self, compiled: &Self) -> bool {
        let fits = |domains| match domains {
            (&Domain::Constant { value }, &Domain::Constant { value: bound }) => value == bound,
            (&Domain::Range { range: Range { min, max, step } }, &Domain::Constant { value: bound }) => {
                step > 0 && (1..=max).contains(&min) && max <= bound
            }
            _ => false,
        };
        (&self.dtype, self.shape.len()) == (&compiled.dtype, compiled.shape.len())
            && self.shape.iter().zip(&compiled.shape).all(fits)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |domain: &Domain| match *domain {
            Domain::Constant { value } => value.to_string(),
            Domain::Range { range: Range { min, max, .. } } => format!("{min}..{max}"),
        };
        write!(f, "{}[{}]", self.dtype, Vec::from_iter(self.shape.iter().map(size)).join(", "))
    }
}

impl fmt::Display for Wanted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Varying(name) => (*name).to_owned(),
        };
        let tensor = |(dtype, shape): &(&str, &[Size])| {
            format!("{dtype}[{}]", Vec::from_iter(shape.iter().map(size)).join(", "))
        };
        let [inputs, outputs] = [self.inputs, self.outputs].map(|it| Vec::from_iter(it.iter().map(tensor)).join(", "));
        write!(f, "{}({inputs}) -> {outputs}", self.method)?;
        self.constraints.iter().try_for_each(|constraint| match constraint {
            Constraint::Equal(name) => write!(f, ", each {name} equal"),
            Constraint::Multiple(left, factor, right) => write!(f, ", {left} = {factor} {right}"),
        })
    }
}
