//! The constant methods from which apps and runners learn how to call a file.

use std::collections::BTreeMap;

use modelcut_formats::pte::write::{Method, Slot};
use serde_json::{Value, json};

use crate::ir::{DType, Dim, Graph, Model, TensorType};

pub fn methods(model: &Model) -> Vec<Method> {
    let Some((decoder, graph)) = model.generator().zip(model.methods.last()) else {
        // Without this, react-native-executorch takes every dimension to be fixed at its bound.
        let schema = Value::from_iter(model.methods.iter().filter_map(|graph| Some((graph.name, schema(graph)?))));
        let method = constant("get_model_schema", |method| vec![method.string(schema.to_string())]);
        return if schema == json!({}) { Vec::new() } else { vec![method] };
    };
    let numbers = [
        // The most tokens in one call.
        ("get_max_seq_len", vec![graph.max_tokens() as i64]),
        ("get_prefill_chunk", graph.chunk.into_iter().map(|chunk| chunk as i64).collect()),
        ("get_max_context_len", vec![graph.max_tokens() as i64]),
        ("get_vocab_size", vec![decoder.vocabulary as i64]),
        ("get_bos_id", model.start_token.into_iter().map(i64::from).collect()),
        ("get_eos_ids", model.stop_tokens.iter().copied().map(i64::from).collect()),
    ];
    let known = numbers.into_iter().filter(|(_, values)| !values.is_empty());
    let flags = [("use_kv_cache", true), ("enable_dynamic_shape", true), ("use_sdpa_with_kv_cache", false)];
    known
        .map(|(name, values)| constant(name, |method| values.iter().map(|&value| method.int(value)).collect()))
        .chain(flags.map(|(name, flag)| constant(name, |method| vec![method.bool(flag)])))
        .collect()
}

fn constant(name: &str, values: impl FnOnce(&mut Method) -> Vec<Slot>) -> Method {
    let mut method = Method::new(name);
    values(&mut method).into_iter().for_each(|slot| method.output(slot));
    method
}

/// A method's signature, if any of its dimensions varies.
fn schema(graph: &Graph) -> Option<Value> {
    let mut varying: BTreeMap<Dim, Vec<Value>> = BTreeMap::new();
    let mut describe = |side: &str, (tensor, ty): (usize, &TensorType)| {
        let dim = |(axis, dim): (usize, &Dim)| {
            let (min, max) = dim.range();
            if min == max {
                return json!({ "kind": "constant", "value": max });
            }
            let place = json!({ "paramSide": side, "tensorIdx": tensor, "dimIdx": axis });
            varying.entry(dim.clone()).or_default().push(place);
            // The app loads no file that declares a size of 0.
            let min = if min > 0 { min } else { (max - 1) % dim.step() as i64 + 1 };
            json!({ "kind": "range", "range": { "min": min, "max": max, "step": dim.step() } })
        };
        let dtype = match ty.dtype {
            DType::F32 => "float32",
            DType::I64 => "int64",
            DType::Bool => "bool",
            DType::I32 => "int32",
            DType::I8 => "int8",
            DType::U8 => "uint8",
        };
        json!({ "kind": "Tensor", "dtype": dtype, "shape": Value::from_iter(ty.shape.iter().enumerate().map(dim)) })
    };
    let inputs = Value::from_iter(graph.arguments().map(|(_, ty)| ty).enumerate().map(|it| describe("input", it)));
    let outputs = Value::from_iter(graph.results().enumerate().map(|it| describe("output", it)));
    let constraints = if graph.is_unconstrained { Vec::new() } else { constraints(&varying) };
    let schema = json!({ "inputs": inputs, "outputs": outputs, "runtimeConstraints": constraints });
    (!varying.is_empty()).then_some(schema)
}

/// Which of the sizes that stand in these places are equal, and which are whole multiples of others.
fn constraints(places: &BTreeMap<Dim, Vec<Value>>) -> Vec<Value> {
    let equal = places.values().filter(|dims| dims.len() > 1).map(|dims| json!({ "kind": "equality", "dims": dims }));
    let mut constraints = Vec::from_iter(equal);
    for (left, lefts) in places {
        for (right, rights) in places {
            if let Some(factor @ 2..) = left.divided(right).and_then(|quotient| quotient.constant()) {
                let (left, right) = (&lefts[0], &rights[0]);
                constraints
                    .push(json!({ "kind": "linear", "dimLhs": left, "dimRhs": right, "coefficients": [factor, 0] }));
            }
        }
    }
    constraints
}
