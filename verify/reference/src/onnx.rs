//! ONNX graphs, run by ONNX Runtime: on one thread and node by node as they are written, so that results repeat.

use std::collections::BTreeMap;
use std::env;
use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use half::{bf16, f16};
use modelcut_io::{Error, one_line};
use modelcut_manifests::export::TensorDtype;
use modelcut_manifests::smoke::Array;
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{DynValue, Outlet, PrimitiveTensorElementType, Tensor, TensorElementType};

/// Its makers' builds report their use to Microsoft unless this is set before they start. Their API is too late.
const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

/// Keeps ONNX Runtime from sending or storing anything. A program calls this before it starts a thread.
#[allow(unsafe_code)]
pub fn forbid_telemetry() {
    if env::var_os(NO_TELEMETRY).is_none_or(|value| value != "1") {
        // SAFETY: `main` gets here while it has one thread, and under cargo the variable is set already.
        unsafe { env::set_var(NO_TELEMETRY, "1") }
    }
}

/// The library, of which a process can load one.
#[derive(Clone, Copy)]
pub struct OnnxRuntime(&'static Environment);

impl OnnxRuntime {
    /// `library` finds it, the first time.
    pub fn load(library: impl FnOnce() -> Result<PathBuf, Error>) -> Result<Self, Error> {
        static LOADED: OnceLock<Result<Environment, Error>> = OnceLock::new();
        let load = || {
            let library = library()?;
            let hint = "it must be ONNX Runtime 1.22 or later, built for this machine";
            let refuse =
                |cause: &dyn Display| Error::new(library.display(), format!("cannot be loaded: {cause}"), hint);
            forbid_telemetry();
            let settings = ort::init_from(&library).map_err(|error| refuse(&error))?.with_telemetry(false);
            // Whatever matters comes back as an error.
            let environment =
                settings.with_logger(Arc::new(|_, _, _, _, _| {})).build().map_err(|error| refuse(&error))?;
            environment.set_log_level(LogLevel::Fatal);
            Ok(environment)
        };
        LOADED.get_or_init(load).as_ref().map(Self).map_err(Error::clone)
    }

    /// Each run gives the inputs that `values` names those values.
    pub fn open(self, path: &Path, values: &BTreeMap<String, f64>) -> Result<OnnxGraph, Error> {
        let open = || -> ort::Result<Session> {
            let settings = Session::builder(self.0)?.with_optimization_level(GraphOptimizationLevel::Disable)?;
            settings.with_intra_threads(1)?.with_deterministic_compute(true)?.commit_from_file(path)
        };
        let hint = "a file is judged by what ONNX Runtime computes; check the graph with `onnx.checker`";
        let session = open().map_err(|error| failure(path, "cannot load it", error, hint))?;
        let ports = |outlets: &[Outlet]| {
            let unusable = |outlet: &Outlet| {
                failure(path, "has no tensor of a usable type", outlet.name(), "cast it in the graph")
            };
            outlets.iter().map(|outlet| Port::of(outlet).ok_or_else(|| unusable(outlet))).collect::<Result<Vec<_>, _>>()
        };
        let (inputs, outputs) = (ports(session.inputs())?, ports(session.outputs())?);
        let (bound, inputs): (Vec<_>, _) = inputs.into_iter().partition(|port| values.contains_key(&port.name));
        let constant = |port: Port| {
            let shape = Vec::from_iter(port.shape.iter().map(|size| size.unwrap_or(1)));
            let array = Array { values: vec![values[&port.name]; shape.iter().product()], shape };
            (port, array)
        };
        Ok(OnnxGraph {
            inputs,
            outputs,
            bound: bound.into_iter().map(constant).collect(),
            session,
            path: path.to_owned(),
        })
    }
}

/// One input or output, as the graph declares it.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    /// Every kind of float is `F32`, as it is in an exported file.
    pub dtype: TensorDtype,
    /// `None` for a dimension that varies.
    pub shape: Vec<Option<usize>>,
    stored: TensorElementType,
}

