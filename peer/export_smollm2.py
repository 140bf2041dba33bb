#!/usr/bin/env python3
"""Export a SmolLM2 model as XNNPACK 8da4w (group 32, int8 table) with the official export_llm.

usage: export_smollm2.py MODEL OUT.pte

The result calls llama:: kernels, so it runs only through the Python bindings.
"""

import json
import os
import subprocess
import sys
import tempfile

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

RENAMES = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}
PARAMS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "n_layers": "num_hidden_layers",
    "norm_eps": "rms_norm_eps",
    "rope_theta": "rope_theta",
    "vocab_size": "vocab_size",
}
FIXED = {"ffn_dim_multiplier": 1, "use_scaled_rope": False, "use_hf_rope": False, "attention_qkv_bias": False}


def meta_checkpoint(model: str) -> dict[str, torch.Tensor]:
    """The weights under the names export_llm wants, with RoPE pairs interleaved."""
    weights = {}
    for name, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        if "q_proj" in name or "k_proj" in name:
            tensor = tensor.view(-1, 2, 32, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
        for old, new in RENAMES.items():
            name = name.replace(old, new)
        weights[name] = tensor
    return weights | {"output.weight": weights["tok_embeddings.weight"]}


def main(model: str, out: str) -> None:
    with open(hf_hub_download(model, "config.json")) as file:
        config = json.load(file)
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(meta_checkpoint(model), f"{scratch}/model.pth")
        with open(f"{scratch}/params.json", "w") as file:
            json.dump(FIXED | {ours: config[theirs] for ours, theirs in PARAMS.items()}, file)
        settings = {
            "base.model_class": "smollm2",
            "base.checkpoint": "model.pth",
            "base.params": "params.json",
            "base.metadata": """'{"get_bos_id":1,"get_eos_ids":[2]}'""",
            "model.use_kv_cache": True,
            "model.use_sdpa_with_kv_cache": True,
            "model.dtype_override": "fp32",
            "quantization.qmode": "8da4w",
            "quantization.group_size": 32,
            "quantization.embedding_quantize": "'8,0'",
            "backend.xnnpack.enabled": True,
            "backend.xnnpack.extended_ops": True,
            "export.max_seq_length": 512,
            "export.max_context_length": 2048,
            "export.output_name": os.path.abspath(out),
        }
        command = [sys.executable, "-m", "executorch.extension.llm.export.export_llm"]
        subprocess.run(command + [f"++{key}={value}" for key, value in settings.items()], cwd=scratch, check=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
