"""Both sides' files in the official Python runtime, on one thread: their speed, and their distance from PyTorch."""

import importlib
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from accuracy import Embeddings, Predictions, Program, feed
from executorch.extension.pybindings import portable_lib
from exports import (
    DECODER,
    EMBEDDER,
    EMBEDDER_PRECISIONS,
    EMBEDDER_TOKENS,
    UNSEEN_DECODER,
    UNSEEN_EMBEDDER,
    Bench,
    Model,
)
from graphs import GRAPHS

# Only after `portable_lib`: in the other order, prefill is several times slower. The peer's decoder needs the second.
importlib.import_module("executorch.kernels.quantized")
importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = importlib.import_module("onnxruntime")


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


def in_onnx_runtime(session: Program, call: list[torch.Tensor]) -> list[Any]:
    return session.run(None, {session.get_inputs()[0].name: call[0].numpy()})


class Race:
    def __init__(self, bench: Bench, passages: list[str]) -> None:
        self.bench, self.work, self.report, self.passages = bench, bench.work, bench.report, passages

    def load(self, stem: str) -> Program:
        portable_lib._unsafe_reset_threadpool(1)
        return portable_lib._load_for_executorch(str(self.work / f"{stem}.pte"))

    def megabytes(self, stem: str) -> float:
        return (self.work / f"{stem}.pte").stat().st_size / 1e6

    def embedder(self, model: Model = EMBEDDER, aims: tuple[str, ...] = ("speed", "size")) -> None:
        texts = Embeddings(model, self.passages)

        def compare(name: str, ours: Program, peer: Program, floors: tuple[float, float], goal: str) -> None:
            cosines = [texts.cosines(program) for program in [ours, peer]]
            verdict = self.report.judge(goal, cosines[0][0] >= floors[0] and cosines[0][1] >= floors[1])
            cells = [f"{mean:.5f} / {least:.5f}" for mean, least in cosines]
            self.report.row(f"{name} cosine, mean / min of {len(texts.inputs)}", *cells, "", verdict)

        for precision in EMBEDDER_PRECISIONS:
            name = f"{model.name} {precision}"
            ours, peer = (self.load(f"{model.stem}_{precision}{whose}") for whose in ["", "_peer"])
            for length, goal in [(16, 1), (64, 1), (254, 1.25)]:
                self.race(f"{name} at {length} tokens", ours, peer, [texts.call(length)], 30, goal)
            floors = {"fp32": (0.99999, 0.99999), "int8": (0.99, 0.99), "8da4w": (0.98, 0.94)}[precision]
            compare(name, ours, peer, floors, f"{floors[0]} / {floors[1]}")

        peer, size = self.load(f"{model.stem}_8da4w_peer"), self.megabytes(f"{model.stem}_8da4w_peer")
        mean, least = texts.cosines(peer)
        for aim in aims:
            floors_and_size = {"mean-cosine": mean, "min-cosine": least, "max-mb": size}
            stem = self.bench.tune(model, aim, floors_and_size | {"max-tokens": EMBEDDER_TOKENS})
            ours, name, is_fast = self.load(stem), f"{model.name} for {aim}", aim == "speed"
            self.report.cost(f"{name}, MB", self.megabytes(stem), size, 1 if is_fast else 1 / 0.65)
            self.race(f"{name} at 254 tokens", ours, peer, [texts.call(254)], 30, 2 if is_fast else None)
            compare(name, ours, peer, (mean, least), "the peer's")

    def decoder(self) -> None:
        text = Predictions(DECODER, self.passages)
        ours, peer = self.load("decoder"), self.load("decoder_peer")
        for length, rounds in [(128, 9), (1920, 1)]:
            self.race(
                f"SmolLM2 8da4w prefill of {length} tokens", ours, peer, feed(text.context, 0, length), rounds, 1.4
            )
        self.decode("SmolLM2 8da4w", ours, peer, text, (1, 2))
        floor, name = text.divergence(peer), f"SmolLM2 8da4w KL divergence over {len(text.calls)} tokens"
        self.report.cost(f"{name}, uncalibrated", text.divergence(self.load("decoder_quick")), floor)
        self.report.cost("The same, calibrated", text.divergence(ours), floor, 5)
        for aim in ["speed", "size"]:
            self.tuned_decoder(DECODER, aim, peer, text, floor)

    def unseen(self) -> None:
        self.embedder(UNSEEN_EMBEDDER, ("speed",))
        text, peer = Predictions(UNSEEN_DECODER, self.passages), self.load(f"{UNSEEN_DECODER.stem}_peer")
        self.tuned_decoder(UNSEEN_DECODER, "speed", peer, text, text.divergence(peer))

    def tuned_decoder(self, model: Model, aim: str, peer: Program, text: Predictions, floor: float) -> None:
        size, name = self.megabytes(f"{model.stem}_peer"), f"{model.name} for {aim}"
        stem = self.bench.tune(model, aim, {"max-kl": floor, "max-mb": size})
        ours = self.load(stem)
        self.report.cost(f"{name}, MB", self.megabytes(stem), size, 1 if aim == "speed" else 1 / 0.7)
        self.report.cost(f"{name}, KL divergence", text.divergence(ours), floor, 1)
        if aim == "speed":
            self.race(f"{name}, prefill of 128 tokens", ours, peer, feed(text.context, 0, 128), 9, 2)
            for call in feed(text.context, 128, 1920):
                ours.forward(call)
                peer.forward(call)
            self.decode(f"{name},", ours, peer, text, (1.5, 4))

    def decode(self, name: str, ours: Program, peer: Program, text: Predictions, goals: tuple[float, float]) -> None:
        """Both have read the context."""
        for position, goal in zip([1920, 128], goals[::-1], strict=True):
            self.race(
                f"{name} decode at position {position}",
                ours,
                peer,
                feed(text.context, position, position + 1),
                50,
                goal,
            )

    def race(self, name: str, ours: Program, peer: Program, calls: list[Any], rounds: int, goal: float | None) -> None:
        our_time, peer_time = in_turns([ours.forward, peer.forward], calls, rounds)
        self.report.cost(f"{name}, ms", our_time, peer_time, goal)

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

    def gemma3n(self) -> None:
        # The last id has no row of its own among the embeddings for each layer.
        program, tokens = self.load("gemma3n"), torch.tensor([2, 105, 262143, 262399])
        at_once = program.forward(feed(tokens, 0, 4)[0])[0].clone()
        program.forward(feed(tokens, 0, 3)[0])
        cosine = torch.cosine_similarity(at_once, program.forward(feed(tokens, 3, 4)[0])[0]).item()
        name = "Generated Gemma 3n E2B: cosine of its logits for a prompt read at once and in two calls"
        self.report.row(name, f"{cosine:.3f}", "", "", self.report.judge("over 0.9", cosine > 0.9))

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