impl Port {
    fn of(outlet: &Outlet) -> Option<Self> {
        use TensorElementType::*;
        let stored = outlet.dtype().tensor_type()?;
        let dtype = match stored {
            Float32 | Float16 | Bfloat16 | Float64 => TensorDtype::F32,
            Int64 => TensorDtype::I64,
            Int32 | Int16 | Int8 => TensorDtype::I32,
            Uint8 => TensorDtype::U8,
            Bool => TensorDtype::Bool,
            _ => return None,
        };
        let shape = outlet.dtype().tensor_shape()?.iter().map(|&size| size.try_into().ok()).collect();
        Some(Self { name: outlet.name().to_owned(), dtype, shape, stored })
    }

    fn value(&self, array: &Array) -> ort::Result<DynValue> {
        fn value<T: PrimitiveTensorElementType + Debug + Clone + 'static>(
            array: &Array,
            cast: fn(f64) -> T,
        ) -> ort::Result<DynValue> {
            Ok(Tensor::from_array((array.shape.clone(), Vec::from_iter(array.values.iter().copied().map(cast))))?
                .into_dyn())
        }
        match self.stored {
            TensorElementType::Float16 => value(array, f16::from_f64),
            TensorElementType::Bfloat16 => value(array, bf16::from_f64),
            TensorElementType::Float64 => value(array, |it| it),
            TensorElementType::Int64 => value(array, |it| it as i64),
            TensorElementType::Int32 => value(array, |it| it as i32),
            TensorElementType::Int16 => value(array, |it| it as i16),
            TensorElementType::Int8 => value(array, |it| it as i8),
            TensorElementType::Uint8 => value(array, |it| it as u8),
            TensorElementType::Bool => value(array, |it| it != 0.0),
            _ => value(array, |it| it as f32),
        }
    }

    fn array(&self, value: &DynValue) -> ort::Result<Array> {
        fn array<T: PrimitiveTensorElementType + Copy>(value: &DynValue, widen: fn(T) -> f64) -> ort::Result<Array> {
            let (shape, values) = value.try_extract_tensor::<T>()?;
            Ok(Array::new(Vec::from_iter(shape.iter().map(|&size| size as usize)), values.iter().copied().map(widen)))
        }
        match self.stored {
            TensorElementType::Float16 => array(value, f16::to_f64),
            TensorElementType::Bfloat16 => array(value, bf16::to_f64),
            TensorElementType::Float64 => array(value, |it: f64| it),
            TensorElementType::Int64 => array(value, |it: i64| it as f64),
            TensorElementType::Int32 => array::<i32>(value, f64::from),
            TensorElementType::Int16 => array::<i16>(value, f64::from),
            TensorElementType::Int8 => array::<i8>(value, f64::from),
            TensorElementType::Uint8 => array::<u8>(value, f64::from),
            TensorElementType::Bool => array::<bool>(value, f64::from),
            _ => array::<f32>(value, f64::from),
        }
    }
}

pub struct OnnxGraph {
    /// Without those that are bound to values.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    bound: Vec<(Port, Array)>,
    session: Session,
    path: PathBuf,
}

impl OnnxGraph {
    pub fn metadata(&self, key: &str) -> Option<String> {
        self.session.metadata().ok()?.custom(key)
    }

    /// Each input is cast to the type that the graph declares. Gives every output, in order.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<Vec<Array>, Error> {
        let Self { inputs: ports, outputs, bound, session, path } = self;
        let mut run = || -> ort::Result<Vec<Array>> {
            let mut values = Vec::new();
            for (name, array) in inputs {
                let port = ports.iter().find(|port| port.name == *name);
                values.push((
                    *name,
                    port.ok_or_else(|| ort::Error::new(format!("there is no input {name}")))?.value(array)?,
                ));
            }
            for (port, array) in bound.iter() {
                values.push((&port.name, port.value(array)?));
            }
            // Lent, since an output that is an input as well points into it.
            let results = session.run(Vec::from_iter(values.iter().map(|(name, value)| (*name, value.view()))))?;
            outputs.iter().map(|port| port.array(&results[&*port.name])).collect()
        };
        run().map_err(|error| failure(path, "cannot run it", error, "check the shapes and values that it is given"))
    }
}

fn failure(path: &Path, what: &str, cause: impl Display, hint: &str) -> Error {
    Error::new(path.display(), format!("ONNX Runtime {what}: {}", one_line(cause.to_string().trim())), hint)
}
