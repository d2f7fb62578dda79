"""The probe policy: which inverted lists a query probes after its first few, for a target recall.

The first lists give the query an estimate D of its k-th distance. With S the squared distance to a list's centroid, S₁
that to the nearest, and ρ the list's radius, the query probes every list that passes one of three tests:

    S ≤ ½S₁ + αD                      the list is near, for a query with neighbours at this distance
    (S + ρ² − D) / (2ρ√S) ≤ τ(D)      this need is the cosine at which a row of the list would come within D
    S ≤ S₁ + β√(D·S₁)                 the query is much nearer to rows than to any centroid, as after drift

Each test alone fails on some kind of query, and the three fail on different kinds. The inner product has one test,
whose need is (S − D) / the list's spread. α and τ come from the calibration.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import log, sqrt

import numpy as np

from distimvh.index.kinds.ivf.calibration import FIRST_PROBES, KS, MISS_RATES, Calibration
from distimvh.kernels.ivf.choose import ProbeLimits
from distimvh.kernels.ivf.steps import Thresholds, fill_limits
from distimvh.kernels.jit import frozen, settled

FEWEST_ROWS_TO_CHOOSE = 500  # In a smaller index a query probes every list.
_MARGIN = 0.03  # Times √(target·(1 − target)): for the error of the calibration.
_CODES_SHARE = 0.6  # Of the misses that a target allows, the codes' order may cause this share.
_RERANKED_SHARE = 0.05  # The same share after re-ranking.
_DRIFT_BETA = 0.8
_JOIN_BETA = 0.5  # With it 0.99 of the duplicates among sentence embeddings are found.


@dataclass(frozen=True)
class ProbePolicy:
    """With α = −∞ and no `needs`, only the first lists are probed; with α = +∞, all. τ is `needs` over `kths`."""

    first: int
    alpha: float = -np.inf
    kths: tuple[float, ...] = ()
    needs: tuple[float, ...] = ()
    beta: float = 0.0
    usual_ratio: float = np.inf  # β fades to nothing as D / S₁ rises from half of this to all of it.
    least_kth: float = -np.inf  # A smaller D counts as this.

    @property
    def probes_all(self) -> bool:
        return self.alpha == np.inf

    @property
    def is_fixed(self) -> bool:
        return self.alpha == -np.inf and not self.needs

    def limits(self, kth: np.ndarray, nearest: np.ndarray, radii: np.ndarray, *, is_product: bool) -> ProbeLimits:
        """The kernel's limits for queries with these D and S₁."""
        values = np.empty((3, len(kth)), np.float32)
        limits = ProbeLimits(values[0], values[1], values[2], frozen(radii, np.float32))
        settled(fill_limits)(self._thresholds, kth.astype(np.float32), nearest.astype(np.float32), is_product, limits)
        return limits

    @cached_property
    def _thresholds(self) -> Thresholds:
        scalars = float(self.alpha), float(self.beta), float(self.usual_ratio), float(self.least_kth)
        return Thresholds(*scalars, np.array(self.kths, np.float64), np.array(self.needs, np.float64))

    def at_least(self, other: "ProbePolicy") -> "ProbePolicy":
        """A policy with the wider of each threshold of the two."""
        wider = replace(self, first=max(self.first, other.first), alpha=max(self.alpha, other.alpha))
        if not (self.needs and other.needs):
            return wider
        kths = np.union1d(self.kths, other.kths)
        needs = np.maximum(np.interp(kths, self.kths, self.needs), np.interp(kths, other.kths, other.needs))
        return replace(wider, kths=tuple(kths.tolist()), needs=tuple(needs.tolist()))


EVERY_LIST = ProbePolicy(FIRST_PROBES[-1], np.inf)


def needs_of(scores: np.ndarray, kth: np.ndarray, radii: np.ndarray, *, is_product: bool) -> np.ndarray:
    """The least τ at which a query whose D is `kth` probes a list with this score and radius."""
    if is_product:
        return (scores - kth) / np.maximum(radii, 1e-30)
    return (scores + radii * radii - kth) / np.maximum(2 * radii * np.sqrt(scores), 1e-30)


