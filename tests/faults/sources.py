"""Sources that are rewritten, renamed, swapped and truncated, between and during builds, adds and searches.

Each outcome is compared with brute force over the vectors that were indexed. It must be right or a clear error, and
an error is allowed only while some source does not hold what it held.
"""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distimvh import Index, InputError, NotFoundError, SourceChangedError, train
from distimvh.locations import locate
from distimvh.progress import listening
from tests.faults.outcome import Outcome
from tests.faults.s3 import bucket

_ROWS, _DIM = 12, 8
_METHODS = ("nearest", "itq", "imh-cells")
_CLEAR_ERRORS = (SourceChangedError, InputError, NotFoundError)


def _npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def save(file: str | Path, array: np.ndarray) -> None:
    locate(file).write(_npy(array))


def forge(file: str | Path, array: np.ndarray) -> None:
    """Rewrite a local file in place, and give it back its time."""
    before = os.stat(file)
    with open(file, "r+b") as opened:
        opened.write(_npy(array))
        opened.truncate()
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


class Files:
    """A folder on a disk or in a bucket. `held` is what each file holds now: None if it has been cut short."""

    def __init__(self, folder: str) -> None:
        self.folder, self.held = folder, dict[str, np.ndarray | None]()

    def put(self, name: str, array: np.ndarray) -> None:
        is_forged = name in self.held and locate(self.folder).is_local
        (forge if is_forged else save)(f"{self.folder}/{name}", array)
        self.held[name] = array

    def truncate(self, name: str) -> None:
        file = locate(self.folder) / name
        file.write(file.read()[:-40])
        self.held[name] = None

    def remove(self, name: str) -> None:
        (locate(self.folder) / name).delete()
        del self.held[name]

    def sources(self) -> list[Any]:
        return [self.folder]


class Buffers:
    """The same for arrays in memory, which are refilled in place."""

    def __init__(self) -> None:
        self.held, self._buffers = dict[str, np.ndarray | None](), dict[str, np.ndarray]()

    def put(self, name: str, array: np.ndarray) -> None:
        self._buffers.setdefault(name, np.empty_like(array))[:] = array
        self.held[name] = array

    def truncate(self, name: str) -> None:
        self._buffers[name][-1] = np.nan
        self.held[name] = None

    def remove(self, name: str) -> None:
        del self._buffers[name], self.held[name]

    def sources(self) -> list[Any]:
        return [self._buffers[name] for name in sorted(self._buffers)]


