"""Turning trial queries into the probe policy's thresholds: each is a quantile of what the true neighbours need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.index.kinds.ivf.calibration import (
    FIRST_PROBES,
    KS,
    MISS_RATES,
    N_BINS,
    SHOWN_KS,
    SHOWN_TARGETS,
    Calibration,
)
from distimvh.index.kinds.ivf.policy import ProbePolicy, kept_share, needs_of, search_policy
from distimvh.kernels.ivf.steps import NEAREST_WEIGHT

_RANKS_OF_K = 10  # At most so many of a query's k neighbours, evenly spaced, stand for all.
# TrialQueries joins: each reaches to a query's neighbour of the first rank, and should find that of the second.
_JOIN_RANKS, _MATCH_RANKS = np.array([[0, 1, 2, 4, 7, 12, 20, 35, 60, 99], [0, 1, 1, 3, 2, 10, 10, 25, 15, 70]])
_NO_NEED = {False: -1.0, True: -3.0}  # By whether it is the inner product: the need of a list that is probed first.
_LARGEST_NEED = 1e6
_ROUNDING = 1e-3  # Of a centroid's score in the ranking.


@dataclass(frozen=True)
class TrialQueries:
    """Queries that lack some of their nearest lists, and their best candidates in all the others."""

    rows: np.ndarray  # [query, candidate], by their estimates,
    estimates: np.ndarray  # which are infinite where the candidates have run out.
    lists: np.ndarray  # [query, neighbour]: the list of each of the first candidates,
    scores: np.ndarray  # and its centroid's score.
    nearest_lists: np.ndarray
    nearest_scores: np.ndarray
    kths: np.ndarray  # [query, first probes, k]: the k-th estimate after the first probes,
    first_scores: np.ndarray  # and the score of the last list among those.


@dataclass(frozen=True)
class _Neighbours:
    """[query, neighbour], for the queries of a trial that have k hits."""

    kths: np.ndarray
    nearest_scores: np.ndarray
    scores: np.ndarray
    is_first: np.ndarray
    needs: np.ndarray


def fill_thresholds(calibration: Calibration, trials: Sequence[TrialQueries], *, is_product: bool) -> None:
    """Fill in all that the probe policy reads. The radii and the codes' recall must be there already.

    α, which holds for any D, comes from the queries without their nearest list: the trial most like new queries.
    """
    for at in np.ndindex(len(FIRST_PROBES), len(KS)):
        found = [_neighbours(trial, calibration.radii, *at, is_product=is_product) for trial in trials]
        fresh = found[1] if len(found[1].kths) else found[0]
        ratios = (fresh.scores - NEAREST_WEIGHT * fresh.nearest_scores) / np.maximum(fresh.kths, 1e-30)
        alphas = fresh.needs if is_product else np.where(fresh.is_first, 0, ratios.clip(0, _LARGEST_NEED))
        calibration.alphas[at], calibration.first_recalls[at] = _quantiles(alphas), max(fresh.is_first.mean(), 1e-6)
        calibration.usual_ratios[at] = np.median(fresh.kths / fresh.nearest_scores.clip(1e-6))
        kths, needs = np.concatenate([each.kths[:, 0] for each in found]), np.vstack([each.needs for each in found])
        calibration.kths[at], calibration.needs[at] = _binned(kths, needs)
    calibration.pair_distances[:], calibration.pair_needs[:] = _binned(*_pairs(trials, calibration.radii, is_product))
    for row, column in np.ndindex(calibration.shown_recalls.shape):
        k, target = SHOWN_KS[row], SHOWN_TARGETS[column]
        kept = kept_share(calibration.code_recall(k), target)
        policy = search_policy(calibration, target, k, kept)
        shares = [_share_probed(policy, trial, calibration.radii, k, is_product) for trial in trials[:2]]
        calibration.shown_recalls[row, column] = min(shares)


def _neighbours(trial: TrialQueries, radii: np.ndarray, first: int, column: int, *, is_product: bool) -> _Neighbours:
    k, n = KS[column], min(KS[column], _RANKS_OF_K)
    has_hits = np.flatnonzero(trial.kths[:, first, column] < np.inf)[:, None]
    ranks = (2 * np.arange(n) + 1) * k // (2 * n)
    kths, scores = trial.kths[has_hits, first, column].astype(np.float64), trial.scores[has_hits, ranks]
    is_first = _is_within(scores, trial.first_scores[has_hits, first, column])
    needs = _needs(scores, kths, radii[trial.lists[has_hits, ranks]], is_first, is_product)
    return _Neighbours(kths, trial.nearest_scores[has_hits].astype(np.float64), scores, is_first, needs)


def _pairs(trials: Sequence[TrialQueries], radii: np.ndarray, is_product: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distance of each trial join, and the need of its match."""
    distances, needs = [], []
    for trial in trials:
        queries, columns = np.nonzero(trial.estimates[:, _JOIN_RANKS] < np.inf)
        at = queries, _MATCH_RANKS[columns]
        is_first = _is_within(trial.scores[at], trial.first_scores[queries, -1, 0])
        distances.append(trial.estimates[queries, _JOIN_RANKS[columns]].astype(np.float64))
        needs.append(_needs(trial.scores[at], distances[-1], radii[trial.lists[at]], is_first, is_product))
    return np.concatenate(distances), np.concatenate(needs)


def _is_within(scores: np.ndarray, last_scores: np.ndarray) -> np.ndarray:
    return scores <= last_scores + _ROUNDING * np.abs(last_scores)


def _needs(
    scores: np.ndarray, kths: np.ndarray, radii: np.ndarray, is_first: np.ndarray, is_product: bool
) -> np.ndarray:
    needs = needs_of(scores, kths, radii.astype(np.float64), is_product=is_product)
    return np.where(is_first, _NO_NEED[is_product], needs.clip(_NO_NEED[is_product], _LARGEST_NEED))


def _quantiles(values: np.ndarray) -> np.ndarray:
    """The value that each of MISS_RATES of these exceed."""
    ordered = np.sort(values, axis=None)
    return ordered[len(ordered) - 1 - (MISS_RATES * len(ordered)).astype(int)]


def _binned(distances: np.ndarray, needs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median distance and the thresholds of overlapping bins, each a sixth of all.

    A bin takes any larger threshold of a farther one. Near copies in one list need none, and a query that lies between
    them and ordinary neighbours must not learn from that.
    """
    order = np.argsort(distances, kind="stable")
    edges = np.arange(N_BINS + 2) * len(order) // (N_BINS + 1)
    bins = [order[low : max(high, low + 1)] for low, high in zip(edges[:-2], edges[2:], strict=True)]
    thresholds = np.array([_quantiles(needs[members]) for members in bins])
    medians = np.array([distances[members[len(members) // 2]] for members in bins])
    return medians, np.maximum.accumulate(thresholds[::-1])[::-1]


def _share_probed(policy: ProbePolicy, trial: TrialQueries, radii: np.ndarray, k: int, is_product: bool) -> float:
    """The share of a trial's k nearest that lie in the lists of a policy."""
    found = _neighbours(trial, radii, FIRST_PROBES.index(policy.first), KS.index(k), is_product=is_product)
    if policy.probes_all or not len(found.kths):
        return 1.0
    limits = policy.limits(found.kths[:, 0], found.nearest_scores[:, 0], radii, is_product=is_product)
    is_probed = found.is_first | (found.needs <= limits.needs[:, None])
    return float(np.mean(is_probed if is_product else is_probed | (found.scores <= limits.scores[:, None])))
