"""`same` and `different` on the glosses, against brute force: warm, on one thread, in CPU time."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import against, best_times, folder_from, show
from distimvh import Index

N_QUERIES, N_CHECKED, N_TENANTS, DOC_ROWS, K = 5000, 1000, 500, 10, 10


def per_tenant(blocks: list[tuple[np.ndarray, np.ndarray]], Q: np.ndarray, tenants: np.ndarray) -> np.ndarray:
    """NumPy at its best: a product for each tenant, whose unit rows lie ready in a block of their own."""
    found = np.empty((len(Q), K), np.int64)
    for tenant, (rows, block) in enumerate(blocks):
        own = np.flatnonzero(tenants == tenant)
        distances = -Q[own] @ block.T
        best = np.argpartition(distances, K)[:, :K]
        found[own] = rows[np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(1), 1)]
    return found


def recall(X: np.ndarray, Q: np.ndarray, found: np.ndarray, values: np.ndarray, asked: np.ndarray, same: bool) -> float:
    """The share of the first queries' hits that are as near as the true k-th. Every hit must pass the condition."""
    assert ((values[found] == asked[:, None]) == same).all()
    shares = []
    for some in np.array_split(np.arange(N_CHECKED), 10):
        distances = np.where((values == asked[some, None]) == same, -Q[some] @ X.T, np.inf)
        kth = np.partition(distances, K - 1)[:, K - 1 : K]
        shares.append(np.mean(np.take_along_axis(distances, found[some], 1) <= kth + 1e-6))
    return float(np.mean(shares))


def measure(folder: Path) -> list[dict[str, Any]]:
    """Tenants are random. The rows of a document share their nearest of 256 glosses, and so are alike."""
    data, rng = folder_from("DISTIMVH_EMBEDDINGS"), np.random.default_rng(0)
    X, words = np.load(data / "glosses.npy"), np.load(data / "headwords.npy")
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    items = {"id": np.arange(len(X)), "tenant": rng.integers(0, N_TENANTS, len(X))}
    items["category"] = pq.read_table(data / "glosses.parquet")["category"].to_numpy()
    items["doc"] = np.argsort(np.argsort((X @ X[:256].T).argmax(axis=1), kind="stable")) // DOC_ROWS
    index = Index.build(data / "glosses.npy", folder / "i", items=items, metric="cosine", n_threads=1)
    query_items, Q = {name: values[:N_QUERIES] for name, values in items.items()}, words[:N_QUERIES]
    blocks = [(rows, X[rows]) for rows in (np.flatnonzero(items["tenant"] == each) for each in range(N_TENANTS))]
    results = []
    for option, column, floor in (
        ("same", "tenant", 0.95),
        ("different", "category", 0.93),
        ("different", "doc", 0.93),
    ):
        search = partial(index.search, Q, K, query_items=query_items, **{option: column})
        found = search().rows.reshape(N_QUERIES, K)
        other = (
            partial(per_tenant, blocks, Q, query_items["tenant"]) if option == "same" else partial(index.search, Q, K)
        )
        own_time, other_time = best_times(search, other, repeats=3, clock=time.process_time)
        share = recall(X, Q, found, items[column], query_items[column], option == "same")
        line = {"condition": f"--{option} {column}", "ms": own_time * 1e3, "times the other": own_time / other_time}
        line["the other"] = "NumPy per tenant" if option == "same" else "no condition"
        results.append(line | against(share, floor=floor))
    return results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        show(f"The recall of {N_QUERIES:,} headwords' {K} nearest glosses under a condition", measure(Path(name)))
