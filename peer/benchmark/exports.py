"""Whole commands, from start to exit: their time and their peak resident memory."""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import generated
import phones
from report import Report, figure
from runner import FLOAT, LONG, Runner, row, words


@dataclass
class Model:
    name: str
    id: str
    # What the names of its files start with.
    stem: str


EMBEDDER = Model("MiniLM", "sentence-transformers/all-MiniLM-L6-v2", "embedder")
DECODER = Model("SmolLM2", "HuggingFaceTB/SmolLM2-135M-Instruct", "decoder")
# Nothing in modelcut was chosen by its results on these.
UNSEEN_EMBEDDER = Model("e5-small-v2", "intfloat/e5-small-v2", "e5")
UNSEEN_DECODER = Model("SmolLM2-360M", "HuggingFaceTB/SmolLM2-360M-Instruct", "decoder360")
EMBEDDER_TOKENS = 256
GEMMA_CONTEXT = 4096
EMBEDDER_PRECISIONS = ["fp32", "int8", "8da4w"]
PACKAGE = "react-native-executorch@0.9.2"
PEER = Path(__file__).resolve().parent.parent

BY_HAND = """
tar -xzf "$1" -C "$2" && cd "$2" && shift 2
for binary; do nm -DC "$binary" | grep -c register_barrier; strings "$binary" | grep -c no_op; done
true
"""

Command = list[str | Path]


@dataclass
class Cost:
    seconds: float
    megabytes: float
    output: str
    log: str = ""


def measure(command: Command, status: int = 0) -> Cost:
    # The official exporter looks for its own `flatc` on the path.
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    # On Linux a child's peak memory starts from its parent's, which this sets back to what the parent holds now.
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=log, env=environment)
        _, ended, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(ended)
        output.seek(0)
        log.seek(0)
        if child.returncode != status:
            raise SystemExit(f"{' '.join(map(str, command))} ended with {child.returncode}:\n{log.read()[-2000:]}")
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Cost(seconds, megabytes, output.read(), log.read())


def typical(command: Command, status: int = 0) -> Cost:
    """For a command that takes a moment: one run to warm the caches, then the median of five."""
    costs = [measure(command, status) for _ in range(6)][1:]
    return Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs), costs[0].output)


def advice(command: Command, pattern: str) -> str:
    """The first group of `pattern` in the message with which the command is refused."""
    refusal = measure(command, 2).log
    if not (found := re.search(pattern, refusal)):
        raise SystemExit(f"this refusal does not match {pattern}:\n{refusal}")
    return found[1]


