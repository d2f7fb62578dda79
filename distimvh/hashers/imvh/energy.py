"""The terms of objective 4. B holds ±1 codes, V the real projections, and z one column of B."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distimvh.hashers.linalg import signs
from distimvh.kernels.distinctiveness import weighted_sums
from distimvh.kernels.hamming.tiles import query_words
from distimvh.sources.tables.labels import Labels


@dataclass(frozen=True)
class Schedule:
    alpha: list[float]
    beta: list[float]
    n_outer: int
    n_inner: int


@dataclass(frozen=True)
class Similarity:
    """S by label set: 1 for rows that share a label, −1 for rows that do not, 0 where either has none."""

    groups: np.ndarray
    sets: Labels

    @classmethod
    def of(cls, labels: Labels) -> "Similarity":
        return cls(*labels.distinct())

    @cached_property
    def _members(self) -> Any:
        return self.sets.matrix()

    @cached_property
    def known(self) -> np.ndarray:
        return self.sets.counts > 0

    def between(self, first: Any, second: Any) -> np.ndarray:
        """S for two lists of label sets."""
        shared = (self._members[first] @ self._members[second].T).toarray()
        return signs(shared) * np.outer(self.known[first], self.known[second])


def hinge(B: np.ndarray, V: np.ndarray) -> float:
    return float(np.maximum(0, 1 - B * V).sum(dtype=np.float64))


def hinge_slope(v: np.ndarray) -> np.ndarray:
    """u with max(0, 1 − z·v) = u·z + constant."""
    return (np.maximum(0, 1 - v) - np.maximum(0, 1 + v)) / 2


def scisd(d: np.ndarray, n_bits: int) -> np.ndarray:
    """Equation 3, with the published a = 2 and b = 0.2K."""
    a, b = 2.0, 0.2 * n_bits
    return np.where(d <= b, (a * b * b - d * d) / 2, np.maximum(a * b - d, 0) ** 2 / (2 * (a - 1)))


def consensus(codes: list[np.ndarray], view: int) -> np.ndarray:
    """The sign of the other views' summed codes. The first of them breaks ties."""
    others = [B for number, B in enumerate(codes) if number != view]
    return others[0] if len(others) == 1 else signs(sum(others) + others[0] / 2)


def _words(B: np.ndarray) -> np.ndarray:
    return query_words(np.packbits(B > 0, axis=1)).copy()


class Distinctiveness:
    """Equation 2: ℓᵢ is the mean τ(Hamming distance) from row i to the other view's dissimilar rows.

    It is taken over the `rows` given. Those with the same code and label set are counted together.
    """

    def __init__(self, similarity: Similarity, B: np.ndarray, other: np.ndarray, rows: np.ndarray) -> None:
        keyed = np.column_stack([_words(other[rows]), similarity.groups[rows].astype(np.uint64)])
        _, first, counts = np.unique(keyed, axis=0, return_index=True, return_counts=True)
        dissimilar = similarity.between(slice(None), similarity.groups[rows[first]]) < 0
        weights = dissimilar * counts.astype(np.float32)
        self._weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)
        self._groups, self._other = similarity.groups, other[rows[first]]
        self._own_words, self._other_words = _words(B), _words(self._other)
        self._tau = scisd(np.arange(64 * self._own_words.shape[1] + 2), B.shape[1])

    def _sums(self, own: np.ndarray, other: np.ndarray, factors: np.ndarray, table: np.ndarray) -> np.ndarray:
        return weighted_sums(own, self._groups, other, self._weights, factors, table)

    def total(self) -> float:
        """Ω = Σℓᵢ."""
        return float(self._sums(self._own_words, self._other_words, np.ones(len(self._other)), self._tau).sum())

    def slope(self, bit: int) -> np.ndarray:
        """u with ℓᵢ = uᵢ·zᵢ + constant, where z is this bit and the others are fixed."""
        rest = ~_words(np.eye(1, self._other.shape[1], bit))
        return (
            -self._sums(self._own_words & rest, self._other_words & rest, self._other[:, bit], np.diff(self._tau)) / 2
        )

    def set_bit(self, bit: int, z: np.ndarray) -> None:
        column, mask = self._own_words.view(np.uint8)[:, bit // 8], np.uint8(0x80 >> bit % 8)
        column[:] = column & ~mask | (z > 0) * mask
