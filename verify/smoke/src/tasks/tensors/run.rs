//! `run` for plain tensors: inputs from files, and outputs summed up on the screen and whole in a file.

use modelcut_formats::tensors;
use modelcut_io::one_line;
use modelcut_manifests::export::{TensorDtype, TensorSpec};

use super::recipe::element;
use super::signature::Tensors;
use crate::prelude::*;

const SHOWN_VALUES: usize = 4;

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Outputs {
    milliseconds: f64,
    outputs: Vec<OutputTensor>,
}

#[derive(Serialize, JsonSchema)]
struct OutputTensor {
    name: String,
    dtype: TensorDtype,
    shape: Vec<usize>,
    /// Row by row. One that is not finite is null.
    values: Vec<Option<f64>>,
}

pub fn run(signature: &Tensors, request: &Request) -> Result<(), RunError> {
    let arguments = signature.arguments(&inputs(signature, request)?).map_err(|Halt(cause)| cause)?;
    let Output { values: arrays, elapsed } = signature.call(&mut request.load()?, &arguments)?;
    let outputs = Vec::from_iter(signature.outputs.iter().zip(&arrays));
    if let Some(path) = &request.options.output {
        let typed = outputs.iter().map(|&(spec, array)| Ok((spec.name.as_str(), array, element(spec.dtype)?)));
        request.save(&tensors::encode(path, &typed.collect::<Result<Vec<_>, _>>().map_err(|Halt(cause)| cause)?)?)?;
    }
    let milliseconds = elapsed.as_secs_f64() * 1e3;
    request.console.note(&format!("Took {milliseconds:.1} ms"));
    let headings = ["output", "type", "least", "mean", "greatest", "begins"];
    let table = Shown::table(headings, &[2, 3, 4], outputs.iter().map(|(spec, array)| row(spec, array)));
    let whole = |(spec, Array { shape, values }): (&TensorSpec, &Array)| {
        let values = values.iter().map(|&value| value.is_finite().then_some(value)).collect();
        OutputTensor { name: spec.name.clone(), dtype: spec.dtype, shape: shape.clone(), values }
    };
    request.report(&Outputs { milliseconds, outputs: outputs.into_iter().map(whole).collect() }, table)
}

/// Each argument is a file of named tensors, `NAME=FILE`, `NAME=NUMBER`, or a `.npy` file for the input in its place.
/// A later one wins.
fn inputs(signature: &Tensors, request: &Request) -> Result<Vec<Array>, Error> {
    let (arguments, names) = (&request.options.text, signature.input_names());
    let mut named: Vec<(String, Array)> = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let with_name = names.iter().find_map(|name| Some((*name, argument.strip_prefix(name)?.strip_prefix('=')?)));
        let (name, source) = with_name.map_or((None, argument.as_str()), |(name, source)| (Some(name), source));
        let mut found = match source.parse::<f64>() {
            Ok(number) if name.is_some() => vec![(String::new(), Array::new([], [number]))],
            _ => tensors::read(source.as_ref())?,
        };
        if let [(own, _)] = &mut found[..]
            && (name.is_some() || own.is_empty())
        {
            let stem = Path::new(source).file_stem().and_then(|stem| names.iter().find(|name| stem == **name));
            *own = name.or(stem.copied()).map_or(format!("arr_{index}"), str::to_owned);
        }
        named.splice(..0, found);
    }
    let is_taken = |name: &String| names.iter().enumerate().any(|(at, it)| it == name || *name == format!("arr_{at}"));
    let strays = Vec::from_iter(named.iter().map(|(name, _)| name).filter(|name| !is_taken(name)));
    if !strays.is_empty() && named.len() > 1 {
        request.console.note(&format!("warning: {strays:?} go unused, as the file has no such inputs"));
    }
    let takes = TensorSpec::list(&signature.inputs);
    let hint = format!("pass a .npz or .safetensors file, or NAME=FILE.npy for each input: {takes}");
    let subject = if arguments.is_empty() { "the command".to_owned() } else { arguments.join(" ") };
    signature.admit(named).map_err(|cause| Error::new(subject, cause, hint))
}

fn row(spec: &TensorSpec, Array { shape, values }: &Array) -> [String; 6] {
    let figure = |value: f64| match value.abs() {
        size if value.fract() == 0.0 && size < 1e15 => format!("{value}"),
        1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.2e}"),
    };
    let extreme = |pick| values.iter().copied().reduce(pick).map(figure).unwrap_or_default();
    let (least, greatest) = (extreme(f64::min as fn(f64, f64) -> f64), extreme(f64::max));
    let first = Vec::from_iter(values.iter().take(SHOWN_VALUES).copied().map(figure)).join(" ");
    [one_line(&spec.name), format!("{}{shape:?}", spec.dtype), least, figure(mean(values)), greatest, first]
}