@dataclass
class Bench:
    modelcut: Path
    work: Path
    report: Report
    # Whether the peer's files from an earlier run will do. Their exports are then not compared.
    keeps_peer: bool
    # An earlier modelcut, with whose Gemma the memory is compared.
    earlier: Path | None

    def export(self, model: str | Path, precision: str, name: str, calibration: str = "auto") -> Command:
        options = ["--precision", precision, "--calibration", calibration, "--no-cache"]
        return [self.modelcut, "export", model, *options, "-o", self.work / f"{name}.pte"]

    def peer(self, script: str, stem: str, *arguments: str) -> Cost | None:
        out = self.work / f"{stem}_peer.pte"
        return None if self.keeps_peer and out.exists() else measure([sys.executable, PEER / script, *arguments, out])

    def compare(self, name: str, ours: Cost, peer: Cost | None, goals: tuple[float | None, float | None]) -> None:
        if peer is None:
            self.report.row(f"{name}, s and peak MB", f"{figure(ours.seconds)}, {figure(ours.megabytes)}", "", "", "")
            return
        self.report.cost(f"{name}, s", ours.seconds, peer.seconds, goals[0])
        self.report.cost(f"{name}, peak MB", ours.megabytes, peer.megabytes, goals[1])

    def sizes(self, name: str, stem: str, goal: float | None) -> None:
        ours, peer = ((self.work / f"{stem}{whose}.pte").stat().st_size / 1e6 for whose in ["", "_peer"])
        self.report.cost(f"{name} file, MB", ours, peer, goal)

    def audit(self) -> None:
        package = self.work / measure(["npm", "pack", "--pack-destination", self.work, PACKAGE]).output.split()[-1]
        ours = typical([self.modelcut, "verify", package, "--require", "executorch-22147", "--format", "json"], 1)
        binaries = [binary["path"].split("!")[1] for binary in json.loads(ours.output)["binaries"]]
        with tempfile.TemporaryDirectory() as folder:
            by_hand = typical(["sh", "-c", BY_HAND, "sh", package, folder, *binaries])
        self.report.cost(f"Audit of {PACKAGE} (peer: tar, nm, strings), s", ours.seconds, by_hand.seconds, 8)
        self.report.row("The same, peak MB", figure(ours.megabytes), "", "", "")

    def defaults(self) -> None:
        results = self.work / "phones.csv"
        rows = phones.write(results, 5000)
        seconds = typical([self.modelcut, "defaults", results]).seconds
        name = f"`defaults` on 5,000 devices ({rows:,} rows), s"
        self.report.row(name, figure(seconds), "", "", self.report.judge("under 3", seconds < 3))

    def embedder(self, model: Model = EMBEDDER) -> None:
        for precision in EMBEDDER_PRECISIONS:
            stem, name = f"{model.stem}_{precision}", f"{model.name} {precision}"
            export: Command = [*self.export(model.id, precision, stem), "--max-tokens", str(EMBEDDER_TOKENS)]
            ours = (measure if precision == "8da4w" else typical)(export)
            peer = self.peer("export_embedding.py", stem, model.id, "xnnpack", precision)
            self.compare(f"{name} export", ours, peer, (100, 8) if precision == "int8" else (None, None))
            self.sizes(name, stem, 1 / 1.02 if precision == "8da4w" else None)

    def decoder(self) -> None:
        quick = typical(self.export(DECODER.id, "8da4w", "decoder_quick", "none"))
        calibrated = measure(self.export(DECODER.id, "8da4w", "decoder"))
        peer = self.peer("export_smollm2.py", DECODER.stem, DECODER.id)
        self.compare("SmolLM2 8da4w export, uncalibrated", quick, peer, (100, 8))
        self.compare("SmolLM2 8da4w export, calibrated", calibrated, peer, (15, 2))
        self.sizes("SmolLM2 8da4w", "decoder", 1 / 1.02)

    def unseen(self) -> None:
        self.embedder(UNSEEN_EMBEDDER)
        self.peer("export_smollm2.py", UNSEEN_DECODER.stem, UNSEEN_DECODER.id)

    def tune(self, model: Model, aim: str, goal: dict[str, float]) -> str:
        """The name of the file, which has a page of its candidates beside it."""
        stem, flags = f"{model.stem}_{aim}", [f"--{name}={value}" for name, value in goal.items()]
        files: Command = ["-o", self.work / f"{stem}.pte", "--report", self.work / f"{stem}.html"]
        cost = measure([self.modelcut, "tune", model.id, "--for", aim, "--no-cache", *flags, *files])
        self.report.row(f"{model.name} `tune --for {aim}`, s", figure(cost.seconds), "", "", "")
        return stem

    def large(self) -> None:
        folder = self.work / "large"
        billions = generated.llama_3b().write(folder) / 1e9
        for precision in ["fp16", "8da4w"]:
            cost = measure(self.export(folder, precision, f"large_{precision}", "none"))
            size = (self.work / f"large_{precision}.pte").stat().st_size / 1e9
            name = f"Generated {billions:.1f}B model as {precision} ({size:.1f} GB, {cost.seconds:.0f} s), peak MB"
            self.report.row(
                name, figure(cost.megabytes), "", "", self.report.judge("under 1000", cost.megabytes < 1000)
            )
        shutil.rmtree(folder)

    def gemma(self) -> None:
        folder = self.work / "gemma"
        billions = generated.gemma_4_e2b().write(folder) / 1e9
        options: Command = ["--precision", "8da4w", "--calibration", "none", "--max-tokens", str(GEMMA_CONTEXT), "-o"]
        file = self.work / "gemma.pte"
        if self.earlier:
            measure([self.earlier, "export", folder, *options, file])
        earlier = self.resident(file) if self.earlier else None
        cost = measure([self.modelcut, "export", folder, *options, file])
        size = file.stat().st_size / 1e9
        name = f"Generated Gemma 4 E2B ({billions:.1f}B) as 8da4w ({cost.seconds:.0f} s), peak MB"
        self.report.row(name, figure(cost.megabytes), "", "", self.report.judge("under 2000", cost.megabytes < 2000))
        self.report.row("Its file, GB", figure(size), "", "", self.report.judge("under 2.7", size < 2.7))
        name, resident = f"Its resident memory at a context of {GEMMA_CONTEXT}", self.resident(file)
        if earlier:
            self.report.cost(f"{name} (peer: the earlier modelcut's file), MB", resident, earlier, 1.5)
        else:
            self.report.row(f"{name}, MB", figure(resident), "", "", "")
        self.gemma_on_vulkan(folder)
        shutil.rmtree(folder)

    def gemma3n(self) -> None:
        folder = self.work / "gemma3n"
        billions = generated.gemma_3n_e2b().write(folder) / 1e9
        options = ["--precision", "8da4w", "--calibration", "none", "--no-cache"]
        for backend, file in [("litert", self.work / "gemma3n.litertlm"), ("xnnpack", self.work / "gemma3n.pte")]:
            cost = measure([self.modelcut, "export", folder, "--backend", backend, *options, "-o", file])
            size = f"{file.stat().st_size / 1e9:.1f} GB, {cost.seconds:.0f} s"
            name = f"Generated Gemma 3n E2B ({billions:.1f}B) as 8da4w for {backend} ({size}), peak MB"
            self.report.row(name, figure(cost.megabytes), "", "", self.report.judge("under 256", cost.megabytes < 256))
        shutil.rmtree(folder)

    def resident(self, gemma: Path) -> float:
        """On the SDK, which embeds a whole context and decodes its last 128 tokens."""
        built = measure([self.modelcut, "runtime", "build", "--demo", "--format", "json"])
        runner = Runner(Path(json.loads(built.output)["runner"]), gemma)
        _, rows = runner.call("token_embedding", row(list(range(0, 64 * GEMMA_CONTEXT, 64))))
        width = len(rows) // 4 // GEMMA_CONTEXT
        runner.call(
            "text_decoder", (FLOAT, [1, 128, width], rows[: 4 * 128 * width]), (LONG, [1], words(GEMMA_CONTEXT - 128))
        )
        return runner.finish()

    def gemma_on_vulkan(self, folder: Path) -> None:
        """Does what the refusal advises, which must end in a file within the default budget."""
        export: Command = [*self.export(folder, "8da4w", "gemma_vulkan", "none"), "--backend", "vulkan"]
        cost = measure([*export, "--on-cpu", advice(export, r"keep `(\w+)` on the CPU")])
        file = self.work / "gemma_vulkan.pte"
        gpu = json.loads(measure([self.modelcut, "inspect", file, "--format", "json"]).output)["gpu"]
        file.unlink()
        name = "The same for Vulkan, with its tower on the CPU, peak MB"
        self.report.row(name, figure(cost.megabytes), "", "", self.report.judge("under 2000", cost.megabytes < 2000))
        verdict = self.report.judge("the default budget", not gpu["objections"])
        self.report.row("Its estimated GPU memory, MB", figure(gpu["memory_bytes"] / 1e6), "", "", verdict)