class History:
    """One random life of an index and its sources."""

    def __init__(self, store: Files | Buffers, path: Path, seed: int, method: str) -> None:
        self.store, self.path, self.rng = store, path, np.random.default_rng(seed)
        self.hasher = train(self.rng.standard_normal((200, _DIM)), method, 24)
        self.made: dict[bytes, np.ndarray] = {}  # Every array that a source has held, by its codes.
        self.counts, self.n_changes = Counter[str](), 0
        self.is_linked = True  # Whether no source has changed since the last build or sync.
        self.new_file()
        self.index = Index.build(store.sources()[0], path, self.hasher, n_threads=1)

    def run(self, n_steps: int) -> Counter[str]:
        steps = [self.change, self.change, self.touch, self.new_file, self.mend, self.mend]
        steps += [self.build, self.add, self.add, self.sync, self.search, self.search, self.search]
        for _ in range(n_steps):
            self._pick(steps)()
        return self.counts + Counter(changes=self.n_changes)

    def _pick(self, choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def _fresh(self) -> np.ndarray:
        array = self.rng.standard_normal((_ROWS, _DIM), np.float32)
        self.made[self.hasher.encode(array).tobytes()] = array
        return array

    def _new_name(self) -> str:
        return f"{self.rng.integers(10**8):08}.npy"

    def _whole(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in sorted(self.store.held.items()) if array is not None}

    def new_file(self) -> None:
        if len(self.store.held) < 4:
            self.store.put(self._new_name(), self._fresh())

    def touch(self) -> None:
        for name, array in self._whole().items():
            self.store.put(name, array)

    def mend(self) -> None:
        for name in sorted(self.store.held.keys() - self._whole().keys()):
            self.store.put(name, self._fresh())

    def change(self) -> None:
        store, whole = self.store, self._whole()
        if not whole:
            return
        name, other = self._pick(list(whole)), self._pick(list(whole))
        kind = self._pick(["rewrite", "rename", "swap", "truncate"])
        if kind == "rewrite":
            store.put(name, self._fresh())
        elif kind == "rename":
            store.remove(name)
            store.put(self._new_name(), whole[name])
        elif kind == "swap":
            store.put(name, whole[other])
            store.put(other, whole[name])
        else:
            store.truncate(name)
        self.n_changes += 1
        self.is_linked = isinstance(store, Buffers)  # The handle has its own copy of an array.

    @contextmanager
    def _phase(self, name: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
        """Now and then a source changes between two shards of a write."""
        is_stored = isinstance(self.store, Files)
        yield lambda amount: self.change() if is_stored and self.rng.random() < 0.07 else None

    def _write(self, write: Callable[[], Any]) -> bool:
        """Whether it succeeded, and no source changed meanwhile."""
        n_changes, was_whole = self.n_changes, len(self._whole()) == len(self.store.held)
        version = self.index.version
        try:
            with listening(self._phase):
                write()
        except _CLEAR_ERRORS:
            assert not was_whole or self.n_changes > n_changes, "a write of whole sources failed"
            assert isinstance(self.store, Buffers) or Index.open(self.path).version == version
            self.counts["refused"] += 1
            return False
        self.counts["right"] += 1
        return self.n_changes == n_changes

    def _indexed(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The live rows, and the arrays that they came from. An array that no source ever held is a KeyError."""
        rows = np.sort(self.index.search(np.zeros(_DIM), len(self.index)).rows[0])
        codes = self.index.get(rows=rows).codes
        return rows, [self.made[part.tobytes()] for part in np.split(codes, len(rows) // _ROWS)]

    def _assert_holds(self, expected: list[np.ndarray]) -> None:
        assert sorted(map(id, self._indexed()[1])) == sorted(map(id, expected)), "it has other rows than its sources"

    def _rebuild(self) -> None:
        first, *others = self.store.sources()
        self.index = Index.build(first, self.path, self.hasher, shard_rows=9, overwrite=True, n_threads=1)
        for source in others:
            self.index.add(source)

    def build(self) -> None:
        if self._write(self._rebuild):
            self._assert_holds(list(self._whole().values()))
            self.is_linked = True

    def add(self) -> None:
        before = self._indexed()[1]
        if self._write(lambda: [self.index.add(source, shard_rows=9) for source in self.store.sources()]):
            self._assert_holds(list({id(array): array for array in [*before, *self._whole().values()]}.values()))

    def sync(self) -> None:
        store = self.store
        if isinstance(store, Files) and self._write(lambda: self.index.add(store.folder, sync=True, max_drop=1)):
            self._assert_holds(list(self._whole().values()))
            self.is_linked = True

    def search(self) -> None:
        """A search is planned, a source may change, and then the hits are measured."""
        (rows, arrays), queries = self._indexed(), self.rng.standard_normal((3, _DIM))
        try:
            stream = self.index.iter_search(queries, 5, rerank=len(rows))
            if self.rng.random() < 0.2:
                self.change()
            (hits,) = stream
        except SourceChangedError:
            assert not self.is_linked, "a search of unchanged sources failed"
            self.counts["refused"] += 1
            return
        truth = np.linalg.norm(queries[:, None] - np.vstack(arrays), axis=2)
        np.testing.assert_array_equal(hits.rows, rows[np.argsort(truth, axis=1)[:, :5]])
        np.testing.assert_allclose(hits.distances, np.sort(truth, axis=1)[:, :5], rtol=1e-5)
        self.counts["right"] += 1


def live(place: str, folder: Path, seed: int, n_steps: int, method: str) -> Counter[str]:
    """One history with its sources in "memory", on "disk" or on "s3". Counts "changes", "right" and "refused"."""
    path = folder / f"{place}-{seed}.idx"
    if place == "s3":
        with bucket():
            return History(Files(f"s3://bucket/{seed}"), path, seed, method).run(n_steps)
    store = Buffers() if place == "memory" else Files(f"{folder}/{seed}")
    return History(store, path, seed, method).run(n_steps)


def changing_sources(folder: Path) -> Outcome:
    counts = Counter[str]()
    for place, n_seeds in (("memory", 5), ("disk", 12), ("s3", 1)):
        for seed in range(n_seeds):
            counts += live(place, folder, seed, 150, _METHODS[seed % len(_METHODS)])
    summary = f"{counts['right']:,} right answers and {counts['refused']:,} clear errors; nothing wrong"
    return Outcome(counts["changes"], summary)
