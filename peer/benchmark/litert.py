"""A LiteRT-LM file against the one that its makers' exporter, `litert-torch`, gives with its recipe for four bits."""

import json
import os
from pathlib import Path
from unittest import mock

from exports import DECODER, PEER, Bench, Command, measure, typical

CONTEXT = 2048
# That recipe has one scale for each row, also in the word table.
FORM = ["--precision", "8da4w-row", "--layer", "*embed_tokens=8da4w-row"]


def run(bench: Bench, environment: Path, prose: Path) -> None:
    """`environment` has `peer/requirements-litert.txt`."""
    ours, peer = bench.work / "decoder.litertlm", bench.work / "litert/model.litertlm"
    export: Command = [bench.modelcut, "export", DECODER.id, "--backend", "litert", *FORM, "--no-cache", "-o", ours]
    export += ["--max-tokens", str(CONTEXT)]
    official: Command = [environment / "bin/litert-torch", "export_hf", DECODER.id, peer.parent]
    official += ["--use_jinja_template=False", f"--cache_length={CONTEXT}", "--quantization_recipe=dynamic_wi4_afp32"]

    quick, calibrated = typical([*export, "--calibration", "none"]), measure(export)
    # The exporter's patches to transformers do not work with kernels from the Hub.
    with mock.patch.dict(os.environ, USE_HUB_KERNELS="0"):
        cost = None if bench.keeps_peer and peer.exists() else measure(official)
        runs = measure([environment / "bin/python", PEER / "run_litert.py", DECODER.id, prose, ours, peer])
    name, found = "SmolLM2 LiteRT-LM", json.loads(runs.output)
    bench.compare(f"{name} export, uncalibrated", quick, cost, (100, 10))
    bench.compare(f"{name} export, calibrated", calibrated, cost, (None, None))
    bench.report.cost(f"{name} file, MB", ours.stat().st_size / 1e6, peer.stat().st_size / 1e6, 1)
    bench.report.cost(f"{name} loss of log-probability", found["loss"][0], found["loss"][1], 2)
    for workload, (our_time, peer_time) in found["milliseconds"].items():
        bench.report.cost(f"{name} {workload}, ms", our_time, peer_time, 1)
