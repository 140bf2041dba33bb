//! Random graphs through the importer and lowering. Each is exported or refused, with no panic, hang or large allocation.
//!
//! A graph grows by one random node at a time, and keeps those that are taken, so that the later ones meet every kind of value.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, panic};

use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::{Precision, Target};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::bounded;
use super::refusals::confined;
use crate::support::onnx::{BOOL, F32, Graph, I8, I64, Tensor, U8};

/// Set for the process that does the work, which is confined. The file holds the latest graph.
const FILE: &str = "FUZZ_FILE";
const SLOWEST: Duration = Duration::from_secs(20);

const INTS: &str = "axis to group blocksize keepdims transA transB ceil_mode count_include_pad size p k num_groups \
    num_heads q_num_heads kv_num_heads is_causal batch_dims largest exclusive reverse fmod upper new_axis onesided inverse \
    antialias align_corners num_scan_inputs block_size interleaved layout start end allowzero select_last_index";
const LISTS: &str = "kernel_shape strides dilations pads output_padding output_shape axes perm split";
const TEXTS: [(&str, &str); 8] = [
    ("mode", "nearest linear cubic constant reflect edge wrap CRD"),
    ("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"),
    ("coordinate_transformation_mode", "half_pixel asymmetric align_corners pytorch_half_pixel"),
    ("keep_aspect_ratio_policy", "stretch not_larger"),
    ("padding_mode", "zeros border reflection"),
    ("direction", "forward bidirectional LEFT"),
    ("reduction", "none add"),
    ("equation", "...i,...i->... ...ij,...jk ii->i ...a->a... a,b,c->cab ...ii"),
];

#[test]
fn random_graphs_are_exported_or_refused() {
    let setting = |name: &str, usual: u64| env::var(name).map_or(usual, |it| it.parse().unwrap());
    let cases = setting("FUZZ_CASES", 2000);
    if let Some(file) = env::var_os(FILE) {
        let random = ChaCha8Rng::seed_from_u64(setting("FUZZ_SEED", 1));
        return Fuzzer { random, file: file.as_ref(), names: Vec::new(), count: 0 }.run(cases);
    }
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzzed.onnx");
    let mut worker = confined(env::current_exe().unwrap(), 60 + (cases / 50) as u32);
    let status = worker.args(["random_graphs_are", "--nocapture"]).env(FILE, &file).status().unwrap();
    assert!(status.success(), "{status}; the latest graph is {}", file.display());
}

struct Fuzzer<'a> {
    random: ChaCha8Rng,
    file: &'a Path,
    /// Of the values so far.
    names: Vec<String>,
    count: u64,
}

