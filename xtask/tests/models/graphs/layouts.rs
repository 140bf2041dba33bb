//! Channels go last for a whole network, and no arrangement of axes changes a result.

use modelcut_formats::pte::read::Summary;
use modelcut_manifests::smoke::Array;
use modelcut_runtime::{Executor, Tensor, Value};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::{bounded, operations, passing};
use crate::harness::{Artifact, RUNTIME, SHIPPED, reference};
use crate::support::onnx::{F32, Graph};

#[test]
fn a_network_is_one_delegate_that_moves_its_elements_only_at_its_ends() {
    let conv = |graph: Graph, (inputs, output, filter): (&str, &str, [usize; 4])| {
        let name = format!("{output}.weight");
        graph.weight(&name, &filter).node("Conv", &format!("{inputs},{name}"), output).with("auto_pad", "SAME_UPPER")
    };
    let graph = conv(Graph::new().input("x", F32, "1,3,h,w"), ("x", "a", [8, 3, 3, 3])).with("strides", [2, 2]);
    let graph = conv(graph.node("Relu", "a", "b"), ("b", "c", [8, 1, 3, 3])).with("group", 8);
    let graph = conv(graph.node("GlobalAveragePool", "c", "d"), ("d", "e", [8, 8, 1, 1])).node("HardSigmoid", "e", "f");
    let graph =
        graph.node("Mul", "c,f", "g").floats("twice", &[4], &[1.0, 1.0, 2.0, 2.0]).node("Resize", "g,,twice", "i");
    let graph = conv(graph.node("Concat", "i,x", "j").with("axis", 1), ("j", "k", [4, 11, 1, 1]));
    let graph = graph.node("Softmax", "k", "y").with("axis", 1).output("y", F32, "*");

    let bounds = "h=2..12:2 w=4..20:2";
    let found = operations(&graph, bounds).unwrap();
    assert_eq!(found.iter().filter(|it| *it == "Transpose").count(), 2, "{found:?}");
    let summary = Summary::read(&passing(&graph, bounds).file).unwrap();
    let forward = summary.methods.iter().find(|method| method.name == "forward").unwrap();
    assert_eq!((forward.delegates.len(), forward.kernels.len()), (1, 0));
}

/// A size, or `None` where it varies.
type Shape = Vec<Option<usize>>;

/// A chain of random operations, each of which keeps the shape or says what it makes of it.
struct Chain {
    graph: Graph,
    last: String,
    shape: Shape,
    random: ChaCha8Rng,
    steps: Vec<String>,
}

impl Chain {
    /// Adds a node, in whose inputs `$` is the latest value.
    fn node(&mut self, operator: &str, inputs: &str, attributes: impl FnOnce(Graph) -> Graph) {
        let (inputs, name) = (inputs.replace('$', &self.last), format!("v{}", self.steps.len()));
        self.graph = attributes(self.graph.clone().node(operator, &inputs, &name));
        self.steps.push(format!("{operator} of {:?}", self.shape));
        self.last = name;
    }

    fn weight(&mut self, shape: &[usize]) -> String {
        let name = format!("w{}", self.steps.len());
        self.graph = self.graph.clone().weight(&name, shape);
        name
    }

    fn ints(&mut self, values: &[i64]) -> String {
        let name = format!("i{}", self.random.random::<u32>());
        self.graph = self.graph.clone().ints(&name, &[values.len()], values);
        name
    }

