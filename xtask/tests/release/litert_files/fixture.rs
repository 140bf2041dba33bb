//! A small `.litertlm` as other exporters lay one out, with its weights between its tables. It is not meant to run.

use modelcut_formats::litert::metadata::{Metadata, Token};
use modelcut_formats::tables::{litertlm, tflite};
use planus::Builder;
use prost::Message;

pub const PAGE: usize = 16_384;
pub const FULLY_CONNECTED: i32 = 9;

pub struct File {
    pub major: u32,
    pub metadata: Metadata,
    pub executor: Option<Vec<u8>>,
    /// Besides tokens, positions and a cache.
    pub inputs: Vec<&'static str>,
    pub cache: i32,
    /// Each is a builtin's number, its version, and a custom one's name.
    pub operators: Vec<(i32, i32, Option<&'static str>)>,
    pub items: Vec<(&'static str, &'static str)>,
    pub alignment: usize,
    /// Where the layer's bytes are, if not inside.
    pub layer_at: Option<u64>,
}

impl Default for File {
    fn default() -> Self {
        let (metadata, operators) =
            (Metadata { stop_tokens: vec![Token::of(2)], ..Metadata::default() }, vec![(FULLY_CONNECTED, 1, None)]);
        Self {
            major: 1,
            metadata,
            executor: None,
            inputs: vec!["mask"],
            cache: 64,
            operators,
            items: Vec::new(),
            alignment: PAGE,
            layer_at: None,
        }
    }
}

impl File {
    pub fn with(change: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut file = Self::default();
        change(&mut file);
        file.bytes()
    }

    /// A layer of 8 x 8 in blocks of four bits, and a head of 16 x 8 in int8.
    pub fn model(&self) -> Vec<u8> {
        let tensor = |shape: &[i32], dtype, buffer| tflite::Tensor {
            shape: Some(shape.to_vec()),
            dtype,
            buffer,
            ..Default::default()
        };
        let scaled = |tensor, quantization| tflite::Tensor { quantization: Some(Box::new(quantization)), ..tensor };
        let blocks = Some(tflite::Details::BlockwiseQuantization(Box::new(tflite::Blocks {
            scales: 0,
            zero_points: -1,
            block_size: 32,
        })));
        let rows =
            tflite::Quantization { scale: Some(vec![1.0; 16]), zero_point: Some(vec![0; 16]), ..Default::default() };
        let (mut subgraphs, mut signatures) = (Vec::new(), Vec::new());
        for (name, length) in [("prefill_8", 8), ("decode", 1)] {
            let mut tensors = vec![
                scaled(tensor(&[8, 8], 17, 1), tflite::Quantization { details: blocks.clone(), ..Default::default() }),
                scaled(tensor(&[16, 8], 9, 2), rows.clone()),
                tensor(&[1, length, 8], 0, 0),
                tensor(&[1, length, 16], 0, 0),
                tensor(&[1, length], 2, 0),
                tensor(&[length], 2, 0),
                tensor(&[1, 1, self.cache, 8], 0, 0),
            ];
            tensors.extend(self.inputs.iter().map(|_| tensor(&[1, 1, length, self.cache], 6, 0)));
            let call = |inputs, output| tflite::Operator {
                inputs: Some(inputs),
                outputs: Some(vec![output]),
                ..Default::default()
            };
            let operators = Some(vec![call(vec![4, 0, -1], 2), call(vec![2, 1, -1], 3)]);
            subgraphs.push(tflite::Subgraph { tensors: Some(tensors), operators, ..Default::default() });
            let bind =
                |(name, tensor_index): (&&str, u32)| tflite::Binding { name: Some((*name).to_owned()), tensor_index };
            let inputs = ["tokens", "input_pos", "kv_cache_k_0"].iter().chain(&self.inputs).zip(4..).map(bind);
            signatures.push(tflite::Signature {
                inputs: Some(inputs.collect()),
                outputs: Some(vec![bind((&"logits", 3))]),
                signature_key: Some(name.to_owned()),
                subgraph_index: signatures.len() as u32,
                deprecated_tag: None,
            });
        }
        let code = |&(builtin_code, version, name): &(i32, i32, Option<&str>)| tflite::OperatorCode {
            builtin_code,
            version,
            custom_code: name.map(str::to_owned),
            deprecated_builtin_code: 0,
        };
        let inside = |length| tflite::Buffer { data: Some(vec![1; length]), ..Default::default() };
        let layer = self.layer_at.map_or_else(|| inside(32), |offset| tflite::Buffer { data: None, offset, size: 32 });
        identified(
            Builder::new(),
            tflite::Model {
                version: 3,
                operator_codes: Some(self.operators.iter().map(code).collect()),
                subgraphs: Some(subgraphs),
                buffers: Some(vec![tflite::Buffer::default(), layer, inside(128)]),
                signature_defs: Some(signatures),
                ..Default::default()
            },
        )
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut contents = vec![(5, self.metadata.encode_to_vec()), (4, b"pieces".to_vec())];
        contents.extend(self.executor.clone().map(|executor| (9, executor)).into_iter().chain([(3, self.model())]));
        let item = |&(key, value): &(&str, &str)| litertlm::Item {
            key: Some(key.to_owned()),
            value: Some(litertlm::ItemValue::StringValue(Box::new(litertlm::Text { value: Some(value.to_owned()) }))),
        };
        let (mut file, mut sections) = (vec![0; 512], Vec::new());
        for (data_type, bytes) in contents {
            file.resize(file.len().next_multiple_of(self.alignment), 0);
            let (begin_offset, is_model) = (file.len() as u64, data_type == 3);
            let length = self.layer_at.filter(|_| is_model).map_or(bytes.len() as u64, |offset| offset + 32);
            let items = is_model.then(|| self.items.iter().map(item).collect());
            sections.push(litertlm::Section { items, begin_offset, end_offset: begin_offset + length, data_type });
            file.extend(bytes);
        }
        let section_metadata = Some(Box::new(litertlm::Sections { objects: Some(sections) }));
        let tables = Builder::new().finish(litertlm::Header { section_metadata, system_metadata: None }, None).to_vec();
        let version = [self.major, 7, 0, 0].map(u32::to_le_bytes).concat();
        let header = [&b"LITERTLM"[..], &version, &(32 + tables.len() as u64).to_le_bytes(), &tables].concat();
        file[..header.len()].copy_from_slice(&header);
        file
    }
}

/// With `TFL3` after the root's offset.
pub fn identified<T>(mut builder: Builder, root: impl planus::WriteAsOffset<T>) -> Vec<u8> {
    let (offset, rest) = builder.finish(root, None).split_first_chunk().unwrap();
    [&(u32::from_le_bytes(*offset) + 4).to_le_bytes()[..], b"TFL3", rest].concat()
}
