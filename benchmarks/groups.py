"""A search for the best groups against a plain search: a million rows in groups of 20, in process, on one thread."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, best_times, show
from distimvh import Index, make_hasher

N, GROUP_ROWS, DIM, K = 1_000_000, 20, 64, 10
BITS = {"itq": 64, "imh-cells": 128}
QUERIES_AND_REPEATS = ((1, 200), (2000, 7))


def corpus(shuffled: bool) -> tuple[np.ndarray, dict[str, Any]]:
    """Vectors in clumps of near-identical rows, and items that group them by clump and at random."""
    rng = np.random.default_rng(0)
    clumps = np.arange(N) // GROUP_ROWS
    if shuffled:
        rng.shuffle(clumps)
    centres = rng.standard_normal((N // GROUP_ROWS, DIM), np.float32)
    vectors = centres[clumps] + np.float32(0.05) * rng.standard_normal((N, DIM), np.float32)
    items: dict[str, Any] = {"id": np.arange(N)}
    for name, numbers in (("near-identical", clumps), ("unrelated", rng.permutation(clumps))):
        items[f"{name}, integer"] = numbers
        items[f"{name}, text"] = [f"reports/{number:012}.pdf" for number in numbers.tolist()]
    return vectors, items


def measure(folder: Path, method: str, shuffled: bool) -> list[dict[str, Any]]:
    vectors, items = corpus(shuffled)
    hasher = make_hasher(method, BITS[method], random_state=0).fit(vectors[::20])
    index, rows = Index.build(vectors, folder / "i", hasher, items=items, n_threads=1), []
    for n_queries, repeats in QUERIES_AND_REPEATS:
        queries = np.random.default_rng(1).standard_normal((n_queries, DIM), np.float32)
        for column in list(items)[1:]:
            check(index, queries[:1], column, np.asarray(items[column]))
            search = partial(index.search, queries, K)
            plain, grouped = best_times(search, partial(search, per=column), repeats=repeats)
            case = {"method": method, "rows": "shuffled" if shuffled else "in order", "groups": column}
            times = {"queries": n_queries, "plain ms": plain * 1e3, "per ms": grouped * 1e3}
            rows.append(case | times | against(grouped / plain, ceiling=2))
    return rows


def check(index: Index, query: np.ndarray, column: str, values: np.ndarray) -> None:
    """The hits are the first rows of their groups in a plain search that is deep enough."""
    ranked = index.search(query, K * GROUP_ROWS).rows[0]
    firsts = np.sort(np.unique(values[ranked], return_index=True)[1])
    assert index.search(query, K, per=column).rows[0].tolist() == ranked[firsts[:K]].tolist()


if __name__ == "__main__":
    rows = []
    for method in sys.argv[1:] or BITS:
        for shuffled in (False, True):
            with tempfile.TemporaryDirectory() as name:
                rows += measure(Path(name), method, shuffled)
    show(f"The best {K} groups of {GROUP_ROWS} rows, over the time of the best {K} rows", rows)
