"""A sharded bf16 checkpoint of random weights, with the dimensions of Llama 3.2 3B."""

import json
import math
import random
import struct
from pathlib import Path

VOCABULARY, WIDTH, INNER, LAYERS, HEADS, KEY_HEADS = 128256, 3072, 8192, 28, 24, 8
SHARDS = 4
POOL = 1 << 21


def shapes() -> dict[str, list[int]]:
    keys = WIDTH // HEADS * KEY_HEADS
    layer = {
        "input_layernorm": [WIDTH],
        "self_attn.q_proj": [WIDTH, WIDTH],
        "self_attn.k_proj": [keys, WIDTH],
        "self_attn.v_proj": [keys, WIDTH],
        "self_attn.o_proj": [WIDTH, WIDTH],
        "post_attention_layernorm": [WIDTH],
        "mlp.gate_proj": [INNER, WIDTH],
        "mlp.up_proj": [INNER, WIDTH],
        "mlp.down_proj": [WIDTH, INNER],
    }
    named = {f"layers.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()}
    named |= {"embed_tokens": [VOCABULARY, WIDTH], "norm": [WIDTH]}
    return {f"model.{name}.weight": shape for name, shape in named.items()}


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def write_checkpoint(folder: Path) -> int:
    """Returns the number of parameters."""
    folder.mkdir(exist_ok=True)
    source = random.Random(1)
    # Drawing billions of numbers would take an hour, so matrices are cut from a pool at random places.
    pool = bytearray()
    for _ in range(POOL):
        pool += bf16(source.gauss(0, 0.01))

    tensors, weight_map = list(shapes().items()), {}
    for shard in range(SHARDS):
        name, header, end = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors", {}, 0
        for tensor, shape in tensors[shard::SHARDS]:
            start, end = end, end + 2 * math.prod(shape)
            header[tensor] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
            weight_map[tensor] = name
        with (folder / name).open("wb") as file:
            text = json.dumps(header).encode()
            file.write(struct.pack("<Q", len(text)) + text)
            for _, shape in tensors[shard::SHARDS]:
                if len(shape) == 1:
                    file.write(bf16(1) * shape[0])
                    continue
                for _ in range(shape[0]):
                    start = 2 * source.randrange(POOL - shape[1])
                    file.write(pool[start : start + 2 * shape[1]])

    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "eos_token_id": 128001,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return sum(math.prod(shape) for _, shape in tensors)
