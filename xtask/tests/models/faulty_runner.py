#!/usr/bin/env python3
"""Stands between the driver and the real runner, and misbehaves as backends have in the field.

usage: faulty_runner.py MODEL THREADS RUNNER FAULT
"""

import itertools
import math
import os
import struct
import subprocess
import sys
import time
from array import array
from typing import IO, Any


def integers(stream: IO[bytes], count: int) -> list[int]:
    data = stream.read(8 * count)
    if len(data) < 8 * count:
        sys.exit(0)
    return list(struct.unpack(f"{count}q", data))


def pack(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def read_sized(stream: IO[bytes]) -> bytes:
    return stream.read(integers(stream, 1)[0])


def read_tensor(stream: IO[bytes]) -> tuple[bytes, bytes]:
    """A tensor's type and shape, and its data."""
    kind, rank = integers(stream, 2)
    return pack(kind, rank, *integers(stream, rank)), read_sized(stream)


def is_float(header: bytes) -> bool:
    return header.startswith(pack(6))


def read_reply(stream: IO[bytes]) -> bytearray:
    elapsed, count = integers(stream, 2)
    reply = bytearray(pack(elapsed, count))
    for _ in range(count):
        (tag,) = integers(stream, 1)
        reply += pack(tag)
        if tag == 1:
            reply += stream.read(8)
        else:
            header, data = read_tensor(stream) if tag == 0 else (b"", read_sized(stream))
            reply += header + pack(len(data)) + data
    return reply


def spoil(fault: str, ids: list[int], other: list[int]) -> None:
    """Changes the inputs of `forward`. `other` is an embedder's mask, or a decoder's position."""
    if fault == "reads-the-padding":
        ids[:] = [token if is_text else 7 for token, is_text in zip(ids, other, strict=True)]
        other[:] = [1] * len(other)
    elif fault == "wraps-high-ids":
        ids[:] = [token % 263 for token in ids]
    elif fault == "wrong-past-32-tokens":
        ids[32:] = [7] * len(ids[32:])
    elif fault == "wrong-far-into-the-context" and other[0] > 300:
        other[0] %= 256
    elif fault == "hangs-at-33-tokens" and len(ids) == 33:
        time.sleep(60)
    elif fault == "slow":
        time.sleep(0.2)
    elif fault == "crashes-at-one-token" and len(ids) == 3:  # With the special tokens.
        print("assertion failed in a kernel", file=sys.stderr, flush=True)
        os.abort()


def spoil_signal(fault: str, values: list[float]) -> list[float]:
    """Changes an image's pixels, or a recording's samples."""
    if fault == "hangs-on-media":
        time.sleep(60)
    elif fault == "reverses-media":
        return values[::-1]
    elif fault == "ignores-media":
        return [128.0] * len(values)
    elif fault == "cuts-media-short":
        return values[: len(values) // 2] + [0.0] * (len(values) - len(values) // 2)
    elif fault == "overflows-on-silence" and not any(values):
        return [math.nan] * len(values)
    return values


def main(model: str, threads: str, program: str, fault: str) -> None:
    runner = subprocess.Popen([program, model, threads], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert runner.stdin and runner.stdout
    for call in itertools.count():
        reply = read_reply(runner.stdout)
        if fault == "flaky" and call > 0 and len(reply) > 256:
            reply[-4] = call % 251  # The lowest byte of a tensor's last float.
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()

        method = read_sized(sys.stdin.buffer)
        tensors = [read_tensor(sys.stdin.buffer) for _ in range(integers(sys.stdin.buffer, 1)[0])]
        values: list[Any] = [
            memoryview(data).cast("f" if is_float(header) else "q").tolist() for header, data in tensors
        ]
        if method == b"forward" and len(values) == 2:
            spoil(fault, *values)
        elif method in (b"forward", b"vision_encoder", b"encode"):
            values = [spoil_signal(fault, *values)]
        runner.stdin.write(pack(len(method)) + method + pack(len(tensors)))
        for (header, data), numbers in zip(tensors, values, strict=True):
            runner.stdin.write(header + pack(len(data)) + array("f" if is_float(header) else "q", numbers).tobytes())
        runner.stdin.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
