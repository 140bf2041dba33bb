"""GGUF files against those of llama.cpp's own converter and quantizer: the time to make them, and their quality."""

import inspect
import json
import re
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from exports import DECODER, PEER, Bench, Command, Cost, measure, typical

FILES = ["config.json", "generation_config.json", "*token*.json", "model.safetensors"]
CONTEXT = 512
CHUNKS = 8
WINDOW = ["--ctx-size", str(CONTEXT), "--batch-size", str(CONTEXT), "--device", "none"]
PASSAGES = PEER.parent / "exporter/src/calibrate/passages.txt"
PROGRAMS = ["llama-quantize", "llama-perplexity", "llama-imatrix"]


@dataclass
class Converter:
    bench: Bench
    source: Path
    """llama.cpp's source, for `convert_hf_to_gguf.py`. Its programs come from the path."""
    text: Path | None

    def __post_init__(self) -> None:
        if not (self.source / "convert_hf_to_gguf.py").is_file():
            raise SystemExit(f"{self.source} has no convert_hf_to_gguf.py; name llama.cpp's source with --llama-cpp")
        if missing := [name for name in PROGRAMS if not shutil.which(name)]:
            raise SystemExit(f"{' and '.join(missing)} must be on the path")
        locate = (
            f"import huggingface_hub as hub; print(hub.snapshot_download({DECODER.id!r}, allow_patterns={FILES!r}))"
        )
        self.checkpoint = measure([sys.executable, "-c", locate]).output.strip()

    def file(self, name: str) -> Path:
        return self.bench.work / f"decoder_{name}.gguf"

    def export(self, precision: str) -> Command:
        options = ["--backend", "gguf", "--precision", precision, "--format", "json"]
        return [self.bench.modelcut, "export", self.checkpoint, *options, "-o", self.file(precision)]

    def convert(self) -> Command:
        script = self.source / "convert_hf_to_gguf.py"
        return [sys.executable, script, self.checkpoint, "--outtype", "f16", "--outfile", self.file("fp16_peer")]

    def quantize(self, precision: str, *options: str | Path) -> Command:
        return ["llama-quantize", *options, self.file("fp16_peer"), self.file(f"{precision}_peer"), precision.upper()]

    def gguf(self) -> None:
        ours, steps = typical(self.export("q8_0")), [typical(self.convert()), typical(self.quantize("q8_0"))]
        peer = Cost(sum(step.seconds for step in steps), max(step.megabytes for step in steps), "")
        self.bench.compare("SmolLM2 GGUF q8_0 export (peer: convert, quantize)", ours, peer, (10, None))
        self.sizes("q8_0", None)

    def perplexity(self) -> None:
        report = self.bench.report
        for command in [self.convert(), self.quantize("q4_0"), self.export("fp16")]:
            measure(command)
        self.calibrate("q4_0")
        self.sizes("q4_0", 1 / 1.02)

        exact, peer_exact, rounded, peer_rounded = map(self.score, ["fp16", "fp16_peer", "q4_0", "q4_0_peer"])
        verdict = report.judge("within 0.1%", abs(exact / peer_exact - 1) <= 0.001)
        report.row("SmolLM2 GGUF fp16 perplexity", f"{exact:.4f}", f"{peer_exact:.4f}", "", verdict)
        report.row("SmolLM2 GGUF q4_0 perplexity", f"{rounded:.4f}", f"{peer_rounded:.4f}", "", "")
        report.cost("The same, above the peer's fp16", rounded - peer_exact, peer_rounded - peer_exact, 1 / 0.7)

    def divergence(self) -> None:
        self.against_importance({"q4_k_m": 2})

    def mixes(self) -> None:
        self.against_importance({"q6_k": None, "q5_k_m": None, "iq4_nl": None})

    def against_importance(self, goals: dict[str, float | None]) -> None:
        """Each label's size and KL divergence from fp16, where the peer has an importance matrix."""
        measure(self.convert())
        importance, logits = self.importance(), self.bench.work / "decoder_fp16.logits"
        self.read("fp16_peer", "--kl-divergence-base", logits)
        for precision, goal in goals.items():
            measure(self.quantize(precision, "--imatrix", importance))
            self.calibrate(precision)
            self.sizes(precision, 1)
            options: Command = ["--kl-divergence", "--kl-divergence-base", logits]
            outputs = [self.read(name, *options) for name in [precision, f"{precision}_peer"]]
            ours, peer = (float(re.findall(r"Mean +KLD: +([\d.]+)", output)[0]) for output in outputs)
            self.bench.report.cost(f"SmolLM2 GGUF {precision} KL (peer: with an importance matrix)", ours, peer, goal)
        logits.unlink()

    def importance(self) -> Path:
        """From passages on many subjects, and from code, which is closer to the text that the files are judged on."""
        text, matrix = self.bench.work / "importance.txt", self.file("importance")
        text.write_text(PASSAGES.read_text(encoding="utf-8") + inspect.getsource(textwrap), encoding="utf-8")
        measure(["llama-imatrix", "--model", self.file("fp16_peer"), "--file", text, "-o", matrix, "--no-ppl", *WINDOW])
        return matrix

    def calibrate(self, precision: str) -> None:
        if json.loads(measure(self.export(precision)).output)["export"]["calibration"]["text"]["source"] != "sampled":
            raise SystemExit("the model was to be calibrated on its own words, and on no text that it is judged on")

    def sizes(self, precision: str, goal: float | None) -> None:
        ours, peer = (self.file(name).stat().st_size / 1e6 for name in [precision, f"{precision}_peer"])
        self.bench.report.cost(f"SmolLM2 GGUF {precision} file, MB", ours, peer, goal)

    def score(self, name: str) -> float:
        # It prints the perplexity so far after each chunk.
        return float(re.findall(r"\[\d+\]([\d.]+)", self.read(name))[-1])

    def read(self, name: str, *options: str | Path) -> str:
        text = self.text or self.bench.work / "python_reference.txt"
        if self.text is None:
            text.write_text("\n".join(topics[topic] for topic in sorted(topics)), encoding="utf-8")
        command: Command = ["llama-perplexity", "--model", self.file(name), "--file", text, "--chunks", str(CHUNKS)]
        return measure([*command, *WINDOW, *options]).output
