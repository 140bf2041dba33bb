"""Compares modelcut with ExecuTorch's official Python exporter, side by side, and prints a Markdown table.

Run it from the repository's root, on an idle machine, with a Python that has `peer/requirements.txt` installed:

    python peer/benchmark [audit] [defaults] [embedder] [decoder] [unseen] [large] [gemma] [gemma3n]
    python peer/benchmark --llama-cpp SOURCE [gguf] [perplexity] [divergence] [mixes]
    python peer/benchmark --photos FOLDER graphs
    python peer/benchmark --litert ENVIRONMENT litert
    python peer/benchmark commands
"""

import argparse
import subprocess
from pathlib import Path

import commands
import exports
import graphs
import litert
import llama_cpp
from report import Report

SUITES = ["audit", "defaults", "embedder", "decoder", "unseen", "large", "gemma", "gemma3n"]
GGUF_SUITES = ["gguf", "perplexity", "divergence", "mixes"]
ALL_SUITES = [*SUITES, *GGUF_SUITES, "graphs", "litert", "commands"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(ALL_SUITES)} (default: all)")
    parser.add_argument("--work", type=Path, default=Path("target/benchmark"), help="where the files go")
    parser.add_argument("--modelcut", type=Path, help="the binary to measure (default: build this checkout's)")
    parser.add_argument("--prose", type=Path, default=Path(__file__).with_name("prose.txt"), help="a passage a line")
    parser.add_argument("--llama-cpp", type=Path, help="llama.cpp's source, without which GGUF is left out")
    parser.add_argument("--text", type=Path, help="to measure perplexity on (default: Python's language reference)")
    parser.add_argument("--photos", type=Path, help="to calibrate on, without which ONNX graphs are left out")
    parser.add_argument("--litert", type=Path, help="a virtual environment with peer/requirements-litert.txt")
    parser.add_argument("--no-export", action="store_true", help="only run the files that the last run left")
    parser.add_argument("--keep-peer", action="store_true", help="take the peer's files that an earlier run left")
    parser.add_argument("--earlier", type=Path, help="an earlier modelcut, to compare Gemma's memory with")
    args = parser.parse_args()
    suites = args.suites or SUITES + (GGUF_SUITES if args.llama_cpp else []) + (["graphs"] if args.photos else [])
    if unknown := set(suites) - set(ALL_SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}")
    if set(suites) & set(GGUF_SUITES) and not args.llama_cpp:
        parser.error("the GGUF suites need --llama-cpp")
    if "graphs" in suites and not args.photos:
        parser.error("the suite graphs needs --photos")
    if "litert" in suites and not args.litert:
        parser.error("the suite litert needs --litert")
    if args.modelcut is None:
        subprocess.run(["cargo", "xtask", "--version"], check=True, stdout=subprocess.DEVNULL)
    args.work.mkdir(parents=True, exist_ok=True)

    report = Report()
    bench = exports.Bench(
        (args.modelcut or Path("target/release/modelcut")).resolve(),
        args.work.resolve(),
        report,
        args.keep_peer,
        args.earlier,
    )
    for suite in [] if args.no_export else suites:
        if suite == "graphs":
            graphs.export(bench, args.photos)
        elif suite == "litert":
            litert.run(bench, args.litert, args.prose)
        elif suite == "commands":
            commands.run(bench)
        else:
            getattr(llama_cpp.Converter(bench, args.llama_cpp, args.text) if suite in GGUF_SUITES else bench, suite)()

    # A child's peak memory starts from its parent's, so PyTorch is imported only when all children are done.
    if suites := [suite for suite in suites if suite not in ["audit", "commands", "defaults", "litert", *GGUF_SUITES]]:
        import runs

        passages = [line for line in args.prose.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        race = runs.Race(bench, passages)
        for suite in suites:
            getattr(race, suite)()
    raise SystemExit(report.finish())


if __name__ == "__main__":
    main()
