"""The first ten hits of `imh` and `imvh` at 64 bits, through `Index.search`: their worth, and their speed.

`python -m benchmarks.top_hits [classes] [partners]` measures the worth, with fine codes and without.
`python -m benchmarks.top_hits speed CHECKOUT [DISTIMVH_GIST]` measures the speed over that of another checkout.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pyarrow import parquet

from benchmarks.common import against, folder_from, in_process, load, random_codes, show, texmex
from distimvh import Index, train
from distimvh.metrics.protocols import PROTOCOLS

FLOORS = {"mnist": 0.935, "cifar10_gist": 0.345, "glosses": 0.46}
_TURNS = 3


def _labelled(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "glosses":
        folder = folder_from("DISTIMVH_EMBEDDINGS")
        categories = parquet.read_table(folder / "glosses.parquet")["category"].to_pylist()
        return np.load(folder / "glosses.npy"), np.unique(categories, return_inverse=True)[1]
    with np.load(folder_from("DISTIMVH_DATA") / f"{name}.npz") as arrays:
        return arrays["X"], arrays["labels"]


def _top_10s(model: Any, X: np.ndarray, Q: np.ndarray, views: tuple[Any, Any] = (None, None)) -> Iterator[np.ndarray]:
    """The hits in `X` of the vectors `Q`, and then those of their bare codes, which break ties by row."""
    with TemporaryDirectory() as folder:
        index = Index.build(X, Path(folder, "index"), model, view=views[0])
        yield index.search(Q, 10, view=views[1]).rows
        yield index.search_codes(model.encode(Q, views[1]), 10).rows


def classes() -> None:
    """Under the `imh` protocol, whose database is shuffled."""
    rows = []
    for name, floor in FLOORS.items():
        X, labels = _labelled(name)
        split = PROTOCOLS["imh"](len(X), 0)
        hits = list(_top_10s(train(X[split.training], "imh", 64), X[split.database], X[split.queries]))
        precisions = [np.mean(labels[split.database][found] == labels[split.queries, None]) for found in hits]
        newer = [np.mean(found >= len(split.database) / 2) for found in hits]
        for what, (fine, by_row), least in (("precision@10", precisions, floor), ("from the newer half", newer, 0.45)):
            rows.append({"data": name, "what": what, "ties by row": float(by_row)} | against(fine, least))
    show("imh", rows)


def partners() -> None:
    """Trained on 8,000 labelled pairs, each of 4,000 other headwords seeks its own gloss among 12,000."""
    words, (glosses, labels) = np.load(folder_from("DISTIMVH_EMBEDDINGS") / "headwords.npy"), _labelled("glosses")
    split, rows = PROTOCOLS["held-out"](len(words), 0), []
    pairs = {"word": words[split.training], "gloss": glosses[split.training]}
    stored = np.sort(np.r_[split.queries, split.database])
    for known, floor in ((labels[split.training], 0.07), (None, None)):
        hits = _top_10s(
            train(pairs, "imvh", 64, labels=known), glosses[stored], words[split.queries], ("gloss", "word")
        )
        fine, by_row = (float(np.mean((stored[found] == split.queries[:, None]).any(axis=1))) for found in hits)
        rows.append({"labels": known is not None, "ties by row": by_row} | against(fine, floor))
    show("imvh: a headword's own gloss in the top 10", rows)


def build(folder: str, variable: str) -> None:
    Index.build(texmex("base", variable), Path(folder, "imh"), train(texmex("base", variable), "imh", 64))
    Index.from_codes(random_codes(1_000_000, 64, 0), Path(folder, "random"))


def measure(folder: str, variable: str) -> dict[str, Any]:
    """Queries per second of CPU on one thread, and the sums of the hits' Hamming distances."""
    imh, random = (Index.open(Path(folder, name), n_threads=1) for name in ("imh", "random"))
    queries, codes, found = load(texmex("query", variable)), random_codes(1000, 64, 1), {}
    searches = {"imh": lambda: imh.search(queries, 10), "random codes": lambda: random.search_codes(codes, 10)}
    for name, search in searches.items():
        seconds = []
        for _ in range(3):
            start, hits = time.process_time(), search()
            seconds.append(time.process_time() - start)
        found[name] = len(hits) / min(seconds), int(hits.hamming.sum())
    return found


def speed(checkout: str, variable: str = "DISTIMVH_SIFT") -> None:
    """Each checkout builds and searches its own index, with this file's code. They take turns."""
    with TemporaryDirectory() as scratch:
        sides = []
        for number, root in enumerate((Path(__file__).parents[1], Path(checkout).resolve())):
            side = Path(scratch, str(number))
            side.mkdir()
            (side / "distimvh").symlink_to(root / "distimvh")
            sides.append((side, {"PYTHONPATH": f"{side}:{Path(__file__).parents[1]}", "PYTHONSAFEPATH": "1"}))
            in_process(__spec__.name, "build", side, variable, env=sides[-1][1])
        turns = [
            [in_process(__spec__.name, "measure", side, variable, env=env) for side, env in sides]
            for _ in range(_TURNS)
        ]
    rows = []
    for name, floor in (("imh", 4), ("random codes", 0.97)):
        (ours, our_sum), (theirs, their_sum) = (max(turn[side][name] for turn in turns) for side in (0, 1))
        row = {"what": name, "queries/s": ours, "theirs": theirs, "same distances": our_sum == their_sum}
        rows.append(row | against(ours / theirs, floor))
    show(f"The top 10 of a million rows, over {checkout}", rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["speed"]:
        speed(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or ("classes", "partners"):
            {"classes": classes, "partners": partners}[part]()
