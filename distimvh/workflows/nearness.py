"""How near rows lie to their nearest other, from which a user can choose a threshold for duplicates."""

from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.kinds.pairs import joined, make_pairs
from distimvh.index.rows.eligible import ShardPart, filtered
from distimvh.index.rows.pair_keys import KeyColumns, are_equal
from distimvh.index.search.pipeline import gather
from distimvh.index.search.plan import Request, plan_nearest
from distimvh.locations import Location
from distimvh.progress import listening
from distimvh.workflows.plots import Line, draw

_SAMPLE, _BINS = 500, 12
_CANDIDATES, _EXAMPLES = 32, 2


def _sample(part: ShardPart, share: float, since: int) -> tuple[np.ndarray, int]:
    """A share of the eligible rows from `since` on, chosen by their numbers alone; and how many there are in all."""
    rows = part.rows()
    rows = rows[rows >= since]
    return rows[(rows * 0.6180339887498949) % 1 < share], len(rows)


def nearest_pairs(handle: Handle, where: Any, since: int, same: Any) -> tuple[np.ndarray, int]:
    """Pair a sample of the eligible rows from `since` on with their nearest rows. Also return the eligible rows' count.

    The distances are as the index gives them. With the columns `same`, a row is paired with the first of its few
    nearest rows that equals it there, and is left out if none does.
    """
    snapshot, columns = handle.snapshot, KeyColumns.named(handle.snapshot, same, "same")
    parts = [part for part in filtered(snapshot, handle.parts, where) if part.shard.stop > since]
    n_rows = sum(count for _, count in handle.runner.run(_sample, [(part, 0, since) for part in parts]))
    if not n_rows:
        return joined([]), 0
    found = handle.runner.run(_sample, [(part, _SAMPLE / n_rows, since) for part in parts])
    rows = np.concatenate([rows for rows, _ in found])
    with listening(None):
        hits = gather(plan_nearest(handle, Request(rows, None, where), _CANDIDATES if columns else 1))
    values = hits.hamming if hits.distances is None else hits.distances
    assert values is not None
    pairs = make_pairs(np.repeat(rows, hits.rows.shape[1]), hits.rows.ravel(), values.ravel())
    pairs = pairs[are_equal(*(columns.of_rows(snapshot, pairs[side]) for side in ("row", "other"))).all(axis=1)]
    return pairs[np.unique(pairs["row"], return_index=True)[1]], n_rows


def examples(pairs: np.ndarray, bins: list[dict[str, float]]) -> np.ndarray:
    """Return a few pairs from the middle of each bin of the histogram, nearest first. Two rows appear together once."""
    pairs = pairs[np.unique(np.sort(np.c_[pairs["row"], pairs["other"]]), axis=0, return_index=True)[1]]
    pairs = pairs[np.argsort(pairs["distance"], kind="stable")]
    by_bin = np.split(pairs, pairs["distance"].searchsorted([each["up_to"] for each in bins[:-1]], "right"))
    return joined([own[max(0, (len(own) - _EXAMPLES) // 2) :][:_EXAMPLES] for own in by_bin])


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
