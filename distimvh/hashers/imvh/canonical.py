"""A space that the views share, from the pairs alone: kernel canonical correlation analysis.

The features, the ridge and the power of the correlation that scales each direction are those under which held-out
rows best find both their partners and their partners' neighbours. A setting's loss is the log of the partner's rank,
less the log of the neighbours' average precision, so a like share of gain counts alike at either end. Codes of more
than 64 bits are taken for the partner's sake, so there the neighbours count for less, in proportion.
"""

import warnings
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy import linalg

from distimvh.errors import DistimvhWarning
from distimvh.hashers.imvh.features import N_ANCHORS, N_TRIAL_ANCHORS, Features, anchors_among, leading_axes, linear
from distimvh.hashers.imvh.regression import Spectrum, first_unless_beaten
from distimvh.hashers.imvh.retrieval import neighbour_precisions, neighbourhoods, partner_ranks
from distimvh.hashers.linalg import polar, row_blocks, signs

LEAST_PAIRS = 8
_GAMMAS = (0.5, 1.5)
_RIDGES = (2.0, 0.7, 6.0, 20.0)
_POWERS = (2, 1, 0.5, 3)
_WIDEST_POINTS, _REDUCED_DIM = 384, 192  # Wider rows are projected first, which makes them cheaper to encode.
_MANY_VIEWS_AXES = 512  # Of each, since more than two views take a square matrix of all their axes.
_TRIAL_ROWS, _HELD_ROWS, _FOLDS = 6000, 1000, 4
_MARGIN = 2.0
_NEIGHBOUR_BITS = 64  # The longest code for which the neighbours count in full.
_LINEAR_HANDICAP = 1.25  # On ranks. The trials' kernels have only a third of their anchors.
_SURE = 4.0  # Standard errors. The best of this many settings is a little better than chance even on noise.

View = tuple[Features, np.ndarray]  # With the training rows' points.


@dataclass(frozen=True)
class SharedSpace:
    """For each view, its spectrum, and the directions from its rotated features into the space."""

    spectra: list[Spectrum]
    directions: list[np.ndarray]
    points: list[np.ndarray]

    def places(self, rows: np.ndarray) -> list[np.ndarray]:
        """Where these training rows lie in the space, by each view."""
        views = zip(self.spectra, self.directions, self.points, strict=True)
        return [spectrum.centred(points[rows]) @ (spectrum.axes @ W) for spectrum, W, points in views]


