"""From a space that the views share to bits: a rotation, then the paper's alternation, at a linear cost."""

from dataclasses import dataclass

import numpy as np

from distimvh.hashers.imvh.blocks import update_codes
from distimvh.hashers.imvh.energy import Distinctiveness, Schedule, Similarity, consensus, hinge_slope
from distimvh.hashers.linalg import cca, centred, gram, itq_rotation, procrustes, sample_rows, signs
from distimvh.progress import phase
from distimvh.sources.tables.labels import Labels

_TARGET_DIM = 512
_CCA_RIDGE = 0.1  # With about as many kernel features as rows, a weak ridge finds every correlation to be 1.
_ROTATION_ROWS, _ROTATIONS = 8000, 30
_RIDGE = 0.01  # Times the mean variance.
_GROUP_ROWS = 4096  # Pairs are taken within random groups of rows, which bounds the number of label sets in each.
_AGREEMENT = 1.0  # The weight of Φ in the cuts, which keeps the views from drifting apart.
_OTHER_ROWS = 1000  # Of the other view, for estimating Ω.


def label_targets(labels: Labels, rng: np.random.Generator) -> np.ndarray:
    """The centred label matrix with rows of unit length, projected at random if there are very many classes."""
    matrix = labels.matrix()
    if matrix.shape[1] > _TARGET_DIM:
        targets = matrix @ (rng.standard_normal((matrix.shape[1], _TARGET_DIM), np.float32) / _TARGET_DIM**0.5)
    else:
        targets = matrix.toarray()
    targets /= np.sqrt(np.maximum(labels.counts, 1))[:, None]
    return targets - targets.mean(axis=0)


def _cca_start(views: list[np.ndarray], n_bits: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each view's weights: the canonical directions, scaled by correlation so that noise gets no bits of its own."""
    directions, correlations = cca(views, _CCA_RIDGE)
    directions = [(W * correlations)[:, :n_bits].astype(np.float32) for W in directions]
    rows = sample_rows(len(views[0]), _ROTATION_ROWS, rng)
    rotation = itq_rotation(np.mean([X[rows] @ W for X, W in zip(views, directions, strict=True)], axis=0), n_bits, rng)
    return [W @ rotation for W in directions]


def _cut(
    B: np.ndarray,
    V: np.ndarray,
    other: np.ndarray,
    labels: Labels,
    schedule: Schedule,
    view: int,
    rng: np.random.Generator,
) -> None:
    for rows in np.array_split(rng.permutation(len(B)), -(-len(B) // _GROUP_ROWS)):
        codes, similarity = B[rows], Similarity.of(labels.take(rows))
        omega = Distinctiveness(similarity, codes, other[rows], sample_rows(len(rows), _OTHER_ROWS, rng))
        for _ in range(schedule.n_inner):
            update_codes(
                codes,
                hinge_slope(V[rows]) - _AGREEMENT * other[rows],
                similarity,
                omega,
                schedule.alpha[view],
                schedule.beta[view],
                rng,
            )
        B[rows] = codes


class _Linear:
    """Least squares from one view's inputs to its codes, with a bias."""

    def __init__(self, inputs: np.ndarray) -> None:
        self.rows = np.hstack([inputs, np.ones((len(inputs), 1), np.float32)])
        scatter = gram(self.rows, self.rows)
        ridge = _RIDGE * np.trace(scatter[:-1, :-1]) / inputs.shape[1] + 1e-20
        self._inverse = np.linalg.inv(scatter + ridge * np.eye(len(scatter)))

    def solve(self, targets: np.ndarray) -> np.ndarray:
        return (self._inverse @ gram(self.rows, targets)).astype(np.float32)


@dataclass(frozen=True)
class Refinement:
    """How to get from the views' places in one space to their bits."""

    n_bits: int
    init: str
    schedule: Schedule

    def start(self, inputs: list[np.ndarray], rng: np.random.Generator, n_turns: int = _ROTATIONS) -> list[np.ndarray]:
        """For each view's `inputs`, (n, columns), a map of shape (columns + 1, n_bits) with the bias last.

        By default they share one rotation, which is random and then has `n_turns` of ITQ's.
        """
        if self.init == "random":
            weights = [rng.standard_normal((X.shape[1], self.n_bits), np.float32) for X in inputs]
        elif self.init == "cca" and len(inputs) > 1:
            weights = _cca_start([centred(X)[0] for X in inputs], self.n_bits, rng)
        else:
            every = np.vstack(inputs)
            rotation = itq_rotation(every[sample_rows(len(every), _ROTATION_ROWS, rng)], self.n_bits, rng, n_turns)
            weights = [rotation] * len(inputs)
        return [np.vstack([W, np.zeros((1, self.n_bits), np.float32)]) for W in weights]

    def cut(
        self, inputs: list[np.ndarray], maps: list[np.ndarray], labels: Labels, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """The maps after the schedule's rounds of graph cuts."""
        if not self.schedule.n_outer:
            return maps
        views = [_Linear(X) for X in inputs]
        codes = [signs(view.rows @ W) for view, W in zip(views, maps, strict=True)]
        return _alternate(views, codes, labels, self.schedule, rng)


def _alternate(
    views: list[_Linear], codes: list[np.ndarray], labels: Labels, schedule: Schedule, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each view in turn is rotated towards the others, has its codes cut, and is refitted. Returns the weights.

    A lone view has only its own earlier codes to agree with.
    """
    weights = [view.solve(B) for view, B in zip(views, codes, strict=True)]
    with phase("train", schedule.n_outer * len(views), "iterations") as advance:
        for _ in range(schedule.n_outer):
            for number, view in enumerate(views):
                other = consensus(codes, number) if len(views) > 1 else codes[0].copy()
                V = view.rows @ weights[number]
                rotation = procrustes(V, other)
                weights[number] = weights[number] @ rotation
                if schedule.n_inner:
                    _cut(codes[number], V @ rotation, other, labels, schedule, number, rng)
                    weights[number] = view.solve(codes[number])
                advance(1)
    return weights
