"""Sharded bf16 checkpoints of random weights, with the dimensions of real models."""

import json
import math
import random
import struct
from dataclasses import dataclass
from pathlib import Path

SHARDS = 4
POOL = 1 << 21

Shapes = dict[str, list[int]]


@dataclass
class Design:
    shapes: Shapes
    files: dict[str, dict]

    def write(self, folder: Path) -> int:
        """Returns the number of parameters."""
        folder.mkdir(exist_ok=True)
        source = random.Random(1)
        # Drawing billions of numbers would take an hour, so matrices are cut from a pool at random places.
        # It grows in place: a child's peak memory starts from this process's.
        pool = bytearray()
        for _ in range(POOL):
            pool += bf16(source.gauss(0, 0.01))

        tensors, weight_map = list(self.shapes.items()), {}
        for shard in range(SHARDS):
            name, header, end = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors", {}, 0
            for tensor, shape in tensors[shard::SHARDS]:
                start, end = end, end + 2 * math.prod(shape)
                header[tensor] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
                weight_map[tensor] = name
            with (folder / name).open("wb") as file:
                text = json.dumps(header).encode()
                file.write(struct.pack("<Q", len(text)) + text)
                for tensor, shape in tensors[shard::SHARDS]:
                    if len(shape) < 2:
                        file.write(bf16(constant(tensor)) * math.prod(shape))
                        continue
                    for _ in range(math.prod(shape[:-1])):
                        start = 2 * source.randrange(POOL - shape[-1])
                        file.write(pool[start : start + 2 * shape[-1]])

        for name, contents in (self.files | {"model.safetensors.index.json": {"weight_map": weight_map}}).items():
            (folder / name).write_text(json.dumps(contents))
        return sum(math.prod(shape) for _, shape in tensors)


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def constant(tensor: str) -> float:
    """Of a gain or a bound. Gemma 3n and 4 do not scale their scores down, so their queries must be small."""
    return {"_min": -8, "_max": 8}.get(tensor[-4:], 0.1 if "q_norm" in tensor else 1)


def weights(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}.weight": shape for name, shape in shapes.items()}


def linears(width: int, queries: int, keys: int, inner: int) -> Shapes:
    return {
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, queries],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }


def llama_3b() -> Design:
    vocabulary, width, inner, layers, heads, key_heads = 128256, 3072, 8192, 28, 24, 8
    layer = linears(width, width, width // heads * key_heads, inner)
    layer |= {"input_layernorm": [width], "post_attention_layernorm": [width]}
    shapes = weights("model", {"embed_tokens": [vocabulary, width], "norm": [width]})
    for index in range(layers):
        shapes |= weights(f"model.layers.{index}", layer)
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "eos_token_id": 128001,
    }
    return Design(shapes, {"config.json": config})


def gemma_norms(width: int, head: int) -> Shapes:
    places = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
    return {f"{place}_layernorm": [width] for place in places} | {f"self_attn.{side}_norm": [head] for side in "qk"}


