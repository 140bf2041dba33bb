#!/usr/bin/env python3
"""Write the cases with which a file from export_embedding.py is brought into a release.

usage: embedding_cases.py MODEL OUT.json
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from export_embedding import MAX_TOKENS, MeanPooled

PROSE = Path(__file__).parent / "benchmark" / "prose.txt"


def main(name: str, out: str) -> None:
    model, tokenizer = MeanPooled(name).eval(), transformers.AutoTokenizer.from_pretrained(name)
    passages = PROSE.read_text(encoding="utf-8").splitlines()
    cases = []
    for text in [*passages, *(passage.split(". ")[0] for passage in passages)]:
        batch = tokenizer(text, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        inputs = [batch["input_ids"], batch["attention_mask"]]
        with torch.no_grad():
            outputs = [model(*inputs).tolist()]
        cases.append({"name": text[:32], "inputs": [tensor.tolist() for tensor in inputs], "outputs": outputs})
    reference = f"transformers {transformers.__version__}, in fp32"
    Path(out).write_text(json.dumps({"version": 1, "reference": reference, "cases": cases}), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
