"""The arithmetic between the scans of a search: a few values a query, where NumPy would take long to start."""

from typing import NamedTuple

import numpy as np

from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.ivf.best import store_estimate
from distimvh.kernels.ivf.choose import ProbeLimits
from distimvh.kernels.ivf.scan import QUERY_BITS
from distimvh.kernels.jit import kernel

NEAREST_WEIGHT = 0.5
_KEY_PRECISION = 2.0**-17


@kernel
def probe_nearest(
    keys: np.ndarray, queries: np.ndarray, column: int, probes: np.ndarray, lists: np.ndarray, scores: np.ndarray
) -> int:
    """Have `queries[i]` probe the lists whose keys are in `keys[i]`, and count those.

    The key in `column` gives the query's nearest list and its score, which go into `lists` and `scores`.
    """
    n = 0
    for i in range(len(keys)):
        query = queries[i]
        for key in keys[i]:
            if key != NO_HIT:
                probes[n] = (key & ROW_MASK) << QUERY_BITS | query
                n += 1
        lists[query] = 0 if keys[i, column] == NO_HIT else keys[i, column] & ROW_MASK
        store_estimate(scores, query, keys[i, column] >> ROW_BITS, False)
    return n


@kernel
def copy_without(pairs: np.ndarray, others: np.ndarray, out: np.ndarray) -> int:
    """Copy the sorted `pairs` that are not among the sorted `others`, and count them."""
    i = j = n = np.uint64(0)
    while i < len(pairs) and j < len(others):
        pair, other = pairs[i], others[j]
        out[n] = pair
        i, j, n = i + np.uint64(pair <= other), j + np.uint64(other <= pair), n + np.uint64(pair < other)
    for rest in range(i, np.uint64(len(pairs))):
        out[n + rest - i] = pairs[rest]
    return np.int64(n + np.uint64(len(pairs)) - i)  # type: ignore[return-value]


@kernel
def mark_lists(pairs: np.ndarray, first_list: int, is_probed: np.ndarray) -> None:
    """Mark the list of each pair, in a mask that counts from `first_list`."""
    for pair in pairs:
        is_probed[(pair >> QUERY_BITS) - first_list] = True


@kernel
def are_marked(pairs: np.ndarray, first_list: int, is_marked: np.ndarray) -> bool:
    """Whether the list of each pair is marked, in a mask that counts from `first_list`."""
    n_marked = 0
    for pair in pairs:
        n_marked += is_marked[(pair >> QUERY_BITS) - first_list]
    return n_marked == len(pairs)


@kernel
def is_any_below(scores: np.ndarray, queries: np.ndarray, limit: np.float32) -> bool:
    """Whether any of these queries has a score below the limit."""
    n_below = 0
    for query in queries:
        n_below += scores[query] < limit
    return n_below > 0


@kernel
def fill_distances(estimates: np.ndarray, squared_scale: float, is_cosine: bool, distances: np.ndarray) -> None:
    """The Euclidean or cosine distances that estimates of scaled, squared distances stand for."""
    for at in range(len(estimates)):
        squared = max(np.float64(estimates[at]), 0.0) / squared_scale
        distances[at] = min(squared / 2.0, 2.0) if is_cosine else np.sqrt(squared)


@kernel
def fill_errors(
    kth: np.ndarray, scores: np.ndarray, radii: np.ndarray, error: float, dim: int, out: np.ndarray
) -> None:
    """The standard error of each query's estimates near `kth`, given the score and the radius of its nearest list.

    A row at that distance has a residual of about the list's radius, as far as the triangle inequality allows. Without
    `kth`, the longer of the radius and the query's residual stands in. A `dim` of 0 stands for the inner product.
    """
    for query in range(len(out)):
        at = min(max(np.float64(kth[query] if kth.size else scores[query]), -1e38), 1e38)
        spread = np.float64(radii[query])
        if dim:
            to_centroid, to_row = np.sqrt(min(max(np.float64(scores[query]), 0), 1e38)), np.sqrt(max(at, 0))
            residual = min(max(spread, abs(to_centroid - to_row)), to_centroid + to_row)
            spread = 2 * to_centroid * (residual if kth.size else max(spread, to_centroid)) / np.sqrt(dim)
        out[query] = error * spread + _KEY_PRECISION * abs(at)


class Thresholds(NamedTuple):
    """A probe policy's fields, as `index/kinds/ivf/policy.py` explains them. `needs` is τ at each of `kths`."""

    alpha: float
    beta: float
    usual_ratio: float
    least_kth: float
    kths: np.ndarray
    needs: np.ndarray


@kernel
def fill_limits(policy: Thresholds, kth: np.ndarray, scores: np.ndarray, is_product: bool, limits: ProbeLimits) -> None:
    """The limits of queries with these k-th estimates, whose nearest centroids have these scores."""
    kths, needs = policy.kths, policy.needs
    for query in range(len(kth)):
        at = min(max(np.float64(kth[query]), policy.least_kth, -1e30 if is_product else 1e-30), 1e30)
        above = 0
        while above < len(kths) and kths[above] <= at:
            above += 1
        need = needs[min(above, len(kths) - 1)] if len(kths) else -1.0
        if 0 < above < len(kths):
            need += (needs[above - 1] - need) * (kths[above] - at) / (kths[above] - kths[above - 1])
        nearest = max(np.float64(scores[query]), 1e-30)
        beta = policy.beta * min(max(2 - 2 * at / nearest / policy.usual_ratio, 0), 1)
        score = max(NEAREST_WEIGHT * nearest + policy.alpha * at, nearest + beta * np.sqrt(at * nearest))
        limits.kth[query], limits.scores[query] = at, at if is_product else min(score, 1e38)
        limits.needs[query] = max(need, policy.alpha) if is_product else need


@kernel
def fill_progress(keys: np.ndarray, rank: int, depth: int, kth: np.ndarray, is_full: np.ndarray) -> None:
    """Each query's estimate of hit number `rank`, and whether it has `depth` hits. `keys` are a `Best`'s, sorted."""
    for query in range(len(kth)):
        store_estimate(kth, query, keys[query, rank] >> ROW_BITS, False)
        is_full[query] = keys[query, depth] != NO_HIT


@kernel
def drop_beyond_margins(keys: np.ndarray, rank: int, margins: np.ndarray, scratch: np.ndarray) -> None:
    """Replace by NO_HIT the sorted keys whose estimates may lie more than the margin beyond that of number `rank`."""
    for query in range(len(keys)):
        store_estimate(scratch, 0, keys[query, rank - 1] >> ROW_BITS, True)
        limit = scratch[0] + margins[query]
        for place in range(rank, keys.shape[1]):
            store_estimate(scratch, 0, keys[query, place] >> ROW_BITS, True)
            if scratch[0] > limit:
                keys[query, place] = NO_HIT
