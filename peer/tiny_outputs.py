"""Runs tiny checkpoints through transformers and sentence-transformers, and saves them again.

usage: tiny_outputs.py WORK

Reads WORK/inputs.json (token ids by name) and WORK/original/NAME. Writes WORK/transformers.json (an embedding, or
the last token's logits, by name) and WORK/saved/NAME. xtask/tests/models/transformers.rs calls this.
"""

import json
import sys
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

DECODERS = ("llama", "qwen2", "qwen3")


def last_logits(original: Path, saved: Path, ids: torch.Tensor) -> torch.Tensor:
    model, report = AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32, output_loading_info=True)
    if any(report.values()):
        raise SystemExit(f"{original} does not hold the tensors that its configuration implies: {report}")
    model.save_pretrained(saved)
    PreTrainedTokenizerFast.from_pretrained(original).save_pretrained(saved)
    return model(ids).logits[0, -1]


def embedding(original: Path, saved: Path, ids: torch.Tensor) -> torch.Tensor:
    model = SentenceTransformer(str(original), device="cpu", model_kwargs={"dtype": torch.float32}).eval()
    model.save(str(saved), create_model_card=False)
    return model({"input_ids": ids, "attention_mask": torch.ones_like(ids)})["sentence_embedding"][0]


def main(work: Path) -> None:
    torch.set_grad_enabled(False)
    lines = []
    for name, ids in json.loads((work / "inputs.json").read_text()).items():
        original = work / "original" / name
        run = last_logits if AutoConfig.from_pretrained(original).model_type in DECODERS else embedding
        values = run(original, work / "saved" / name, torch.tensor([ids])).tolist()
        lines.append(f'"{name}": [{",".join(f"{value:.7g}" for value in values)}]')
    (work / "transformers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