class _Canonical:
    """The cross-products of several views' rotated features, from which each ridge's directions follow."""

    def __init__(self, views: list[View]) -> None:
        self.spectra = [Spectrum.of(features, points) for features, points in views]
        if len(views) > 2:
            self.spectra = [spectrum.leading(_MANY_VIEWS_AXES) for spectrum in self.spectra]
        self._cross: dict[tuple[int, int], Any] = dict.fromkeys(combinations(range(len(views)), 2), 0)
        for rows in row_blocks(len(views[0][1]), N_ANCHORS):
            rotated = [
                spectrum.rotated(points[rows]) for spectrum, (_, points) in zip(self.spectra, views, strict=True)
            ]
            for a, b in self._cross:
                self._cross[a, b] = self._cross[a, b] + rotated[a].T @ rotated[b]

    def directions(self, ridge: float, most: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Each view's directions, and their correlations as shares of the first one's."""
        scales = [(spectrum.variances[:, None] + np.float32(ridge)) ** -0.5 for spectrum in self.spectra]
        blocks = {(a, b): scales[a] * cross * scales[b].T for (a, b), cross in self._cross.items()}
        if len(scales) == 2:
            U, correlations, Vt = linalg.svd(blocks[0, 1], full_matrices=False, check_finite=False)
            vectors = [U, Vt.T]
        else:
            vectors, correlations = _greatest_sum(blocks, [len(scale) for scale in scales])
        rank = min(most, max(1, int(np.sum(correlations > 1e-3 * correlations[0]))))
        shares = np.maximum(correlations[:rank], 1e-20) / max(correlations[0], 1e-20)
        return [scale * W[:, :rank] for scale, W in zip(scales, vectors, strict=True)], shares


def _greatest_sum(blocks: dict[tuple[int, int], np.ndarray], widths: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """The directions with the greatest sum of pairwise correlations, and those sums, largest first."""
    edges = np.cumsum([0, *widths])
    whole = np.zeros((edges[-1], edges[-1]), np.float32)
    for (a, b), block in blocks.items():
        whole[edges[a] : edges[a + 1], edges[b] : edges[b + 1]] = block
    values, vectors = linalg.eigh(whole, lower=False, driver="evd", check_finite=False)
    return np.split(vectors[:, ::-1], edges[1:-1]), values[::-1]


def find_shared_space(views: dict[str, View], kinds: list[str], n_bits: int, rng: np.random.Generator) -> SharedSpace:
    """`views` holds prepared rows. Each one's kind of features is "auto", "kernel" or "linear"."""
    candidates = list(
        zip(*(_candidates(*view, kind, rng) for view, kind in zip(views.values(), kinds, strict=True)), strict=True)
    )
    if set(kinds) == {"linear"}:
        candidates = candidates[:1]
    settings = list(product(range(len(candidates)), _RIDGES, _POWERS))
    ranks, shares, precisions = _held_out_scores([list(candidate) for candidate in candidates], n_bits, rng)
    handicaps = [_LINEAR_HANDICAP if number == len(_GAMMAS) else 1 for number, _, _ in settings]
    weight = min(1, _NEIGHBOUR_BITS / n_bits)
    best = first_unless_beaten(np.log(ranks * np.array(handicaps)[:, None]) - weight * np.log(precisions), _MARGIN)
    _warn_if_unrelated(shares[best], list(views))
    number, ridge, power = settings[best]
    chosen = [(_anchored(features, points, N_ANCHORS, rng), points) for features, points in candidates[number]]
    canonical = _Canonical(chosen)
    directions, correlations = canonical.directions(ridge, n_bits)
    return SharedSpace(
        canonical.spectra, [W * correlations**power for W in directions], [points for _, points in chosen]
    )


def _candidates(plain: Features, prepared: np.ndarray, kind: str, rng: np.random.Generator) -> list[View]:
    """A kernel of each width, and linear features. Where `kind` rules one out, the other stands in its place."""
    found = []
    if kind != "linear":
        is_wide = prepared.shape[1] > _WIDEST_POINTS
        reduced = replace(plain, projection=leading_axes(prepared, _REDUCED_DIM, rng)) if is_wide else plain
        points = reduced.points(prepared)
        found += [(replace(reduced, gamma=gamma), points) for gamma in _GAMMAS]
    if kind != "kernel":
        features = linear(plain, prepared, rng)
        found.append((features, features.points(prepared)))
    return found + found[:1] * (len(_GAMMAS) + 1 - len(found))


def _anchored(features: Features, points: np.ndarray, m: int, rng: np.random.Generator) -> Features:
    return replace(features, anchors=anchors_among(points, m, rng)) if features.gamma else features


def _held_out_scores(
    candidates: list[list[View]], n_bits: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three arrays of (settings, held-out rows).

    They hold the rank of a row's partner, the share of rows before the partner, and the average precision of the
    partner's neighbours.
    """
    order = rng.permutation(len(candidates[0][0][1]))[:_TRIAL_ROWS]
    folds = [fold[:_HELD_ROWS] for fold in np.array_split(order, _FOLDS)]
    rotation = polar(rng.standard_normal((min(n_bits, 2 * N_ANCHORS), n_bits)))
    ranks, shares, precisions = [], [], []
    for held in folds[: -(-_HELD_ROWS // len(folds[0]))]:
        used, fold_ranks, fold_precisions = np.setdiff1d(order, held), [], []
        neighbours = [neighbourhoods(points[held]) for _, points in candidates[0]]
        for views in candidates:
            canonical = _Canonical(
                [(_anchored(features, points[used], N_TRIAL_ANCHORS, rng), points[used]) for features, points in views]
            )
            rotated = [
                spectrum.rotated(points[held]) for spectrum, (_, points) in zip(canonical.spectra, views, strict=True)
            ]
            for ridge in _RIDGES:
                directions, correlations = canonical.directions(ridge, n_bits)
                places = [F @ W for F, W in zip(rotated, directions, strict=True)]
                for power in _POWERS:
                    to_bits = correlations[:, None] ** power * rotation[: len(correlations)]
                    codes = [signs(V @ to_bits) for V in places]
                    fold_ranks.append(partner_ranks(codes))
                    fold_precisions.append(neighbour_precisions(codes, neighbours))
        ranks.append(np.array(fold_ranks))
        precisions.append(np.array(fold_precisions))
        shares.append((ranks[-1] - 1) / (len(held) - 1))
    return np.hstack(ranks), np.hstack(shares), np.hstack(precisions)


def _warn_if_unrelated(shares: np.ndarray, names: list[str]) -> None:
    """By chance the share of rows before a partner is uniform, with mean 1/2 and variance 1/12."""
    if 0.5 - shares.mean() < _SURE / np.sqrt(12 * len(shares)):
        warnings.warn(
            f"the views {', '.join(names)} seem to share nothing: {len(shares):,} held-out rows find their partners "
            "hardly better than by chance, so do not trust the codes across views; check that row i of every view "
            "describes the same item, or train on more pairs",
            DistimvhWarning,
            stacklevel=6,
        )
