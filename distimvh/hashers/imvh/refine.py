"""Our IMVH: start from the labels, then alternate as the paper does, at a cost linear in the number of pairs."""

import numpy as np

from distimvh.hashers.imvh.blocks import update_codes
from distimvh.hashers.imvh.energy import Distinctiveness, Schedule, Similarity, consensus, hinge_slope
from distimvh.hashers.imvh.regression import Regression
from distimvh.hashers.linalg import cca, itq_rotation, procrustes, sample_rows, signs
from distimvh.progress import phase
from distimvh.sources.tables.labels import Labels

_TARGET_DIM = 512
_CCA_RIDGE = 0.1  # With about as many kernel features as rows, a weak ridge finds every correlation to be 1.
_ROTATION_ROWS = 20_000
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


def label_start(predictions: list[np.ndarray], n_bits: int, rng: np.random.Generator) -> np.ndarray:
    """Codes for every view alike: the views' mean prediction of the labels, rotated to the bits."""
    mean = np.mean(predictions, axis=0)
    return signs(mean @ itq_rotation(mean[sample_rows(len(mean), _ROTATION_ROWS, rng)], n_bits, rng))


def cca_start(views: list[np.ndarray], n_bits: int, rng: np.random.Generator) -> list[np.ndarray]:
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


def alternate(
    views: list[Regression], codes: list[np.ndarray], labels: Labels, schedule: Schedule, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each view in turn is rotated towards the others, has its codes cut, and is refitted. Returns the weights."""
    weights = [view.solve(B) for view, B in zip(views, codes, strict=True)]
    with phase("train", schedule.n_outer * len(views), "iterations") as advance:
        for _ in range(schedule.n_outer):
            for number, view in enumerate(views):
                other, V = consensus(codes, number), view.F @ weights[number]
                rotation = procrustes(V, other)
                weights[number] = weights[number] @ rotation
                if schedule.n_inner:
                    _cut(codes[number], V @ rotation, other, labels, schedule, number, rng)
                    weights[number] = view.solve(codes[number])
                advance(1)
    return weights