def cautious_policy(target: float, k: int, n_rows: int, n_lists: int, *, is_product: bool) -> ProbePolicy:
    """The policy of an index without thresholds. It probes more than most data needs. A join has k = 1."""
    if target > 0.995 or n_rows < FEWEST_ROWS_TO_CHOOSE:
        return EVERY_LIST
    strictness = max(log(0.05 / (1 - target)), -2)  # 0 at the default target.
    if is_product:
        return ProbePolicy(round((4.5 + strictness) * n_lists**0.5), 2 + 0.5 * strictness)
    first = max(FIRST_PROBES[-1], round((2.5 + 0.8 * strictness) * n_lists**0.5))
    return ProbePolicy(first, 1.16 + 0.3 / k + 0.1 * strictness, beta=_DRIFT_BETA, usual_ratio=1.0)


def _at_miss_rate(thresholds: np.ndarray, miss_rate: float) -> np.ndarray:
    """Interpolate along the last axis, which follows MISS_RATES."""
    return _between(thresholds.T, float(np.interp(-miss_rate, -MISS_RATES, range(len(MISS_RATES))))).T


def _between(table: np.ndarray, place: float) -> np.ndarray:
    """Interpolate along the first axis."""
    low, high = (table[min(int(place) + step, len(table) - 1)].astype(np.float64) for step in (0, 1))
    return low + (place - int(place)) * (high - low)


def _room_to_adapt(target: float) -> float:
    """How far short of the target the first probes alone must fall.

    They are the same for every query, so only the rest adapts to queries unlike the rows. Low targets need more room.
    """
    return 0.04 + 4 * max(0.0, 0.95 - target)


def codes_suffice(code_recall: float, target: float) -> bool:
    """Whether estimates whose order has this recall leave the probes enough room to reach the target."""
    return 1 - code_recall < _CODES_SHARE * (1 - target)


def kept_share(code_recall: float, target: float, *, is_reranked: bool = False) -> float:
    """The share of the true neighbours in the probed lists that end among the hits."""
    if is_reranked or not codes_suffice(code_recall, target):
        return 1 - _RERANKED_SHARE * (1 - target)
    return code_recall


def _with_margin(target: float, k: int) -> float:
    """A query's recall varies most at k = 1, and so does a threshold that was measured there."""
    return target + _MARGIN * (1 + 1 / k**2) * sqrt(target * (1 - target))


@lru_cache(maxsize=256)
def search_policy(calibration: Calibration, target: float, k: int, kept: float) -> ProbePolicy:
    """The policy for the k nearest rows. `kept` is the `kept_share`."""
    aim = min(_with_margin(target, k) / kept, 1 - 0.2 * (1 - target))
    if 1 - aim < MISS_RATES[-1]:
        return EVERY_LIST
    place = float(np.interp(log(k), [log(each) for each in KS], range(len(KS))))
    alone = _between(calibration.first_recalls.T, place)
    row = max(0, int(np.count_nonzero(alone <= aim - _room_to_adapt(target))) - 1)
    return ProbePolicy(
        FIRST_PROBES[row],
        float(_at_miss_rate(_between(calibration.alphas[row], place), 1 - aim)),
        tuple(_between(calibration.kths[row], place).tolist()),
        tuple(_at_miss_rate(_between(calibration.needs[row], place), 1 - aim).tolist()),
        float(np.interp(target, (0.7, 0.95), (0, _DRIFT_BETA))),
        max(float(_between(calibration.usual_ratios[row], place)), 1e-30),
    )


@lru_cache(maxsize=256)
def join_policy(calibration: Calibration, target: float, *, is_product: bool) -> ProbePolicy:
    """The policy for every row within a distance, which stands for D.

    Pairs may be nearer than any that the calibration met. By distance, β covers those: a step of √D changes the gap
    between two centroids' scores in proportion to it. By the inner product, they probe as the nearest pairs met do.
    """
    miss_rate = max(1 - _with_margin(target, 10), 0.2 * (1 - target))
    if miss_rate < MISS_RATES[-1]:
        return EVERY_LIST
    kths, needs = calibration.pair_distances.tolist(), _at_miss_rate(calibration.pair_needs, miss_rate).tolist()
    policy = ProbePolicy(FIRST_PROBES[-1], kths=tuple(kths), needs=tuple(needs))
    return replace(policy, least_kth=kths[0]) if is_product else replace(policy, beta=_JOIN_BETA)
