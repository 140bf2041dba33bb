"""modelcut's runner as a child process. It speaks the protocol of `runtime/src/driver/wire.rs`."""

import struct
import subprocess
from pathlib import Path

LONG, FLOAT = 4, 6

# Its scalar type, its shape and its bytes.
Tensor = tuple[int, list[int], bytes]


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def row(ids: list[int]) -> Tensor:
    return LONG, [1, len(ids)], words(*ids)


class Runner:
    def __init__(self, runner: Path, file: Path, *settings: str) -> None:
        command = [str(runner.resolve()), str(file.resolve()), "1", *settings]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=runner.parent)
        # The names of its methods.
        for _ in range(self.integers(2)[-1]):
            self.read(self.integers(2)[-1])

    def read(self, count: int) -> bytes:
        if not self.child.stdout or len(found := self.child.stdout.read(count)) < count:
            raise SystemExit(f"the runner ended with {self.child.wait()}")
        return found

    def integers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self.read(8 * count))

    def call(self, method: str, *inputs: Tensor) -> tuple[float, bytes]:
        """The milliseconds that the runtime took, and the method's one result."""
        tensors = [words(kind, len(shape), *shape, len(data)) + data for kind, shape, data in inputs]
        assert self.child.stdin
        self.child.stdin.write(words(len(method)) + method.encode() + words(len(inputs)) + b"".join(tensors))
        self.child.stdin.flush()
        nanoseconds, *_, rank = self.integers(5)
        return nanoseconds / 1e6, self.read(self.integers(rank + 1)[-1])

    def finish(self) -> float:
        """Its peak resident memory in MB, which only Linux tells."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        self.child.communicate()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
