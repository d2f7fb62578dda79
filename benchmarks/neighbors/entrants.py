"""An index in a race: how it is built, opened and swept, and under which name the results are kept."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import blas_kernels, hardware
from benchmarks.neighbors.cache import Corpus, digest, kept, key
from benchmarks.neighbors.server import Server
from benchmarks.neighbors.sides import Distimvh, Side
from benchmarks.neighbors.sweeps import Goal, Point, Trials, by_recall
from benchmarks.scan import AVX2

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
AS_IT_IS = ONE_THREAD | {"OPENBLAS_CORETYPE": blas_kernels()[-1]}
HELD_TO_AVX2 = ONE_THREAD | AVX2 | {"FAISS_SIMD_LEVEL": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}


class Build(NamedTuple):
    seconds: float
    bytes_per_row: float


@dataclass(frozen=True, eq=False)
class Entrant:
    """`version` is that of the library. The index lies below `home`; one that is `held` searches with AVX2 alone."""

    library: str
    variant: str
    version: str
    side: type[Side]
    options: dict[str, Any]
    sweep: Callable[[Trials], list[Point]]
    corpus: Corpus
    home: Path
    held: bool = False

    @property
    def name(self) -> str:
        return " ".join(filter(None, [self.library, self.variant, "on AVX2" if self.held else ""]))

    @property
    def folder(self) -> Path:
        return self.home / f"{self.library}-{key(self.version, self.options, hardware())}"

    def on_avx2(self) -> "Entrant":
        return replace(self, held=True)

    def server(self) -> Server:
        make = partial(self.side, self.corpus.base, self.corpus.metric, self.folder / "index", **self.options)
        return Server(make, HELD_TO_AVX2 if self.held else AS_IT_IS)

    @contextmanager
    def opened(self) -> Iterator[Server]:
        self.build()
        with self.server() as server:
            server.call("open")
            yield server

    def is_built(self) -> bool:
        return (self.folder / "build.json").exists()

    def build(self) -> Build:
        """Build the index with the CPU as it is, unless it has been kept."""

        def measure() -> Build:
            print(f"{self.corpus.name}: building {self.name}", file=sys.stderr)
            self.forget_index()
            self.folder.mkdir(parents=True)
            with replace(self, held=False).server() as server:
                return Build(server.call("build"), server.call("size") / len(self.corpus.rows))

        return Build(*kept(self.folder / "build.json", measure))

    def forget_index(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def forget_sweeps(self, goals: list[Goal]) -> None:
        for goal in goals:
            self._sweep_file(goal).unlink(missing_ok=True)

    def _sweep_file(self, goal: Goal) -> Path:
        """distimvh gives one answer on every CPU, so one sweep serves."""
        held = self.held and self.side is not Distimvh
        return self.folder / f"sweep-{key(digest(self.corpus.queries), tuple(goal), held)}.json"

    def is_swept(self, goal: Goal) -> bool:
        return self._sweep_file(goal).exists()

    def points(self, goal: Goal, server: Server | None = None) -> list[Point]:
        """The best settings that reach the goal, fastest first. Unless they have been kept, `server` is swept."""

        def measure() -> list[Point]:
            trials = Trials(server, self.corpus.queries, self.corpus.truth, goal)
            return self.sweep(trials)

        return [Point(*point) for point in kept(self._sweep_file(goal), measure)]

    def prepare(self, goals: list[Goal]) -> None:
        """Build and sweep what has not been kept."""
        if missing := [goal for goal in goals if not self.is_swept(goal)]:
            with self.opened() as server:
                for goal in missing:
                    self.points(goal, server)


def of_checkout(library: str, checkout: Path, corpus: Corpus, home: Path, **options: Any) -> Entrant:
    """`nearest` as a checkout has it. Its version is a digest of the source."""
    version = key([file.read_bytes() for file in sorted(checkout.glob("distimvh/**/*.py"))])
    return Entrant(library, "", version, Distimvh, {"checkout": checkout, **options}, by_recall, corpus, home)
