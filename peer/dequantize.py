"""Has the library that made a quantized format turn a checkpoint back into floats. tiny_outputs.py calls this.

Each function takes the tensors of one layer, by what follows the layer's name, and the checkpoint's settings.
"""

# The libraries are not installed where types are checked, and each is imported only if its format comes up.
# ruff: noqa: ANN401

import importlib.metadata
import json
import runpy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Parts = dict[str, torch.Tensor]


def one_file(package: str, path: str) -> dict[str, Any]:
    """The rest of these packages no longer imports beside transformers."""
    return runpy.run_path(str(importlib.metadata.distribution(package).locate_file(path)))


def gptq(parts: Parts, settings: Any) -> torch.Tensor:
    inputs, outputs = len(parts["qweight"]) * 32 // settings["bits"], parts["qweight"].shape[1]
    kind = one_file("auto-gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]
    layer = kind(settings["bits"], settings["group_size"], inputs, outputs, bias=False, weight_dtype=torch.float32)
    layer.autogptq_cuda_available = False
    layer.load_state_dict(parts, strict=False)
    return layer(torch.eye(inputs)).T


def awq(parts: Parts, settings: Any) -> torch.Tensor:
    unpack = one_file("autoawq", "awq/utils/packing_utils.py")["dequantize_gemm"]
    return unpack(parts["qweight"], parts["qzeros"], parts["scales"], settings["bits"], settings["group_size"]).T


def compressed_tensors(parts: Parts, settings: Any) -> torch.Tensor:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    scheme = QuantizationScheme(**settings["config_groups"]["group_0"])
    return BaseCompressor.get_value_from_registry(settings["format"]).decompress(parts, scheme)["weight"]


def fp8(parts: Parts, _: Any) -> torch.Tensor:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    return Fp8Dequantize(None).convert(parts)["weight"]


def bitsandbytes(parts: Parts, _: Any) -> torch.Tensor:
    from bitsandbytes import functional

    if "SCB" in parts:
        return functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"])
    state = {name: tensor for name, tensor in parts.items() if name.startswith("weight.")}
    return functional.dequantize_4bit(parts["weight"], functional.QuantState.from_dict(state, torch.device("cpu")))


def mlx(parts: Parts, settings: Any) -> torch.Tensor:
    import mlx.core as mx

    arrays = [mx.array(parts[name].numpy()) for name in ("weight", "scales", "biases")]
    return torch.tensor(mx.dequantize(*arrays, group_size=settings["group_size"], bits=settings["bits"]).tolist())


def torchao(parts: Parts, _: Any) -> torch.Tensor:
    from torchao.quantization import IntxUnpackedToInt8Tensor

    levels, scales, zeros = (parts[f"_weight_{name}"] for name in IntxUnpackedToInt8Tensor.tensor_data_names)
    block = (1, levels.shape[1] // scales.shape[1])
    return IntxUnpackedToInt8Tensor(levels, scales, zeros, torch.int8, block, torch.float32, None).dequantize()


METHODS = {
    "awq": awq,
    "bitsandbytes": bitsandbytes,
    "compressed-tensors": compressed_tensors,
    "fp8": fp8,
    "gptq": gptq,
    "torchao": torchao,
    None: mlx,
}


def write_floats(folder: Path) -> None:
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    settings = config.pop("quantization", None) or config.pop("quantization_config")
    packed = [name for name, tensor in tensors.items() if tensor.dtype != torch.float32 and ".weight." not in name]
    for layer in {name.rsplit(".", 1)[0] for name in packed}:
        names = [name for name in tensors if name.startswith(f"{layer}.")]
        parts = {name.removeprefix(f"{layer}."): tensors.pop(name) for name in names}
        if "bias" in parts and parts["bias"].any():
            tensors[f"{layer}.bias"] = parts["bias"]
        weight = METHODS[settings.get("quant_method")](parts, settings.get(layer, settings))
        tensors[f"{layer}.weight"] = weight.contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
