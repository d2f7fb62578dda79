"""An index's measured recall under each rule, and the cheapest rule that reaches a target."""

from dataclasses import dataclass
from functools import lru_cache
from math import log, sqrt

import numpy as np

from distimvh.index.spaces.nearest.rule import EVERY_CELL, Rule
from distimvh.storage.files import load_checked
from distimvh.storage.snapshot import Snapshot

FIRST_CELLS = (1, 2, 4, 8)
KS = (1, 2, 5, 10, 20, 50, 100)
DEPTHS = (1, 2, 4, 100)  # Candidates that are re-ranked, as multiples of k. 1 is the same as no re-ranking.
N_ALPHAS = 48
_MARGIN = 0.04  # Times √(target·(1 − target)): about three standard errors of the measurement.


@dataclass(frozen=True, eq=False)
class Curve:
    """`recalls` is [first cells, k, depth, α]. The αs ascend from −∞ to +∞.

    For each k, `fars` has an estimate that is beyond the k-th of nearly every query that was measured.
    """

    alphas: np.ndarray
    fars: np.ndarray
    recalls: np.ndarray

    @classmethod
    def parse(cls, data: np.ndarray) -> "Curve":
        alphas, fars, recalls = np.split(data.view("<f4").astype(np.float64), [N_ALPHAS, N_ALPHAS + len(KS)])
        return cls(alphas, fars, recalls.reshape(len(FIRST_CELLS), len(KS), len(DEPTHS), N_ALPHAS))

    def to_bytes(self) -> bytes:
        return np.r_[self.alphas, self.fars, self.recalls.ravel()].astype("<f4").tobytes()

    def at(self, k: int, depth: int) -> np.ndarray:
        """[first cells, α], rising with α. Past the largest k that was measured, that one's."""
        place = float(np.interp(log(k), [log(each) for each in KS], range(len(KS))))
        low, high = int(place), min(int(place) + 1, len(KS) - 1)
        tables = self.recalls[:, :, sum(depth >= multiple * k for multiple in DEPTHS[1:-1]) + (depth >= 8 * k + 20)]
        return np.maximum.accumulate(tables[:, low] + (place - low) * (tables[:, high] - tables[:, low]), axis=1)

    def recall_of(self, rule: Rule, k: int) -> float:
        """Without re-ranking."""
        alphas = self.alphas.clip(-1e38, 1e38)
        return float(np.interp(rule.alpha, alphas, self.at(k, k)[FIRST_CELLS.index(rule.first_cells)]))


def load_curve(snapshot: Snapshot) -> Curve | None:
    ref = snapshot.manifest.curve
    return load_checked(snapshot.root / ref.path, ref.digest, Curve.parse) if ref else None


def _room_to_adapt(target: float) -> float:
    """How far short of the target the first cells alone must fall.

    They are the same for every query, so only the rest adapts to queries unlike the rows. Low targets need more room.
    """
    return 0.01 + 4 * max(0.0, 0.95 - target)


@lru_cache(maxsize=256)
def choose_rule(curve: Curve | None, target: float, k: int, depth: int) -> tuple[Rule, float]:
    """The rule, and the most recall that any has. If that falls short, the rule is one that nearly has it."""
    if curve is None:
        return EVERY_CELL, 1.0
    recalls = curve.at(k, depth)
    ceiling = float(recalls[-1, -1])
    aim = min(target + _MARGIN * sqrt(target * (1 - target)), ceiling - 0.1 * (1 - target))
    row = max(0, int(np.count_nonzero(recalls[:, 0] <= aim - _room_to_adapt(target))) - 1)
    reached = int(recalls[row].searchsorted(aim))
    if target == 1 or reached >= N_ALPHAS - 1:
        return EVERY_CELL, ceiling
    between = slice(reached - 1, reached + 1)
    alpha = curve.alphas[reached] if reached <= 1 else np.interp(aim, recalls[row, between], curve.alphas[between])
    return Rule(FIRST_CELLS[row], float(alpha), float(np.interp(k, KS, curve.fars))), ceiling
