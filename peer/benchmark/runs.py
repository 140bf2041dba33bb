"""Both sides' files in the official Python runtime, on one thread: their speed, and their distance from PyTorch."""

import importlib
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from executorch.extension.pybindings import portable_lib
from exports import DECODER, EMBEDDER, EMBEDDER_PRECISIONS
from graphs import GRAPHS
from report import Report
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

# Only after `portable_lib`: in the other order, prefill is several times slower. The peer's decoder needs the second.
importlib.import_module("executorch.kernels.quantized")
importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = importlib.import_module("onnxruntime")

Program = Any
CHUNK = 128
PASSAGE_TOKENS = 320


def in_turns(runners: list[Callable[[Any], object]], calls: list[Any], rounds: int) -> list[float]:
    """Each runner's median milliseconds for all of `calls`. They take turns, so that a slow moment hits them alike."""
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds + 1):
        for run, taken in zip(runners, times, strict=True):
            run(calls[0])
            started = time.perf_counter()
            for call in calls:
                run(call)
            taken.append(1000 * (time.perf_counter() - started))
    return [statistics.median(taken[1:]) for taken in times]


def milliseconds(programs: list[Program], calls: list[list[torch.Tensor]], rounds: int) -> list[float]:
    return in_turns([program.forward for program in programs], calls, rounds)


def in_onnx_runtime(session: Program, call: list[torch.Tensor]) -> list[Any]:
    return session.run(None, {session.get_inputs()[0].name: call[0].numpy()})


def feed(tokens: torch.Tensor, start: int, end: int, chunk: int = CHUNK) -> list[list[torch.Tensor]]:
    """The calls that give a decoder `tokens[start:end]`."""
    return [[tokens[None, at : min(at + chunk, end)], torch.tensor([at])] for at in range(start, end, chunk)]