def gemma_4_e2b() -> Design:
    """Without its audio tower, which is not exported."""
    vocabulary, width, inner, layers, shared, own = 262144, 1536, 6144, 35, 20, 256
    kinds = (["sliding_attention"] * 4 + ["full_attention"]) * 7
    tables = {
        "embed_tokens": [vocabulary, width],
        "embed_tokens_per_layer": [vocabulary, layers * own],
        "per_layer_model_projection": [layers * own, width],
        "per_layer_projection_norm": [own],
        "norm": [width],
    }
    shapes = weights("model.language_model", tables)
    for index, kind in enumerate(kinds):
        head, reuses = 512 if kind == "full_attention" else 256, index >= layers - shared
        layer = linears(width, 8 * head, head, inner * (1 + reuses)) | gemma_norms(width, head)
        layer = {name: shape for name, shape in layer.items() if not (reuses and name[10:12] in ("k_", "v_"))}
        layer |= {"per_layer_input_gate": [own, width], "per_layer_projection": [width, own]}
        prefix = f"model.language_model.layers.{index}"
        shapes |= weights(prefix, layer | {"post_per_layer_input_norm": [width]}) | {f"{prefix}.layer_scalar": [1]}

    eye, eye_inner, eye_layers = 768, 3072, 16
    shapes |= weights("model", {"embed_vision.embedding_projection": [width, eye]})
    shapes |= weights("model.vision_tower", {"patch_embedder.input_proj": [eye, 3 * 16 * 16]})
    shapes["model.vision_tower.patch_embedder.position_embedding_table"] = [2, 10240, eye]
    for index in range(eye_layers):
        prefix = f"model.vision_tower.encoder.layers.{index}"
        shapes |= weights(prefix, gemma_norms(eye, 64))
        for name, shape in linears(eye, eye, eye, eye_inner).items():
            shapes[f"{prefix}.{name}.linear.weight"] = shape
            shapes |= {f"{prefix}.{name}.{side}_{end}": [] for side in ["input", "output"] for end in ["min", "max"]}

    text = {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "layer_types": kinds,
        "num_attention_heads": 8,
        "num_key_value_heads": 1,
        "num_kv_shared_layers": shared,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 30.0,
        "max_position_embeddings": 131072,
        "eos_token_id": 1,
    }
    vision = {
        "hidden_size": eye,
        "intermediate_size": eye_inner,
        "num_hidden_layers": eye_layers,
        "num_attention_heads": 12,
        "use_clipped_linears": True,
    }
    config = {"model_type": "gemma4", "text_config": text, "vision_config": vision}
    return Design(shapes, {"config.json": config, "preprocessor_config.json": {"max_soft_tokens": 280}})


def gemma_3n_e2b() -> Design:
    """Without its towers, which are not exported."""
    vocabulary, own_vocabulary, width, inner, layers, own, streams, rank = 262400, 262144, 2048, 8192, 30, 256, 4, 64
    tables = {
        "embed_tokens": [vocabulary, width],
        "embed_tokens_per_layer": [own_vocabulary, layers * own],
        "per_layer_model_projection": [layers * own, width],
        "per_layer_projection_norm": [own],
        "norm": [width],
    }
    for end in ["altup_projections", "altup_unembed_projections"]:
        tables |= {f"{end}.{index}": [width, width] for index in range(streams - 1)}
    shapes = weights("model.language_model", tables)
    layer = linears(width, 8 * 256, 2 * 256, inner) | gemma_norms(width, 256)
    layer |= {
        "altup.modality_router": [streams, width],
        "altup.router_norm": [width],
        "altup.prediction_coefs": [streams * streams, streams],
        "altup.correction_coefs": [streams, streams],
        "laurel.linear_left": [rank, width],
        "laurel.linear_right": [width, rank],
        "laurel.post_laurel_norm": [width],
        "per_layer_input_gate": [own, width],
        "per_layer_projection": [width, own],
        "post_per_layer_input_norm": [width],
    }
    for index in range(layers):
        prefix = f"model.language_model.layers.{index}"
        shapes |= weights(prefix, layer) | {f"{prefix}.altup.correct_output_scale": [width]}

    text = {"intermediate_size": [inner] * layers, "num_hidden_layers": layers, "num_kv_shared_layers": 10}
    config = {"model_type": "gemma3n", "text_config": text | {"bos_token_id": 2, "eos_token_id": 1}}
    return Design(shapes, {"config.json": config} | byte_tokenizer())


def byte_tokenizer() -> dict[str, dict]:
    """For a file that holds its tokenizer. It has Gemma's first special tokens, and then a token for each byte."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>"]
    tokens = special + [f"<0x{byte:02X}>" for byte in range(256)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = {
        "added_tokens": [{"id": index, "content": token} | flags for index, token in enumerate(special)],
        "decoder": {"type": "ByteFallback"},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
    }
    template = "{{ bos_token }}{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    settings = {"bos_token": "<bos>", "eos_token": "<eos>", "chat_template": template}
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}
