//! What the adapters of speech models share. Their contracts fix every input's shape but for a bound or two.

use modelcut_io::Error;
use modelcut_manifests::export::OnnxOptions;
use modelcut_media::SAMPLE_RATE;

use crate::error::Result;
use crate::import::onnx::file::{Declared, DeclaredDim, OnnxFile};
use crate::ir::{Builder, Built, DType, Dim, Expr, Unfit};

/// The most of each of these sizes, if the options' `dims` name it. Any other size or value is refused.
pub fn bounds<const N: usize>(options: &OnnxOptions, names: [&str; N]) -> Result<[Option<usize>; N]> {
    let values = options.values.iter().filter(|&(name, &value)| (&**name, value) != ("sr", SAMPLE_RATE as f64));
    let dims = options.dims.keys().filter(|name| !names.contains(&name.as_str()));
    if let Some(name) = dims.chain(options.shapes.keys()).chain(values.map(|it| it.0)).next() {
        let others = if N == 0 { String::new() } else { format!("; `dims` can bound {}", names.join(" and ")) };
        let cause = format!("the task `{}` decides `{name}` by itself", options.task);
        return Err(Error::of(cause, format!("leave it out{others}")));
    }
    Ok(names.map(|name| options.dims.get(name).map(|range| range.max)))
}

pub fn takes(file: &OnnxFile, name: &str) -> bool {
    file.inputs.iter().any(|input| input.name == name)
}

/// The graph's outputs, of which there is at least one. It takes what it needs of `offered`, by name.
pub fn call<'a>(builder: &'a Builder, file: &OnnxFile, offered: &[(&str, Expr<'a>)]) -> Built<Vec<Expr<'a>>> {
    let input = |Declared { name, dtype, shape }: &Declared| {
        let Some(&(_, value)) = offered.iter().find(|it| it.0 == name) else {
            let names = Vec::from_iter(offered.iter().map(|it| it.0)).join(", ");
            let cause = format!("the graph has an input `{name}`, and its task gives only {names}");
            return Err(Unfit::from(cause).with_hint(OTHER_MODEL));
        };
        let given = value.shape()?;
        let fits = |(own, given): (&DeclaredDim, &Dim)| !matches!(own, DeclaredDim::Fixed(it) if given.constant() != Some(*it));
        if shape.as_ref().is_some_and(|own| own.len() != given.len() || !own.iter().zip(&given).all(fits)) {
            let cause = format!("its task gives `{name}` as {}, which it is not declared to be", DType::F32.of(given));
            return Err(Unfit::from(cause).with_hint(OTHER_MODEL));
        }
        Ok(value.cast(dtype.unwrap_or(value.dtype())))
    };
    file.inline(builder, &file.inputs.iter().map(input).collect::<Built<Vec<_>>>()?)
}

/// Makes `value` a result. It must have this shape, but for axes of one.
pub fn give(name: &str, value: Expr, shape: &[Dim]) -> Built<()> {
    let found = value.shape()?;
    let [own, wanted] = [&found[..], shape].map(|dims| Vec::from_iter(dims.iter().filter(|dim| !dim.is_one())));
    if own.len() != wanted.len() || !own.iter().zip(wanted).all(|(own, wanted)| own.same(wanted)) {
        let (found, wanted) = (value.dtype().of(found.clone()), DType::F32.of(shape.to_vec()));
        return Err(Unfit::from(format!("its {name} is {found}, and its task needs {wanted}")).with_hint(OTHER_MODEL));
    }
    value.builder.output(name, value.cast(DType::F32).reshape(shape));
    Ok(())
}

pub const OTHER_MODEL: &str = "see docs/guide/speech.md for the graphs that the task takes, or leave `task` out";
