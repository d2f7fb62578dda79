"""The whole job on scikit-learn's digits."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distimvh.index.api import Index
from distimvh.workflows.convert import convert
from distimvh.workflows.train import train

_QUERIES, _SHARD_ROWS, _K = 200, 400, 10


@dataclass(frozen=True)
class Demo:
    rows: int
    queries: int
    shards: int
    same_digit: float
    true_neighbors: float


def demo(client: Any) -> Demo:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    asked, stored = order[:_QUERIES], order[_QUERIES:]
    with tempfile.TemporaryDirectory() as name:
        base = Path(name, "digits.zarr")
        convert(X[stored].astype(np.uint8), base)
        imh, itq = (
            Index.build(base, Path(name, method), train(base, method, 64), shard_rows=_SHARD_ROWS, client=client)
            for method in ("imh", "itq")
        )
        similar, near = imh.search(X[asked], _K), itq.search(X[asked], _K, rerank=100)
    tenth = np.array([np.sort(np.linalg.norm(X[stored] - query, axis=1))[_K - 1] for query in X[asked]])
    return Demo(
        rows=len(stored),
        queries=_QUERIES,
        shards=-(-len(stored) // _SHARD_ROWS),
        same_digit=float(np.mean(y[stored][similar.rows] == y[asked, None])),
        true_neighbors=float(np.mean(near.distances <= tenth[:, None] + 1e-9)),
    )