@dataclass
class Race:
    work: Path
    passages: list[str]
    report: Report

    def load(self, stem: str) -> Program:
        portable_lib._unsafe_reset_threadpool(1)
        return portable_lib._load_for_executorch(str(self.work / f"{stem}.pte"))

    def embedder(self) -> None:
        model = SentenceTransformer(EMBEDDER, device="cpu")
        sentences = [sentence for passage in self.passages for sentence in passage.split(". ")]
        phrases = [" ".join(sentence.split()[: 1 + index % 6]) for index, sentence in enumerate(sentences[::2])]
        texts = self.passages + sentences + phrases
        expected = model.encode(texts, convert_to_tensor=True)
        inputs = [model.tokenizer(text, truncation=True, return_tensors="pt").input_ids for text in texts]
        longest = max(inputs, key=torch.numel).repeat(1, 254)

        for precision in EMBEDDER_PRECISIONS:
            programs = [self.load(f"embedder_{precision}{whose}") for whose in ["", "_peer"]]
            for length, goal in [(16, 1), (64, 1), (254, 1.25)]:
                ids = longest[:, :length].contiguous()
                ours, peer = milliseconds(programs, [[ids, torch.ones_like(ids)]], 30)
                self.report.cost(f"MiniLM {precision} at {length} tokens, ms", ours, peer, goal)

            found = [torch.cat([p.forward([ids, torch.ones_like(ids)])[0] for ids in inputs]) for p in programs]
            cosines = [torch.cosine_similarity(embeddings.double(), expected.double()) for embeddings in found]
            mean, least = {"fp32": (0.99999, 0.99999), "int8": (0.99, 0.99), "8da4w": (0.98, 0.94)}[precision]
            verdict = self.report.judge(
                f"{mean} / {least}", bool(cosines[0].mean() >= mean and cosines[0].min() >= least)
            )
            cells = [f"{values.mean():.5f} / {values.min():.5f}" for values in cosines]
            self.report.row(f"MiniLM {precision} cosine, mean / min of {len(texts)}", *cells, "", verdict)

    @torch.no_grad()
    def decoder(self) -> None:
        tokenizer = AutoTokenizer.from_pretrained(DECODER)
        passages = [torch.tensor(tokenizer.encode(passage)[:PASSAGE_TOKENS]) for passage in self.passages]
        programs = [self.load("decoder"), self.load("decoder_peer")]

        tokens = torch.cat(passages).repeat(2048)[:2048]
        for length, rounds in [(128, 9), (1920, 1)]:
            ours, peer = milliseconds(programs, feed(tokens, 0, length), rounds)
            self.report.cost(f"SmolLM2 prefill of {length} tokens, ms", ours, peer, 1.4)
        for position, goal in [(128, 1), (1920, 2)]:
            ours, peer = milliseconds(programs, feed(tokens, position, position + 1), 50)
            self.report.cost(f"SmolLM2 decode at position {position}, ms", ours, peer, goal)

        model = AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)
        expected = torch.cat([model(passage[None]).logits[0] for passage in passages]).log_softmax(-1)
        calls = [call for passage in passages for call in feed(passage, 0, len(passage), 1)]

        def divergence(program: Program) -> float:
            found = torch.cat([program.forward(call)[0].view(1, -1) for call in calls]).log_softmax(-1)
            return float((expected.exp() * (expected - found)).sum(-1).mean())

        ours, peer, quick = map(divergence, [*programs, self.load("decoder_quick")])
        self.report.cost(f"SmolLM2 KL divergence over {len(calls)} tokens, uncalibrated", quick, peer)
        self.report.cost("The same, calibrated", ours, peer, 2)

    def large(self) -> None:
        call = feed(torch.tensor([5, 128255, 70000]), 0, 3)[0]
        small, wide = (self.load(f"large_{precision}").forward(call)[0] for precision in ["8da4w", "fp16"])
        cosine = torch.cosine_similarity(small, wide).item()
        # Unrelated logits score about 0, so this shows that the bytes past 4 GB are the right ones.
        verdict = self.report.judge("over 0.5", cosine > 0.5)
        self.report.row("Generated model, cosine of 8da4w to fp16 logits", f"{cosine:.3f}", "", "", verdict)

    def gemma(self) -> None:
        program = self.load("gemma")

        def call(method: str, *inputs: torch.Tensor) -> torch.Tensor:
            return program.run_method(method, list(inputs))[0].clone()

        # The highest id lies more than 2 GB into its table.
        words, start = call("token_embedding", torch.tensor([[2, 105, 262143]])), torch.tensor([0])
        started = time.perf_counter()
        seen = call("vision_encoder", 255 * torch.rand(1, 3, 768, 768, generator=torch.Generator().manual_seed(1)))
        shown = call("text_decoder", torch.cat([words, seen, words], 1), start)
        seconds = time.perf_counter() - started
        name = f"Generated Gemma 4 E2B: cosine of its logits with and without an image ({seconds:.0f} s)"
        cosine = torch.cosine_similarity(shown, call("text_decoder", torch.cat([words, words], 1), start)).item()
        self.report.row(name, f"{cosine:.3f}", "", "", self.report.judge("finite, under 0.99", cosine < 0.99))

    def graphs(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        for graph in GRAPHS:
            original = partial(in_onnx_runtime, onnxruntime.InferenceSession(self.work / f"{graph.stem}.onnx", options))
            files = [self.load(stem).forward for stem in [graph.stem, f"{graph.stem}_peer"]]
            # A file that missed its task's floors was not released, and its speed counts for nothing.
            released = [self.load(path.stem) for path in self.work.glob(f"{graph.model}_int8.pte")]
            call = [torch.rand([int(size) for size in graph.shape.split("x")], generator=torch.manual_seed(1))]
            rounded = [partial(program.run_method, graph.method) for program in released]
            ours, peer, onnx, *int8 = in_turns([*files, original, *rounded], [call], 11)
            self.report.cost(f"{graph.name} fp32 at {graph.shape}, ms", ours, peer, 1)
            self.report.cost("The same (peer: ONNX Runtime on the original), ms", ours, onnx)
            for taken in int8:
                self.report.cost("The same in int8, ms", taken, onnx, 2)
            errors = [float((file(call)[0] - torch.from_numpy(original(call)[0])).abs().max()) for file in files]
            verdict = self.report.judge("under 1e-3", errors[0] < 1e-3)
            self.report.row("Largest fp32 difference from ONNX Runtime", *(f"{it:.1e}" for it in errors), "", verdict)
