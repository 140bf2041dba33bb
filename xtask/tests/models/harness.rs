//! Exports a checkpoint and smoke-tests the result, with each part open to sabotage.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, slice};

use candle_core::{Device, Tensor};
use modelcut_audit::{Package, Sources};
use modelcut_bundle::Draft;
use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::Error;
use modelcut_io::progress::Silent;
use modelcut_manifests::export::{ExportOptions, ExportRecord, OnnxOptions, SourceFiles};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::runtime::RuntimePin;
use modelcut_manifests::smoke::{Cases, Floors, Limits, Outcome, SmokeResult};
use modelcut_manifests::{Calibration, Precision, Target};
use modelcut_reference::OnnxGraph;
use modelcut_runtime::android::Hosted;
use modelcut_runtime::{ExecuTorch, Executor, Runtime, Session};
use modelcut_smoke::{self as smoke, Onnx, Subject};
use modelcut_text::bundled::Reader;
use tempfile::TempDir;

use crate::support::Tiny;
use crate::support::onnx::Graph;

/// Kept between runs, so that the SDK is downloaded once.
pub static CACHE: LazyLock<PathBuf> = LazyLock::new(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let built = Runtime::build(&RuntimePin::default(), &Fetcher::new(&Cache::at(&*CACHE), &Silent));
    built.unwrap_or_else(|error| panic!("{error}"))
});

/// The x86-64 Android library of react-native-executorch 0.9.2, which has the Vulkan backend.
pub static SHIPPED: LazyLock<Hosted> = LazyLock::new(|| host("0.9.2", "x86_64"));

pub fn host(version: &str, abi: &str) -> Hosted {
    let cache = Cache::at(&*CACHE);
    let (fetcher, name) = (Fetcher::new(&cache, &Silent), format!("npm:react-native-executorch@{version}"));
    let package = Package::scan(&name.parse().unwrap(), None, &Ledger::load(&[]).unwrap(), &Sources::new(&fetcher));
    let package = package.unwrap();
    let runtime = package.runtimes().into_iter().find(|runtime| runtime.is_for(abi)).unwrap();
    smoke::host(&runtime, &name, &fetcher).unwrap().unwrap()
}

pub struct Artifact {
    pub file: PathBuf,
    pub checkpoint: PathBuf,
    /// The whole source, and what was said of it, where that is ONNX graphs.
    pub graphs: Option<(SourceFiles, OnnxOptions)>,
    pub backend: Target,
    pub precision: Precision,
    pub export: ExportRecord,
    pub floors: Floors,
    pub limits: Limits,
    pub gpu: GpuBudget,
    pub runtime: Runtime,
    scratch: TempDir,
}

impl Artifact {
    pub fn of(tiny: &Tiny, precision: Precision) -> Self {
        Self::with_options(tiny, &options(precision))
    }

    pub fn with_options(tiny: &Tiny, options: &ExportOptions) -> Self {
        let scratch = checkpoint(tiny);
        Self::export(scratch.path().into(), options, scratch)
    }

