//! `.pte` files put together table by table, as another exporter might write them.

use modelcut_formats::tables::{program as pte, vulkan, xnnpack};
use planus::{Builder, WriteAsOffset};

/// The bytes of the one table that each program holds, which a kernel and its XNNPACK delegate share.
pub const TABLE_BYTES: u64 = 64;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub version: u32,
    pub kernels: Vec<String>,
    pub vulkan: Vec<String>,
    /// With any, a fully-connected node comes first.
    pub xnnpack: Vec<xnnpack::NodeKind>,
    pub other_backends: Vec<String>,
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

impl Program {
    pub fn bytes(&self) -> Vec<u8> {
        self.changed(|_| {})
    }

    pub fn changed(&self, change: impl Fn(&mut pte::Program)) -> Vec<u8> {
        let mut blobs = Vec::new();
        blobs.extend((!self.xnnpack.is_empty()).then(|| ("XnnpackBackend", self.xnnpack_blob())));
        blobs.extend((!self.vulkan.is_empty()).then(|| ("VulkanBackend", self.vulkan_blob())));
        blobs.extend(self.other_backends.iter().map(|id| (id.as_str(), vec![7; 5])));

        let (mut data, mut delegates) = (vec![1; TABLE_BYTES as usize], Vec::new());
        let mut segments = vec![pte::Segment { offset: 0, size: TABLE_BYTES }];
        for (id, blob) in blobs {
            let processed = pte::DelegateData { location: pte::DataLocation::Segment, index: segments.len() as u32 };
            delegates.push(pte::Delegate {
                id: Some(id.to_owned()),
                processed: Some(processed.into()),
                ..Default::default()
            });
            segments.push(pte::Segment { offset: data.len() as u64, size: blob.len() as u64 });
            data.extend(blob);
        }
        let mut program = pte::Program {
            version: self.version,
            execution_plan: Some(vec![pte::ExecutionPlan { delegates: Some(delegates), ..self.method() }]),
            segments: Some(segments),
            constant_segment: Some(pte::SegmentParts { segment_index: 0, offsets: Some(vec![0, 0]) }.into()),
            named_data: Some(vec![pte::NamedSegment { key: Some("table".to_owned()), segment_index: 0 }]),
            ..Default::default()
        };
        change(&mut program);
        // Every offset in the tables is relative, so they can move behind a header.
        let tables = Builder::new().finish(program, None).to_vec();
        let size = (40 + tables.len() as u64).to_le_bytes();
        let root = (40 + root(&tables)).to_le_bytes();
        [&root[..], b"ET12eh00", &32u32.to_le_bytes(), &size, &size, &(data.len() as u64).to_le_bytes(), &tables, &data]
            .concat()
    }

    fn method(&self) -> pte::ExecutionPlan {
        let value = |tensor: pte::Tensor| pte::Value { val: Some(pte::ValueKind::Tensor(tensor.into())) };
        let input = pte::Tensor {
            scalar_type: 4,
            sizes: Some(vec![1, 9]),
            dim_order: Some(vec![0, 1]),
            shape_dynamism: pte::Dynamism::DynamicBound,
            ..Default::default()
        };
        let table = pte::Tensor {
            scalar_type: 6,
            sizes: Some(vec![4, 4]),
            data_buffer_idx: 1,
            shape_dynamism: pte::Dynamism::Static,
            ..input.clone()
        };
        let operator = |kernel: &String| {
            let (name, overload) = kernel.split_once('.').unwrap_or((kernel, ""));
            pte::Operator { name: Some(name.to_owned()), overload: Some(overload.to_owned()) }
        };
        let call = |op_index| pte::Instruction {
            instr_args: Some(pte::Call::KernelCall(pte::KernelCall { op_index, args: Some(vec![1, 0]) }.into())),
        };
        let chain =
            pte::Chain { instructions: Some((0..self.kernels.len() as i32).map(call).collect()), ..Default::default() };
        pte::ExecutionPlan {
            name: Some("forward".to_owned()),
            values: Some(vec![value(input), value(table)]),
            inputs: Some(vec![0]),
            outputs: Some(Vec::new()),
            chains: Some(vec![chain]),
            operators: Some(self.kernels.iter().map(operator).collect()),
            non_const_buffer_sizes: Some(vec![0, 72]),
            ..Default::default()
        }
    }

    fn xnnpack_blob(&self) -> Vec<u8> {
        let linear =
            xnnpack::NodeKind::XnnFullyConnected(xnnpack::FullyConnected { filter_id: 3, ..Default::default() }.into());
        let node = |kind| xnnpack::Node { xnode_union: Some(kind), ..Default::default() };
        let filter = xnnpack::Tensor {
            datatype: xnnpack::Datatype::Fp32,
            dims: Some(vec![4, 4]),
            constant_buffer_idx: 1,
            id_out: 3,
            ..Default::default()
        };
        let named = xnnpack::Constant { offset: u64::MAX, size: TABLE_BYTES, named_key: Some("table".to_owned()) };
        let graph = xnnpack::Graph {
            xnodes: Some([linear].into_iter().chain(self.xnnpack.clone()).map(node).collect()),
            xvalues: Some(vec![xnnpack::Value {
                xvalue_union: Some(xnnpack::ValueKind::XnnTensorValue(filter.into())),
            }]),
            constant_data: Some(vec![xnnpack::Constant::default(), named]),
            ..Default::default()
        };
        blob(b"XH00", b"XN01", graph)
    }

    fn vulkan_blob(&self) -> Vec<u8> {
        let call = |name: &String| vulkan::OperatorCall { name: Some(name.clone()), ..Default::default() };
        let named = vulkan::Constant { offset: u64::MAX, length: TABLE_BYTES, named_key: Some("table".to_owned()) };
        blob(
            b"VH00",
            b"VK00",
            vulkan::Graph {
                chain: Some(self.vulkan.iter().map(call).collect()),
                constants: Some(vec![named]),
                ..Default::default()
            },
        )
    }
}

fn root(tables: &[u8]) -> u32 {
    u32::from_le_bytes(tables[..4].try_into().unwrap())
}

/// A FlatBuffer whose identifier follows its root offset.
pub fn identified(identifier: &[u8; 4], tables: &[u8]) -> Vec<u8> {
    [&(8 + root(tables)).to_le_bytes()[..], identifier, tables].concat()
}

fn blob<T>(magic: &[u8; 4], identifier: &[u8; 4], graph: impl WriteAsOffset<T>) -> Vec<u8> {
    let graph = identified(identifier, Builder::new().finish(graph, None));
    let places = [32, graph.len() as u32, 32 + graph.len() as u32].map(u32::to_le_bytes).concat();
    [&[0; 4][..], magic, &[30, 0], &places, &[0; 10], &graph].concat()
}
