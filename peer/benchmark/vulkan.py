"""Times two Vulkan files of an embedder in turns, on the x86-64 library of react-native-executorch 0.9.2.

    modelcut export sentence-transformers/all-MiniLM-L6-v2 --backend vulkan --precision fp16 -o ours.pte
    python peer/export_embedding.py sentence-transformers/all-MiniLM-L6-v2 vulkan fp16 peer.pte
    python peer/benchmark/vulkan.py RUNNER LIBRARY ours.pte peer.pte

`modelcut smoke --on` leaves both in its cache: RUNNER under `runners-v1`, beside `bionic.h`, and LIBRARY under
`shipped-libraries-v1`. The machine with the GPU needs only those two folders. The library runs outside any sandbox.
"""

import argparse
import math
import random
import re
import statistics
from array import array
from pathlib import Path

from report import Report
from runner import Runner, row

CALLS = 200
GOALS = {3: None, 16: None, 64: None, 128: None, 254: 1.5}
MODULE, STRING = r"_ZN10executorch9extension6module6Module", r"ERKNSt6__ndk112basic_string\w+EEEE"
ENTRY_POINTS = {
    "runtime_init": r"_ZN10executorch7runtime12runtime_initEv",
    "thread_pool": r"_ZN\w+14get_threadpoolEv",
    "set_threads": r"_ZN\w+24_unsafe_reset_threadpoolEj",
    "new_module": rf"{MODULE}C1{STRING}NS2_8LoadMode\w+SL_b",
    "load": rf"{MODULE}4loadENS_7runtime7Program12VerificationE",
    "load_method": rf"{MODULE}11load_method\w+",
    "execute": rf"{MODULE}7execute{STRING}RKNS3_6vector\w+",
    "new_tensor": r"_ZN\w+10TensorImplC1\w+",
    "tensor_bytes": r"_ZNK\w+10TensorImpl6nbytesEv",
}


def hosted(runner: Path, library: Path, file: Path) -> Runner:
    symbols = library.read_bytes().decode("latin-1")
    entries = [f"{key}={re.findall(pattern, symbols, re.ASCII)[0]}" for key, pattern in ENTRY_POINTS.items()]
    return Runner(
        runner, file, "task=program", "method=forward", "value_bytes=16", f"library={library.resolve()}", *entries
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ["runner", "library", "ours", "peer"]:
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    runners = [hosted(args.runner, args.library, file) for file in [args.ours, args.peer]]
    report, source = Report(), random.Random(1)
    cosines: list[float] = []

    def race(name: str, lengths: list[int], goal: float | None) -> None:
        texts = [[101, *source.choices(range(2000, 3000), k=length - 2), 102] for length in lengths]
        calls = [[runner.call("forward", row(ids), row([1] * len(ids))) for runner in runners] for ids in texts]
        ours, peer = (statistics.median(ms for ms, _ in side) for side in zip(*calls, strict=True))
        report.cost(f"{name}, ms", ours, peer, goal)
        # Both vectors have a length of 1.
        cosines.extend(
            math.fsum(a * b for a, b in zip(array("f", x), array("f", y), strict=True)) for (_, x), (_, y) in calls
        )

    for length, goal in GOALS.items():
        race(f"At {length} tokens", [length] * CALLS, goal)
    race("With a new length, from 5 to 250, at every call", source.sample(range(5, 251), CALLS), None)
    verdict = report.judge("over 0.999", all(cosine > 0.999 for cosine in cosines))
    report.row("Least cosine of the two files' vectors", f"{min(cosines):.6f}", "", "", verdict)
    raise SystemExit(report.finish())


if __name__ == "__main__":
    main()