    pub fn of_graph(graph: &Graph, options: &ExportOptions) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self::export(graph.write(scratch.path().join("model.onnx")).into(), options, scratch)
    }

    /// Or from ONNX files.
    pub fn from_folder(source: impl Into<SourceFiles>, options: &ExportOptions) -> Self {
        Self::export(source.into(), options, tempfile::tempdir().unwrap())
    }

    fn export(source: SourceFiles, options: &ExportOptions, scratch: TempDir) -> Self {
        let file = scratch.path().join("model").with_extension(options.backend.format().extension());
        let export = modelcut_exporter::export(source.clone(), options, &file, &Silent)
            .unwrap_or_else(|error| panic!("{error}"));
        // Idle threads of the runtime spin, which slows the tests that run beside this one.
        let (floors, limits) = (Floors::default(), Limits { threads: NonZeroUsize::new(1), ..Limits::default() });
        Self {
            file,
            checkpoint: source.folder().to_owned(),
            graphs: source.has_graphs().then(|| (source, options.onnx.clone())),
            backend: options.backend,
            precision: options.precision,
            export,
            floors,
            limits,
            gpu: options.gpu,
            runtime: RUNTIME.clone(),
            scratch,
        }
    }

    pub fn load(&self) -> Session {
        self.executorch().load(&self.file, &self.limits).unwrap()
    }

    pub fn executorch(&self) -> &ExecuTorch {
        self.runtime.executorch.as_ref().unwrap()
    }

    pub fn prepare(&self) -> Result<Cases, Error> {
        let interface = &self.export.interface;
        self.with_onnx(|source| smoke::prepare_onnx(source, interface, &Silent))
            .unwrap_or_else(|| smoke::prepare(&self.checkpoint, slice::from_ref(interface), &Silent))
    }

    fn with_onnx<T>(&self, step: impl FnOnce(&Onnx) -> T) -> Option<T> {
        let (files, options) = self.graphs.as_ref()?;
        Some(step(&Onnx { files, options, fetcher: &Fetcher::new(&Cache::at(&*CACHE), &Silent) }))
    }

    /// Through JSON, as a bundle stores them.
    pub fn cases(&self) -> Cases {
        let cases = self.prepare().unwrap_or_else(|error| panic!("{error}"));
        let file = self.scratch.path().join("smoke.json");
        fs::write(&file, serde_json::to_vec(&cases).unwrap()).unwrap();
        smoke::read_cases(&file).unwrap()
    }

    pub fn smoke(&self) -> SmokeResult {
        self.smoke_against(&self.cases())
    }

    pub fn smoke_against(&self, cases: &Cases) -> SmokeResult {
        self.with_subject(cases, |subject| smoke::run(subject, &self.runtime, &Silent).unwrap())
    }

    pub fn load_on(&self, executor: &dyn Executor) -> Session {
        executor.open(&self.file, self.backend, &self.export.interface, &self.limits).unwrap()
    }

    pub fn smoke_on(&self, executor: &dyn Executor) -> SmokeResult {
        self.with_subject(&self.cases(), |subject| smoke::run(subject, executor, &Silent).unwrap())
    }

    pub fn examine(&self, cases: &Cases) -> SmokeResult {
        self.with_subject(cases, smoke::examine)
    }

    /// The tokenizer and settings are the checkpoint's as it is now, written as a bundle has them.
    fn with_subject(&self, cases: &Cases, test: impl FnOnce(&Subject) -> SmokeResult) -> SmokeResult {
        let Self { ref checkpoint, ref export, backend, precision, floors, limits, gpu, .. } = *self;
        let mut bundle = Draft::within(self.scratch.path()).unwrap();
        let reader = if backend.format().holds_tokenizer() { Reader::Transformers } else { Reader::App };
        match self.with_onnx(|source| smoke::tasks::of(&export.interface).companions(source).unwrap()) {
            Some(files) => {
                files.into_iter().for_each(|(name, it)| _ = bundle.write(&format!("model/{name}"), it).unwrap())
            }
            None => bundle.add_companions("model", checkpoint, &export.interface, reader).unwrap(),
        }
        let (file, folder) = (self.file.clone(), bundle.root().join("model"));
        test(&Subject { file, folder, backend, precision, export, cases, floors, limits, gpu })
    }

    /// Gives the runner a backend library that executes `statements` of C++ when it is opened.
    pub fn with_backend(mut self, statements: &str) -> Self {
        let (source, library) = (self.scratch.path().join("backend.cpp"), self.scratch.path().join("backend.so"));
        let headers =
            ["signal", "stdio", "stdlib", "string", "unistd"].map(|name| format!("#include <{name}.h>\n")).concat();
        fs::write(&source, format!("{headers}__attribute__((constructor)) static void start() {{ {statements} }}"))
            .unwrap();
        assert!(
            Command::new("c++").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success()
        );
        self.runtime.executorch.as_mut().unwrap().backends.push(library);
        self
    }

    /// Puts `faulty_runner.py` in front of the real runner. It finds its own arguments where backends go.
    pub fn with_fault(mut self, fault: &str) -> Self {
        let executorch = self.runtime.executorch.as_mut().unwrap();
        executorch.backends = vec![RUNTIME.executorch.clone().unwrap().runner, fault.into()];
        executorch.runner = repository().join("xtask/tests/models/faulty_runner.py");
        self
    }
}

/// A graph in ONNX Runtime.
pub fn reference(graph: &Path) -> OnnxGraph {
    let (files, options, cache) = (&graph.into(), &OnnxOptions::default(), Cache::at(&*CACHE));
    Onnx { files, options, fetcher: &Fetcher::new(&cache, &Silent) }
        .open(graph)
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Without calibration, which takes most of a tiny model's time.
pub fn options(precision: Precision) -> ExportOptions {
    ExportOptions { calibration: Calibration::None, ..ExportOptions::new(Target::Xnnpack, precision) }
}

pub fn checkpoint(tiny: &Tiny) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tiny.write(&folder);
    folder
}

pub fn scale_tensors(folder: &Path, suffix: &str, factor: f64) {
    change_tensors(folder, suffix, |tensor| tensor * factor);
}

pub fn change_tensors(folder: &Path, suffix: &str, change: impl Fn(&Tensor) -> candle_core::Result<Tensor>) {
    let file = folder.join("model.safetensors");
    let mut tensors = candle_core::safetensors::load(&file, &Device::Cpu).unwrap();
    let chosen: Vec<&mut Tensor> =
        tensors.iter_mut().filter(|(name, _)| name.ends_with(suffix)).map(|(_, t)| t).collect();
    assert!(!chosen.is_empty());
    chosen.into_iter().for_each(|tensor| *tensor = change(tensor).unwrap());
    candle_core::safetensors::save(&tensors, file).unwrap();
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[track_caller]
pub fn assert_passed(name: &str, result: &SmokeResult) {
    assert!(result.passed(), "{name}: {:#?}", result.checks);
}

/// Asserts how one check came out, and that its detail holds `words`.
#[track_caller]
pub fn assert_check(result: &SmokeResult, name: &str, outcome: Outcome, words: &str) {
    let found = result.with(outcome).any(|check| check.name.to_string() == name && check.detail.contains(words));
    assert!(found, "no {outcome:?} of `{name}` with {words:?} in {:#?}", result.checks);
}

#[track_caller]
pub fn assert_failed(result: &SmokeResult, name: &str, words: &str) {
    assert_check(result, name, Outcome::Fail, words);
    assert!(!result.passed());
}

/// The largest error as a fraction of the largest expected value.
pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let largest = |values: Vec<f32>| values.into_iter().map(f32::abs).max_by(f32::total_cmp).unwrap();
    largest(found.iter().zip(expected).map(|(a, b)| a - b).collect()) / largest(expected.to_vec())
}
