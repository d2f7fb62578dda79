"""What is kept between runs: a folder for each corpus, named by its rows' digest, with its truth and its indexes."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest as digest

from benchmarks.common import texmex
from benchmarks.neighbor_sets import TEXMEX, load_neighbor_set, texmex_queries, true_rows
from benchmarks.neighbors.sides import mapped_rows

DEFAULT_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "distimvh-benchmarks")
N_TRUE = 100


def key(*facts: Any) -> str:
    """A part of a file's name that changes with any of the facts."""
    return digest(repr(facts).encode())


def kept(file: Path, measure: Callable[[], Any]) -> Any:
    """The value in a JSON file, which is first measured and written if the file is absent."""
    if not file.exists():
        text = json.dumps(measure())
        _write_whole(file, lambda staged: staged.write_text(text))
    return json.loads(file.read_text())


def _write_whole(file: Path, write: Callable[[Path], Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write(staged := file.with_name(f"partial-{os.getpid()}-{file.name}"))
    staged.replace(file)


@dataclass(frozen=True)
class Corpus:
    """A set's rows as a file, its queries, and the 100 true neighbours of each."""

    name: str
    folder: Path
    base: Path
    metric: str
    queries: np.ndarray
    truth: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return mapped_rows(self.base)


def open_corpus(name: str, cache: Path) -> Corpus:
    """Sets with the same rows get the same folder, and so share their indexes."""
    if name in TEXMEX:
        base = texmex("base", TEXMEX[name]).resolve()
        folder = cache.resolve() / digest(np.memmap(base, mode="r"))
        truth = texmex_queries(name, "groundtruth").astype(np.int64)
        return Corpus(name, folder, base, "l2", np.ascontiguousarray(texmex_queries(name)), truth)
    rows, queries, metric = load_neighbor_set(name)
    folder = cache.resolve() / digest(rows)
    if not (base := folder / "base.npy").exists():
        _write_whole(base, lambda staged: np.save(staged, rows))
    truth = kept(folder / f"truth-{digest(queries)}.json", lambda: true_rows(rows, queries, metric, k=N_TRUE).tolist())
    return Corpus(name, folder, base, metric, queries.copy(), np.array(truth))
