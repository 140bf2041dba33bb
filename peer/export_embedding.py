#!/usr/bin/env python3
"""Export a sentence-embedding model with the official ExecuTorch toolchain, at its best.

usage: export_embedding.py MODEL BACKEND PRECISION OUT.pte
  BACKEND xnnpack | vulkan; PRECISION fp32 | fp16 | int8 | 8da4w

Tuned, so that the comparison is fair: eager attention, a float mask, an int8 word table
for quantized XNNPACK variants, and small texture limits on Vulkan.
"""

import sys

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from torchao import quantization as ao
from transformers import AutoModel

MAX_TOKENS = 256


class MeanPooled(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name, add_pooling_layer=False, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        mask = attention_mask.float()
        bias = ((mask - 1) * 1e4)[:, None, None, :].to(self.encoder.dtype)
        hidden = self.encoder(input_ids=input_ids, attention_mask=bias).last_hidden_state.float()
        weight = mask.unsqueeze(-1)
        return torch.nn.functional.normalize((hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9), dim=1)


def main(name: str, backend: str, precision: str, out: str) -> None:
    model = MeanPooled(name).eval()
    linear = {"int8": (torch.int8, ao.PerAxis(0)), "8da4w": (torch.int4, ao.PerGroup(32))}.get(precision)
    if linear:
        ao.quantize_(
            model, ao.Int8DynamicActivationIntxWeightConfig(weight_dtype=linear[0], weight_granularity=linear[1])
        )
    config = None
    if backend == "vulkan":
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        options = {"require_dynamic_shapes": True, "force_fp16": precision == "fp16", "small_texture_limits": True}
        partitioner = VulkanPartitioner(options)
    else:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        partitioner = XnnpackPartitioner()
        if precision == "fp16":
            model = model.half()
        if linear:
            model.encoder.embeddings.word_embeddings.padding_idx = None  # else the table is not fused
            table = ao.IntxWeightOnlyConfig(weight_dtype=torch.int8, granularity=ao.PerAxis(0))
            ao.quantize_(model, table, lambda _, path: path.endswith("word_embeddings"))
            config = ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True)

    tokens = torch.export.Dim("tokens", min=1, max=MAX_TOKENS)
    example = tuple(torch.ones(1, MAX_TOKENS, dtype=torch.long) for _ in range(2))
    with torch.no_grad():
        program = torch.export.export(model, example, dynamic_shapes=({1: tokens}, {1: tokens}))
    with open(out, "wb") as file:
        to_edge_transform_and_lower(program, partitioner=[partitioner]).to_executorch(config).write_to_file(file)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
