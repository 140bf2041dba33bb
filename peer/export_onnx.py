#!/usr/bin/env python3
"""Export an ONNX graph by the official route: to PyTorch with onnx2torch, and then to XNNPACK in fp32.

usage: export_onnx.py MODEL.onnx SHAPE OUT.pte
  SHAPE is that of the one input, as in 1x3x224x224

The graph is first simplified at that shape by ONNX Runtime, since onnx2torch takes neither `auto_pad` nor arithmetic on
shapes that `torch.export` could follow. That also folds its constants and batch norms, which favours this side.
"""

import os
import sys
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnx2torch
import onnxruntime
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower


def simplified(path: str, shape: list[int]) -> onnx.ModelProto:
    model = onnx.load(path)
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dim.dim_value = size
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{folder}/simplified.onnx"
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


def pad_explicitly(graph: onnx.GraphProto) -> None:
    """Puts a `Pad` before each node with `auto_pad`. Those here have a stride of 1, and their pools follow a `Relu`."""
    nodes = []
    for node in graph.node:
        attributes = {it.name: it for it in node.attribute}
        if "auto_pad" in attributes and attributes["auto_pad"].s == b"SAME_UPPER":
            totals = [size - 1 for size in attributes["kernel_shape"].ints]
            pads = [0, 0, *(it // 2 for it in totals), 0, 0, *(it - it // 2 for it in totals)]
            name = f"{node.output[0]}.padded"
            graph.initializer.append(onnx.helper.make_tensor(f"{name}.pads", onnx.TensorProto.INT64, [8], pads))
            nodes.append(onnx.helper.make_node("Pad", [node.input[0], f"{name}.pads"], [name]))
            node.input[0], attributes["auto_pad"].s = name, b"NOTSET"
        nodes.append(node)
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def main(path: str, shape: str, out: str) -> None:
    sizes = [int(size) for size in shape.split("x")]
    model = simplified(path, sizes)
    pad_explicitly(model.graph)
    example = (torch.zeros(sizes),)
    with torch.no_grad():
        # Its modules read sizes from constant tensors, which only a trace turns into numbers.
        traced = torch.fx.experimental.proxy_tensor.make_fx(
            onnx2torch.convert(model).eval(), pre_dispatch=True, _error_on_data_dependent_ops=False
        )(*example)
        traced.graph.eliminate_dead_code()
        traced.recompile()
        program = torch.export.export(traced, example)
    config = EdgeCompileConfig(_check_ir_validity=False)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()], compile_config=config)
    with open(out, "wb") as file:
        lowered.to_executorch().write_to_file(file)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
