//! No task: the graph as it is, as `forward`.

use modelcut_manifests::export::{DimRange, Dimension, Interface, TensorSpec};

use crate::error::Result;
use crate::import::onnx::arguments::{Arguments, recorded};
use crate::import::onnx::file::{Declared, OnnxFile};
use crate::import::onnx::methods::Methods;
use crate::ir::{Built, Dim, Expr};

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    methods.options.allow_settings(&["samples"])?;
    let file = OnnxFile::open(methods.files.only_graph()?, methods.options)?;
    let arguments =
        Arguments::of(&file, methods.options).and_then(|it| it.fitted(&file)).map_err(|it| file.error(it))?;
    let outputs = methods.add("forward", &file, |builder| {
        let inputs = arguments.declare(builder);
        let shapes = inputs.iter().map(|input| input.shape()).collect::<Built<Vec<_>>>()?.concat();
        let given = Vec::from_iter(shapes.into_iter().zip(arguments.0.iter().flat_map(|spec| &spec.shape)));
        let output = |(Declared { name, dtype, .. }, result): (&Declared, Expr)| {
            let result = result.cast(dtype.unwrap_or(result.dtype()));
            builder.output(name, result);
            let shape = result.shape()?.iter().map(|dim| dimension(dim, &given)).collect();
            Ok(TensorSpec { name: name.clone(), dtype: recorded(name, Some(result.dtype()))?, shape })
        };
        file.outputs.iter().zip(file.inline(builder, &inputs)?).map(output).collect()
    })?;
    Ok(Interface::Tensors { inputs: arguments.0, outputs })
}

/// An input's dimension if it is one, and otherwise named by its expression.
fn dimension(dim: &Dim, given: &[(Dim, &Dimension)]) -> Dimension {
    let range = DimRange { min: dim.range().0 as usize, max: dim.bound(), step: dim.step() };
    let own = || dim.constant().map_or_else(|| Dimension::Dynamic { name: dim.to_string(), range }, Dimension::Fixed);
    given.iter().find(|it| it.0 == *dim).map_or_else(own, |it| it.1.clone())
}
