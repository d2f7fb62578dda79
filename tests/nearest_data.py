"""A small corpus for `nearest`, with enough cells that a query visits only some."""

from functools import cache

import numpy as np
from helpers import blobs

from distimvh import Index, train

METRICS = ["l2", "cosine", "ip"]
N = 4000
_rows = blobs(N + 200, 20, n_classes=30, spread=0.8)[0]
_rows *= np.random.default_rng(1).lognormal(0, 0.25, (len(_rows), 1)).astype(np.float32)
_rows.flags.writeable = False
X, Q = _rows[:N], _rows[N:]


def items(start=0, stop=N):
    numbers = np.arange(start, stop)
    return {"id": [f"item {n}" for n in numbers], "n": numbers, "group": numbers % 500}


@cache
def model(metric="l2"):
    return train(X, "nearest", metric=metric)


def build(path, source=X, metric="l2", **options):
    return Index.build(source, path, model(metric), metric=metric, **{"items": items(), "shard_rows": 1100} | options)
