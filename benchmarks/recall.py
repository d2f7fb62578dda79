"""The recall that `nearest` gives when it is only asked for it: in each metric, under filters, and with fewer bits."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, recall, show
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {', '.join(NAMES)}")
    for name in parser.parse_args().sets or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            show(f"Recall@10 on {name}", [{"what": what} | figures for what, figures in cases(name, Path(folder))])
