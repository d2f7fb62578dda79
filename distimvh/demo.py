"""Each job on scikit-learn's digits, through the public names alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distimvh.api import Index
from distimvh.locations.temporary import private_folder
from distimvh.workflows.convert import convert
from distimvh.workflows.train import train

_QUERIES, _SHARD_ROWS, _K = 200, 400, 10
_PAIRS, _COPIES = 800, 25


@dataclass(frozen=True)
class Demo:
    """The sizes, and for each job the share that it got right."""

    rows: int
    queries: int
    shards: int
    same_digit: float
    same_digit_across_views: float
    true_neighbors: float
    copies_planted: int
    copies_found: int
    other_duplicates: int


def demo(client: Any) -> Demo:
    """Search by kind, across views and for true neighbours, and find planted copies."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    asked, stored = np.split(rng.permutation(len(X)), [_QUERIES])
    rows, queries = X[stored].astype(np.uint8), X[asked]
    with private_folder() as temporary:
        folder, base = Path(temporary.url), Path(temporary.url, "digits.zarr")
        convert(rows, base)
        by_kind = Index.build(base, folder / "imh", method="imh", shard_rows=_SHARD_ROWS, client=client)
        similar = by_kind.search(queries, _K)

        halves = {"top": rows[:_PAIRS, :32], "bottom": rows[:_PAIRS, 32:]}
        model = train(halves, "imvh", labels=y[stored][:_PAIRS])
        bottoms = Index.build(rows[_PAIRS:, 32:], folder / "imvh", model, view="bottom", client=client)
        across = bottoms.search(queries[:, :32], _K, view="top")

        nearest = Index.build(base, folder / "nearest", client=client)
        near = nearest.search(queries, _K)
        np.save(folder / "copies.npy", rows[:_COPIES] + rng.normal(0, 0.1, (_COPIES, X.shape[1])))
        nearest.add(folder / "copies.npy")
        dropped = nearest.duplicates(max_distance=2.0)["row"].to_numpy()

    distances = np.array([np.linalg.norm(rows - query, axis=1) for query in queries])
    tenth = np.sort(distances, axis=1)[:, _K - 1 : _K]
    return Demo(
        rows=len(rows),
        queries=_QUERIES,
        shards=-(-len(rows) // _SHARD_ROWS),
        same_digit=float(np.mean(y[stored][similar.rows] == y[asked, None])),
        same_digit_across_views=float(np.mean(y[stored][_PAIRS + across.rows] == y[asked, None])),
        true_neighbors=float(np.mean(np.take_along_axis(distances, near.rows, axis=1) <= tenth)),
        copies_planted=_COPIES,
        copies_found=int(np.sum(dropped >= len(rows))),
        other_duplicates=int(np.sum(dropped < len(rows))),
    )