    fn grow(&mut self) {
        let (rank, before) = (self.shape.len(), self.last.clone());
        let (axis, flag) = (self.random.random_range(0..rank), self.random.random_bool(0.5));
        let (at, spatial) = (axis as i64, |each: i64, count: usize| vec![each; count * (rank - 2)]);
        let is_image = matches!(rank, 3 | 4);
        match (self.random.random_range(0..16), self.shape[axis], self.shape.get(1).copied().flatten()) {
            (0..=2, _, Some(channels)) if is_image => {
                let groups = *[1, channels].choose(&mut self.random).unwrap();
                let filter = self.weight(&[vec![channels, channels / groups], vec![3; rank - 2]].concat());
                let operator = if flag { "Conv" } else { "ConvTranspose" };
                self.node(operator, &format!("$,{filter}"), |it| {
                    it.with("pads", spatial(1, 2)).with("group", groups as i64)
                });
            }
            (3, ..) if is_image => {
                let operator = if flag { "MaxPool" } else { "AveragePool" };
                self.node(operator, "$", |it| it.with("kernel_shape", spatial(3, 1)).with("pads", spatial(1, 2)));
            }
            (4 | 5, ..) => {
                let mut order = Vec::from_iter(0..rank as i64);
                order.shuffle(&mut self.random);
                self.node("Transpose", "$", |it| it.with("perm", order.clone()));
                self.shape = order.iter().map(|&axis| self.shape[axis as usize]).collect();
            }
            (6 | 7, Some(1), _) if rank > 2 => {
                let axes = self.ints(&[at]);
                self.node("Squeeze", &format!("$,{axes}"), |it| it);
                self.shape.remove(axis);
            }
            (6, ..) if rank < 5 => {
                let axes = self.ints(&[at]);
                self.node("Unsqueeze", &format!("$,{axes}"), |it| it);
                self.shape.insert(axis, Some(1));
            }
            (7, ..) if rank > 3 && axis + 2 == rank => {
                let shape = self.ints(&[vec![0; axis], vec![-1]].concat());
                self.node("Reshape", &format!("$,{shape}"), |it| it);
                let last = self.shape.pop().unwrap();
                self.shape[axis] = self.shape[axis].zip(last).map(|(a, b)| a * b);
            }
            (8, ..) => {
                let axes =
                    Vec::from_iter((0..rank as i64).filter(|&other| other == at || self.random.random_bool(0.3)));
                self.node(if flag { "ReduceMean" } else { "ReduceMax" }, "$", |it| it.with("axes", axes));
                self.node("Sub", &format!("$,{before}"), |it| it);
            }
            (9, length, _) => {
                self.node("Tanh", "$", |it| it);
                self.node("Concat", &format!("{before},$"), |it| it.with("axis", at));
                self.shape[axis] = length.map(|length| 2 * length);
            }
            (10, length, _) => {
                let (pads, axes) =
                    (self.ints(&Vec::from_iter((0..2 * rank).map(|it| (it == axis) as i64))), self.ints(&[at]));
                let [start, end] = [[0], [-1]].map(|it| self.ints(&it));
                self.node("Pad", &format!("$,{pads}"), |it| it.with("mode", if flag { "constant" } else { "edge" }));
                self.node("Slice", &format!("$,{start},{end},{axes}"), |it| it);
                self.shape[axis] = length;
            }
            (11, ..) => {
                self.node("Softmax", "$", |it| it.with("axis", at));
                self.node("Add", &format!("{before},$"), |it| it);
            }
            (12, Some(length), _) => {
                let factors = self.weight(&[vec![length], vec![1; rank - 1 - axis]].concat());
                self.node(if flag { "Mul" } else { "Add" }, &format!("{factors},$"), |it| it);
            }
            (13, ..) if let Some(width) = self.shape[rank - 1] => {
                let matrix = self.weight(&[width, 3]);
                self.node("MatMul", &format!("$,{matrix}"), |it| it);
                self.shape[rank - 1] = Some(3);
            }
            (14, ..) if rank == 4 => {
                let scales = format!("s{}", self.steps.len());
                self.graph = self.graph.clone().floats(&scales, &[4], &[1.0, 1.0, 1.0, 2.0]);
                self.node("Resize", &format!("$,,{scales}"), |it| {
                    it.with("mode", if flag { "nearest" } else { "linear" })
                });
                self.shape[3] = self.shape[3].map(|length| 2 * length);
            }
            _ => self.node("LeakyRelu", "$", |it| it.with("alpha", 0.3)),
        }
    }
}

/// `MODELCUT_CHAINS=2000` tries more.
#[test]
fn random_chains_of_operations_match_at_every_size() {
    for seed in 0..std::env::var("MODELCUT_CHAINS").map_or(40, |count| count.parse().unwrap()) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let shape: Shape = (0..random.random_range(3..=4))
            .map(|_| *[None, Some(1), Some(2), Some(3), Some(4)].choose(&mut random).unwrap())
            .collect();
        let written =
            |varying: &str| Vec::from_iter(shape.iter().map(|it| it.map_or(varying.to_owned(), |it| it.to_string())));
        let graph = Graph::new().seed(seed).input("x", F32, &written("?").join(","));
        let mut chain = Chain { graph, last: "x".to_owned(), shape: shape.clone(), random, steps: Vec::new() };
        (0..9).for_each(|_| chain.grow());

        let (Chain { graph, last, steps, mut random, .. }, folder) = (chain, tempfile::tempdir().unwrap());
        let path =
            graph.output(&last, F32, "*").output("v3", F32, "*").write(folder.path().join(format!("{seed}.onnx")));
        let (artifact, mut reference) =
            (Artifact::from_folder(&path, &bounded(&format!("x={}", written("1..5").join("x")))), reference(&path));
        let executor: &dyn Executor = if seed % 4 == 3 { &*SHIPPED } else { &*RUNTIME };
        let mut session = artifact.load_on(executor);
        for _ in 0..3 {
            let sizes = Vec::from_iter(shape.iter().map(|it| it.unwrap_or_else(|| random.random_range(1..=5))));
            let x = Array::new(
                sizes.clone(),
                (0..sizes.iter().product()).map(|_: usize| random.random_range(-1.0f32..1.0)),
            );
            let found = session.call("forward", &[Tensor::F32 { shape: sizes.clone(), data: x.floats() }]);
            let found = found.unwrap_or_else(|error| panic!("{seed} at {sizes:?}: {error}: {steps:#?}"));
            for (found, expected) in found.values.into_iter().zip(reference.run(&[("x", &x)]).unwrap()) {
                let Value::Tensor(Tensor::F32 { shape, data }) = found else { panic!("no floats") };
                let is_near = data.iter().zip(expected.floats()).all(|(a, b)| (a - b).abs() < 1e-4 * b.abs().max(1.0));
                assert!(shape == expected.shape && is_near, "{seed} at {sizes:?}: {steps:#?}");
            }
        }
    }
}
