"""How near rows lie to their nearest other, from which a user can choose a threshold for duplicates."""

from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import ShardPart, filtered
from distimvh.index.search.pipeline import gather
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.locations import Location
from distimvh.progress import listening
from distimvh.workflows.plots import Line, draw

_SAMPLE, _BINS = 500, 12


def _sample(part: ShardPart, share: float, since: int) -> tuple[np.ndarray, int]:
    """A share of the eligible rows from `since` on, chosen by their numbers alone; and how many there are in all."""
    rows = part.rows()
    rows = rows[rows >= since]
    return rows[(rows * 0.6180339887498949) % 1 < share], len(rows)


def nearest_distances(handle: Handle, where: Any, since: int) -> tuple[np.ndarray, int]:
    """Those of a sample of the eligible rows from `since` on, as the index gives them; and how many rows those are."""
    parts = [part for part in filtered(handle.snapshot, handle.parts, where) if part.shard.stop > since]
    n_rows = sum(count for _, count in handle.runner.run(_sample, [(part, 0, since) for part in parts]))
    if not n_rows:
        return np.empty(0), 0
    found = handle.runner.run(_sample, [(part, _SAMPLE / n_rows, since) for part in parts])
    with listening(None):
        hits = gather(plan_nearest(handle, Request(np.concatenate([rows for rows, _ in found]), None, where), 1))
    values = hits.hamming if hits.distances is None else hits.distances
    assert values is not None
    return values.ravel().astype(np.float64), n_rows


def histogram(distances: np.ndarray) -> list[dict[str, float]]:
    """Bins of a round width. The farthest hundredth lie in the last."""
    if not len(distances):
        return []
    rough = max(float(np.quantile(distances, 0.99)), 1e-30) / _BINS
    unit = 10.0 ** np.floor(np.log10(rough))
    width = next(step * unit for step in (1, 2, 5, 10) if step * unit >= rough)
    width = max(width, 1) if (distances == np.round(distances)).all() else width
    bins = np.minimum(np.maximum(np.ceil(distances / width), 1), np.ceil(rough * _BINS / width)).astype(int)
    shares = np.bincount(bins)[1:] / len(distances)
    tops = [float(f"{width * number:.6g}") for number in range(1, len(shares))]
    tops.append(float(f"{max(width * len(shares), distances.max()):.6g}"))
    return [{"up_to": top, "share": share} for top, share in zip(tops, shares.tolist(), strict=True)]


def plot_histogram(bins: list[dict[str, float]], folder: Location) -> None:
    tops, shares = [each["up_to"] for each in bins], [each["share"] for each in bins]
    lines = [Line("in each bin", tops, shares), Line("up to there", tops, np.cumsum(shares).tolist())]
    draw(folder / "nearest-distances.png", "A sample's distances to the nearest row", "distance", "share", {"": lines})
