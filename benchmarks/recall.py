"""The recall that `nearest` gives when it is only asked for it: in each metric, on hard data, and with fewer bits."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, recall, show
from benchmarks.hard_cases import Case, distances, hard_cases
from benchmarks.neighbor_sets import NAMES, load_neighbor_set, true_rows
from distimvh import Index

FLOOR, N_QUERIES = 0.93, 2000


def cases(name: str, folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    (base, queries, own_metric), rng = load_neighbor_set(name), np.random.default_rng(0)
    queries, lots = queries[:N_QUERIES], rng.integers(1000, size=len(base))
    uneven = [rows * rng.lognormal(0, 0.5, (len(rows), 1)).astype(np.float32) for rows in (base, queries)]
    for label, (rows, asked) in {"": (base, queries), ", log-normal lengths": uneven}.items():
        for metric in ("l2", "cosine", "ip"):
            index = Index.build(rows, folder / f"{metric}{label}", metric=metric)
            yield metric + label, against(recall(index.search(asked).rows, true_rows(rows, asked, metric)), FLOOR)
    truth = true_rows(base, queries, own_metric)
    index = Index.build(base, folder / "items", metric=own_metric, items={"id": np.arange(len(base)), "lot": lots})
    for n_lots in (100, 1):
        wanted = true_rows(base, queries, own_metric, np.flatnonzero(lots < n_lots))
        found = index.search(queries, where=f"lot<{n_lots}").rows
        yield f"a filter that keeps {n_lots / 1000:.1%}", against(recall(found, wanted), FLOOR)
    yield "--recall 0.9", against(recall(index.search(queries, recall=0.9).rows, truth), 0.88, 0.92)
    yield "--recall 0.99 --rerank 40", against(recall(index.search(queries, recall=0.99, rerank=40).rows, truth), 0.98)
    files = [*(folder / "l2").glob("cells/*/[0-9]*"), *(folder / "l2").glob("segments/*/cells/c/*")]
    size = sum(file.stat().st_size for file in files) / len(base)
    yield "bytes a row over the dimension + 16", against(size / (base.shape[1] + 16), ceiling=1.1)
    index = Index.build(base, folder / "coarse", metric=own_metric, n_bits=4 * base.shape[1])
    yield "4 bits a value, --rerank 20", against(recall(index.search(queries, rerank=20).rows, truth), 0.95)


def _recalls(case: Case, metric: str) -> dict[str, float]:
    """At each k, and of a join to the usual tenth distance. A hit that ties with the true k-th counts as found."""
    truth = distances(case.rows, case.queries, metric)
    if case.eligible is not None:
        truth[:, ~case.eligible] = np.inf
    best, figures = np.sort(np.partition(truth, 100, axis=1)[:, :100], axis=1), {}
    for k in (1, 10, 100):
        found, kth = case.index.search(case.queries, k, **case.options).rows, best[:, k - 1, None]
        figures[f"k={k}"] = float(np.mean(np.take_along_axis(truth, found, axis=1) <= kth + 1e-6 * np.abs(kth)))
    limit = float(np.median(best[:, 9]))
    matches = case.index.within(case.queries, max_distance=limit, where=case.options.get("where"))
    return figures | {"join": len(matches.rows) / np.count_nonzero(truth <= limit)}


def hard(name: str, folder: Path) -> Iterator[dict[str, Any]]:
    base, queries, _ = load_neighbor_set(name)
    for metric in ("l2", "cosine", "ip"):
        for case in hard_cases(base, queries, metric, folder):
            figures = _recalls(case, metric)
            yield {"metric": metric, "what": case.name} | figures | against(min(figures.values()), FLOOR)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {', '.join(NAMES)}; by default all but gist")
    parser.add_argument("--only", choices=["whole", "hard"], help="the whole set, or the hard cases made from it")
    arguments = parser.parse_args()
    for name in arguments.sets or [name for name in NAMES if name != "gist"]:
        if arguments.only != "hard":
            with tempfile.TemporaryDirectory() as folder:
                show(f"Recall@10 on {name}", [{"what": what} | figures for what, figures in cases(name, Path(folder))])
        if arguments.only != "whole":
            with tempfile.TemporaryDirectory() as folder:
                show(f"Hard cases from {name}", list(hard(name, Path(folder))))
