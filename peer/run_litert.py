"""Runs two LiteRT-LM files of one model in turns on one thread, and prints their times and losses as JSON.

    python peer/run_litert.py MODEL PROSE OURS.litertlm PEER.litertlm

It needs `peer/requirements-litert.txt`. A loss is the mean log-probability that a token has less than in PyTorch.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import litert_lm
import torch
from transformers import AutoModelForCausalLM

ROUNDS = 7
DECODED = 32
# The last token of a prompt waits for the first step of decoding.
PROMPTS = [21, 129, 1025]


def score(engine: litert_lm.Engine, prompt: str, text: str) -> tuple[float, float, float]:
    """The log-probability of `text`, the milliseconds of the prefill, and those of decoding."""
    with engine.create_session(apply_prompt_template=False) as session:
        started = time.perf_counter()
        session.run_prefill([prompt])
        prefilled = time.perf_counter()
        [total] = session.run_text_scoring([text]).scores
        return total, 1000 * (prefilled - started), 1000 * (time.perf_counter() - prefilled)


def losses(model: str, engines: list[litert_lm.Engine], passages: list[str]) -> list[float]:
    exact = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    totals, count = [0.0 for _ in engines], 0
    for passage in passages:
        prompt, text = passage[: passage.index(" ")], passage[passage.index(" ") :]
        opening, rest = engines[0].tokenize(prompt), engines[0].tokenize(text)
        with torch.no_grad():
            logits = exact(torch.tensor([opening + rest])).logits[0, len(opening) - 1 : -1]
        expected = float(logits.log_softmax(-1)[range(len(rest)), rest].sum())
        totals = [total + expected - score(it, prompt, text)[0] for total, it in zip(totals, engines, strict=True)]
        count += len(rest)
    return [total / count for total in totals]


def times(engines: list[litert_lm.Engine], passages: list[str]) -> dict[str, list[float]]:
    tokens, found = engines[0].tokenize(" ".join(passages * 2)), {}
    for length in PROMPTS:
        prompt, text = (engines[0].detokenize(part) for part in [tokens[:length], tokens[length:][:DECODED]])
        rounds = [[score(engine, prompt, text) for engine in engines] for _ in range(ROUNDS if length < 200 else 3)]
        by_engine = list(zip(*rounds, strict=True))
        found[f"prefill of {length - 1} tokens"] = [statistics.median(it[1] for it in own) for own in by_engine]
        found[f"decode at position {length - 1}"] = [
            statistics.median(it[2] for it in own) / DECODED for own in by_engine
        ]
    return found


def main() -> None:
    model, prose, *files = sys.argv[1:]
    passages = [line for line in Path(prose).read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    backend = litert_lm.Backend.CPU(thread_count=1)
    engines = [litert_lm.Engine(file, backend=backend, cache_dir=":nocache") for file in files]
    print(json.dumps({"milliseconds": times(engines, passages), "loss": losses(model, engines, passages)}))


if __name__ == "__main__":
    main()
