"""The whole job on scikit-learn's digits."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distimvh.index.search.pipeline import gather
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.index.write.build import build
from distimvh.locations import locate
from distimvh.runners import make_runner
from distimvh.sources.vectors import as_vectors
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
        source, runner, request = as_vectors(base), make_runner(client), Request(as_vectors(X[asked]))
        imh, _ = build(source, locate(name) / "imh", train(base, "imh", 64), runner, shard_rows=_SHARD_ROWS)
        itq, _ = build(source, locate(name) / "itq", train(base, "itq", 64), runner, shard_rows=_SHARD_ROWS)
        similar = gather(plan_nearest(imh, request, _K))
        near = gather(plan_nearest(itq, request, _K, rerank=100))
    tenth = np.array([np.sort(np.linalg.norm(X[stored] - query, axis=1))[_K - 1] for query in X[asked]])
    return Demo(
        rows=len(stored),
        queries=_QUERIES,
        shards=-(-len(stored) // _SHARD_ROWS),
        same_digit=float(np.mean(y[stored][similar.rows] == y[asked, None])),
        true_neighbors=float(np.mean(near.distances <= tenth[:, None] + 1e-9)),
    )
