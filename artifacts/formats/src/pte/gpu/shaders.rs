//! The shaders that the backend will ask for by name, for the operators whose tensors alone settle that name.
//!
//! The official partitioner accepts types that have no shader, and such a file fails only when it is loaded.

use super::graph::{Call, Graph, Storage, Tensor};

/// The words with which a shader's name gives a type.
pub const SHADER_TYPES: [&str; 7] = ["float", "half", "int32", "uint8", "int8", "int64", "double"];

const UNARY: [&str; 18] = [
    "abs",
    "bitwise_not",
    "clamp",
    "cos",
    "exp",
    "gelu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "log10",
    "neg",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
];
/// Without `eq`, whose shaders are named in more than one way.
const BINARY: [&str; 10] = ["add", "sub", "mul", "div", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or"];

/// As the backend of ExecuTorch 1.4 names it. `None` for an operator that also goes by the device or by sizes.
pub fn shader(graph: &Graph, call: &Call) -> Option<String> {
    let tensors = graph.tensors_of(call);
    let (result, inputs) = tensors.split_last()?;
    let (dtype, storage) = (type_name(result)?, storage_name(result));
    let (operator, overload) = call.operator.split_once('.')?.1.split_once('.')?;
    let binary = |name| Some(format!("binary_{name}_{storage}_{}", type_name(inputs.first()?)?));
    Some(match (operator, overload) {
        (name, "default") if UNARY.contains(&name) => format!("{name}_{dtype}_{storage}"),
        ("relu" | "relu6" | "hardtanh", "default") => format!("clamp_{dtype}_{storage}"),
        (name, "Tensor") if BINARY.contains(&name) => binary(name)?,
        ("logical_and", "default") => binary("bitwise_and")?,
        ("logical_or", "default") => binary("bitwise_or")?,
        ("minimum", "default") => binary("minimum")?,
        // It joins three tensors at a time.
        ("cat", "default") => format!("concat_{}_{storage}_{dtype}", inputs.len().min(3)),
        ("full" | "full_like" | "zeros" | "zeros_like" | "ones" | "ones_like", "default") => {
            format!("full_{storage}_{dtype}")
        }
        ("expand_copy", "default") => format!("expand_{storage}_{dtype}"),
        ("permute" | "permute_copy", "default") => format!("permute_{storage}_{dtype}"),
        ("arange", "start_step") | ("gather", "default") | ("where", "self") => format!("{operator}_{storage}_{dtype}"),
        ("_to_dim_order_copy", "default") => match type_name(inputs.first()?)? {
            same if same == dtype => format!("view_buffer_{dtype}"),
            from => format!("view_convert_buffer_{from}_{dtype}"),
        },
        _ => return None,
    })
}

fn type_name(tensor: &Tensor) -> Option<&'static str> {
    Some(match tensor.dtype.name() {
        "fp16" => "half",
        "fp32" => "float",
        "fp64" => "double",
        "bool" => "uint8",
        name => return SHADER_TYPES.contains(&name).then_some(name),
    })
}

fn storage_name(tensor: &Tensor) -> &'static str {
    match tensor.storage {
        Storage::Buffer => "buffer",
        Storage::Texture3d => "texture3d",
        Storage::Texture2d => "texture2d",
    }
}
