"""The time of every command but `export`, on a small and a large input."""

import json
import os
import random
import shutil
import subprocess
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from exports import DECODER, EMBEDDER, PACKAGE, UNSEEN_DECODER, Bench, Command, measure
from report import figure

LARGEST = UNSEEN_DECODER.id
# What a release makes of a model. The rest of the cache, such as the SDK and its runner, is there for a cold one too.
RESULTS = ("calibrations-", "exports-", "smoke-")
APK_BYTES = 1_000_000_000


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        suite = Commands(bench, Path(folder))
        # This fetches and builds whatever is missing.
        measure([bench.modelcut, "release", suite.manifest(EMBEDDER.id, "int8"), "--out", suite.work / "first"])
        with suite.without_results():
            suite.bundle("MiniLM", EMBEDDER.id, "int8")
            suite.app(suite.bundle("SmolLM2", DECODER.id, "int8", "fp16"))
            suite.reference()


@dataclass
class Commands:
    bench: Bench
    work: Path

    @contextmanager
    def without_results(self) -> Iterator[None]:
        usual = Path(json.loads(measure([self.bench.modelcut, "cache", "info", "--format", "json"]).output)["cache"])
        (cache := self.work / "cache").mkdir()
        for bucket in usual.iterdir():
            if bucket.is_dir() and not bucket.name.startswith(RESULTS):
                (cache / bucket.name).symlink_to(bucket)
        with mock.patch.dict(os.environ, MODELCUT_CACHE=str(cache)):
            yield

    def manifest(self, model: str, *precisions: str) -> Path:
        variants = ", ".join(f'{{ backend = "xnnpack", precision = "{precision}" }}' for precision in precisions)
        path = self.work / f"{Path(model).name}.toml"
        # Half the usual context keeps the suite within four minutes.
        limit = "max_tokens = 1024\n" if model == DECODER.id else ""
        path.write_text(f'version = 1\ntag = "v1"\n[[models]]\nid = "{model}"\n{limit}variants = [{variants}]\n')
        return path

    def row(self, name: str, seconds: float) -> None:
        self.bench.report.row(f"{name}, s", figure(seconds), "", "", "")

    def time(self, name: str, arguments: Command, runs: int = 3, made: tuple[Path, ...] = (), status: int = 0) -> None:
        """The least of so many runs. What a run has `made` is removed before the next."""
        times = []
        for _ in range(runs):
            for folder in made:
                shutil.rmtree(folder, ignore_errors=True)
            times.append(measure([self.bench.modelcut, *arguments], status).seconds)
        self.row(name, min(times))

    def bundle(self, name: str, model: str, *precisions: str) -> Path:
        """Returns the file of the first precision."""
        manifest, out, again, site = (
            self.manifest(model, *precisions),
            *(self.work / it for it in [name, "again", "site"]),
        )
        tag = out / "v1"
        self.time(f"`release` of {name} in {' and '.join(precisions)}, cold", ["release", manifest, "--out", out], 1)
        [file] = tag.rglob(f"*_{precisions[0]}.pte")
        size = sum(path.stat().st_size for path in tag.rglob("*")) / 1e6
        self.time(
            f"The same, warm ({size:.0f} MB)", ["release", manifest, "--out", again, "--tag", "v2"], made=(again,)
        )
        self.time("The same, where the tag is there", ["release", manifest, "--out", out])
        self.time(f"`plan` of {name}", ["plan", manifest])
        self.time(f"`smoke` of {name} in {precisions[0]}", ["smoke", tag, "--precision", precisions[0]], 1)
        self.time(f"`verify` of {name}'s folder", ["verify", tag])
        self.time(f"`verify` of {name}'s zip", ["verify", out / "v1.zip"])
        self.time(f"`diff` of two tags of {name}", ["diff", tag, again / "v2"])
        self.time(f"`reproduce` of {name}", ["reproduce", tag, manifest])
        self.time(f"`publish` of {name} to a folder", ["publish", tag, "--to", site], made=(site,))
        self.time(f"`report` of {name}", ["report", tag])
        self.time(f"`inspect` of {name}'s file", ["inspect", file])
        for folder in [again, site]:
            shutil.rmtree(folder)
        return file

    def app(self, model: Path) -> None:
        """An APK with a package's libraries, and then with models, pictures and code up to 1 GB."""
        package = self.work / measure(["npm", "pack", "--pack-destination", self.work, PACKAGE]).output.split()[-1]
        apk, source = self.work / "app.apk", random.Random(1)
        audit: Command = ["verify", apk, "--require", "executorch-22147"]
        with tarfile.open(package) as tar, zipfile.ZipFile(apk, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as app:
            app.writestr("AndroidManifest.xml", "")
            for member in tar:
                if member.name.endswith("/libexecutorch.so") and (library := tar.extractfile(member)):
                    app.writestr("/".join(["lib", *Path(member.name).parts[-2:]]), library.read())
        self.time(f"`verify` of an APK of {apk.stat().st_size / 1e6:.0f} MB", audit, status=1)

        with zipfile.ZipFile(apk, "a", compresslevel=1) as app:
            app.writestr("classes.dex", source.randbytes(20_000_000).hex(), zipfile.ZIP_DEFLATED)
            for index in range(2000):
                app.writestr(f"res/drawable/{index}.webp", source.randbytes(75_000))
            # Apps store models uncompressed, so that they can be mapped.
            for index in range(round((APK_BYTES - apk.stat().st_size) / model.stat().st_size)):
                app.write(model, f"assets/{index}.pte")
        self.time(f"`verify` of an APK of {apk.stat().st_size / 1e9:.1f} GB", audit, status=1)
        self.time("`inspect` of the same", ["inspect", apk], 1)
        apk.unlink()

    def reference(self) -> None:
        """No command runs it alone, so a release is watched until it moves on."""
        manifest = self.manifest(LARGEST, "int8")
        command: Command = [self.bench.modelcut, "release", manifest, "--out", self.work / "largest", "--jobs", "1"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:

            def reaches(words: str) -> float:
                if not any(line.startswith(words) for line in child.stderr or []):
                    raise SystemExit(f"the release of {LARGEST} ended before `{words}`")
                return time.perf_counter()

            started, ended = reaches("Running the reference"), reaches("Smoke-testing")
            child.terminate()
        self.row(f"The reference for {Path(LARGEST).name}", ended - started)
