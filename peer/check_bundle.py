"""Runs a release's files in ExecuTorch's official Python runtime, with nothing of modelcut in between.

usage: check_bundle.py DIR/TAG

An embedder is compared with sentence-transformers on the bundle's smoke texts, and held to the floors that
release.json records. A decoder must answer a question of over 700 tokens in upstream's TextLLMRunner, and stop.
The models must come from the Hugging Face hub.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch

# The order matters: with the quantized kernels imported first, prefill is several times slower.
from executorch.extension.pybindings import portable_lib  # isort: skip
import executorch.kernels.quantized  # noqa: F401  # isort: skip
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner  # isort: skip
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

Json = dict[str, Any]

PROMPT_TOKENS = 700
REPLY_TOKENS = 200
QUESTION, ANSWER = "What was the first bridge across the river made of?", "wood"


def report(variant: Json, passed: bool, detail: str) -> bool:
    print(f"{'pass' if passed else 'FAIL'}  {Path(variant['file']).name}: {detail}", flush=True)
    return passed


def check_embedder(root: Path, model: Json, suite: Json) -> list[bool]:
    original = SentenceTransformer(model["source"]["id"], revision=model["source"]["commit"], device="cpu")
    original.max_seq_length = suite["max_tokens"]
    texts = [case["text"] for case in suite["cases"] if "text" in case]
    expected = original.encode(texts, convert_to_tensor=True).double()
    inputs = [original.tokenizer(text, truncation=True, return_tensors="pt").input_ids for text in texts]

    results = []
    for variant in model["variants"]:
        program = portable_lib._load_for_executorch(str(root / variant["file"]))
        found = torch.cat([program.forward([ids, torch.ones_like(ids)])[0] for ids in inputs]).double()
        cosines = torch.cosine_similarity(found, expected)
        mean, least, floors = cosines.mean().item(), cosines.min().item(), variant["smoke"]["floors"]
        passed = least >= floors["min_cosine"] and mean >= floors.get("mean_cosine", 0)
        results.append(report(variant, passed, f"cosine to PyTorch {mean:.6f}, min {least:.6f}, {len(texts)} texts"))
    return results


def check_decoder(root: Path, model: Json, suite: Json) -> list[bool]:
    tokenizer = AutoTokenizer.from_pretrained(model["source"]["id"], revision=model["source"]["commit"])
    prompt, notes = "", ""
    while len(tokenizer.encode(prompt)) < PROMPT_TOKENS:
        notes += f"Note {notes.count('Note') + 1}: the library opens at nine and closes at five.\n"
        message = {"role": "user", "content": f"{notes}\n{suite['passage']['text']}\n{QUESTION}"}
        prompt = tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)

    results = []
    for variant in model["variants"]:
        runner = TextLLMRunner(str(root / variant["file"]), str(root / model["name"] / "tokenizer.json"))
        pieces: list[str] = []
        config = GenerationConfig(echo=False, temperature=0.0, max_new_tokens=REPLY_TOKENS)
        runner.generate(prompt, config, token_callback=pieces.append)
        reply = "".join(pieces)
        stopped = reply.endswith(tuple(tokenizer.convert_ids_to_tokens(suite["stop_tokens"])))
        detail = f"{len(tokenizer.encode(prompt))} prompt tokens, then {reply!r}"
        results.append(report(variant, stopped and ANSWER in reply.lower(), detail))
    return results


def main(root: Path) -> int:
    checks = {"text-embedding": check_embedder, "text-generation": check_decoder}
    results = []
    for model in json.loads((root / "release.json").read_text())["models"]:
        ((task, suite),) = json.loads((root / model["name"] / "smoke.json").read_text())["suite"].items()
        for variant in model["variants"]:
            if variant["backend"] != "xnnpack":
                untested = ", and it was released UNTESTED" if "untested" in variant else ""
                print(f"skip  {Path(variant['file']).name}: the Python runtime lacks its backend{untested}")
        model["variants"] = [variant for variant in model["variants"] if variant["backend"] == "xnnpack"]
        results += checks[task](root, model, suite)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