impl Fuzzer<'_> {
    fn run(mut self, cases: u64) {
        let operators = Vec::from_iter(modelcut_exporter::onnx_operators().map(|[_, name, _]| name));
        let (mut tried, mut taken, mut faults) = (0, 0, 0);
        while tried < cases {
            let (mut graph, options) = self.start();
            for _ in 0..60 {
                let operator = *operators.choose(&mut self.random).unwrap();
                let (longer, result) = self.grow(graph.clone(), operator);
                let ended = longer.clone().node("Cast", &result, "y").with("to", 1).output("y", F32, "*");
                let mut bytes = ended.bytes();
                let is_damaged = self.random.random_bool(0.1);
                if is_damaged {
                    let place = self.random.random_range(0..bytes.len());
                    bytes[place] = self.random.random();
                }
                tried += 1;
                match self.is_taken(&bytes, &options) {
                    Some(true) if !is_damaged => {
                        (graph, taken) = (longer, taken + 1);
                        self.names.push(result);
                    }
                    Some(_) => {}
                    None => {
                        faults += 1;
                        let kept = self.file.with_extension(format!("{faults}.onnx"));
                        fs::write(&kept, bytes).unwrap();
                        println!("{}, at {operator}, for {} {}", kept.display(), options.backend, options.precision);
                    }
                }
            }
        }
        println!("{taken} of {tried} graphs were taken");
        assert_eq!(faults, 0);
        assert!(taken * 10 > tried, "too few graphs reach lowering");
    }

    /// `None` for a fault.
    fn is_taken(&self, bytes: &[u8], options: &ExportOptions) -> Option<bool> {
        fs::write(self.file, bytes).unwrap();
        let start = Instant::now();
        let result = panic::catch_unwind(|| modelcut_exporter::preview(self.file, options)).ok()?;
        let admits_fault = result.as_ref().is_err_and(|error| error.hint.contains("report it"));
        if admits_fault {
            println!("{result:?}");
        }
        (start.elapsed() < SLOWEST && !admits_fault).then_some(result.is_ok())
    }

    fn start(&mut self) -> (Graph, ExportOptions) {
        let shapes = [
            "1,2,n,m",
            "n,4,6,6",
            "1,n,4",
            "2,4,m",
            "n,4",
            "m",
            "",
            "1,2,3,4,n",
            "2,0,m",
            "1,4,4,4",
            "1,200000000,1,2",
        ];
        let mut graph = Graph::new().opset(*[9, 11, 13, 18, 23].choose(&mut self.random).unwrap());
        self.names = ["flags", "ids", "sizes", "x"].map(str::to_owned).to_vec();
        graph = graph.input("flags", BOOL, "n").input("ids", I64, "m").node("Shape", "x", "sizes");
        let bounds = ["n=1..9 m=2..12", "n=4 m=4", "n=4..400 m=1..30000"].choose(&mut self.random).unwrap();
        let backend = *[Target::Xnnpack, Target::Xnnpack, Target::Vulkan].choose(&mut self.random).unwrap();
        let precision = *[Precision::Fp32, Precision::Fp16].choose(&mut self.random).unwrap();
        (
            graph.input("x", F32, shapes.choose(&mut self.random).unwrap()),
            ExportOptions { backend, precision, ..bounded(bounds) },
        )
    }

    fn name(&mut self) -> String {
        self.count += 1;
        format!("v{}", self.count)
    }

    /// Mostly small, and now and then at the edge of a type.
    fn int(&mut self) -> i64 {
        let edges = [i64::MIN, i64::MAX, i32::MAX.into(), -1 << 31, 1 << 19, 1 << 28, 4096, 100];
        let usual = [-2, -1, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 4, 7];
        *if self.random.random_bool(0.05) { &edges[..] } else { &usual }.choose(&mut self.random).unwrap()
    }

    fn word<'w>(&mut self, words: &'w str) -> &'w str {
        Vec::from_iter(words.split(' ')).choose(&mut self.random).unwrap()
    }

    fn constant(&mut self) -> Tensor {
        let rank = *[0, 0, 1, 1, 1, 1, 2, 3, 4, 5].choose(&mut self.random).unwrap();
        let shape =
            Vec::from_iter((0..rank).map(|_| *[0, 1, 1, 1, 2, 2, 2, 3, 4, 4, 4, 4].choose(&mut self.random).unwrap()));
        let (count, floats) = (shape.iter().product(), [0.0, 0.5, 1.0, 1.0, 2.0, 0.3, -1.0, 1e-9, 3e38, f32::NAN]);
        let usual = if self.random.random_bool(0.9) { 6 } else { floats.len() };
        match self.random.random_range(0..10) {
            0..4 => Tensor::ints(&shape, &Vec::from_iter((0..count).map(|_| self.int()))),
            4 => Tensor::raw(*[U8, I8, BOOL].choose(&mut self.random).unwrap(), &shape, vec![1; count]),
            _ => {
                Tensor::floats(&shape, &Vec::from_iter((0..count).map(|_| floats[self.random.random_range(0..usual)])))
            }
        }
    }

    /// With one more node, and the name of its result. An operator ignores the attributes that are not its own.
    fn grow(&mut self, mut graph: Graph, operator: &str) -> (Graph, String) {
        let mut inputs = Vec::new();
        for index in 0..*[1, 2, 2, 2, 3, 3, 4, 5, 9].choose(&mut self.random).unwrap() {
            inputs.push(match self.random.random_range(0..if index == 0 { 5 } else { 12 }) {
                0 => "x".to_owned(),
                1 => self.names.last().unwrap().clone(),
                2 | 3 => self.names.choose(&mut self.random).unwrap().clone(),
                5 => String::new(),
                _ => {
                    let name = self.name();
                    graph = graph.initializer(&name, self.constant());
                    name
                }
            });
        }
        let outputs = Vec::from_iter((0..*[1, 1, 1, 1, 2].choose(&mut self.random).unwrap()).map(|_| self.name()));
        graph = graph.node(operator, &inputs.join(","), &outputs.join(","));
        let (axes, chance) = (self.random.random_range(1..4), self.random.random_range(0.0..0.8));
        for name in INTS.split_whitespace() {
            if self.random.random_bool(chance) {
                graph = graph.with(name, self.int());
            }
        }
        for name in LISTS.split(' ') {
            let length = if name == "pads" { 2 * axes } else { axes };
            if self.random.random_bool(if name == "kernel_shape" { 0.9 } else { chance / 2.0 }) {
                graph = graph.with(name, Vec::from_iter((0..length).map(|_| self.int().saturating_abs())));
            }
        }
        for (name, words) in TEXTS {
            if self.random.random_bool(chance) {
                graph = graph.with(name, self.word(words));
            }
        }
        if ["If", "Loop", "Scan"].contains(&operator) {
            let body = Graph::new().input("a", F32, "*").input("b", F32, "*").input("c", F32, "*");
            let body = body.node(self.word("Add Concat Less"), self.word("a,a c,c x,x a,c x,b"), "d");
            let body = body.output(self.word("b d"), F32, "*").output(self.word("c d x"), F32, "*");
            graph = ["body", "then_branch", "else_branch"].iter().fold(graph, |it, name| it.with(name, body.clone()));
        }
        (graph, outputs.last().unwrap().clone())
    }
}
