"""A view's probability of each class: ridge regression onto the labels, and a softmax fitted to left-out rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import ridge_regression

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.imvh.features import (
    N_ANCHORS,
    N_TRIAL_ANCHORS,
    Features,
    anchors_among,
    leading_axes,
    linear,
    prepare,
)
from distimvh.hashers.imvh.regression import Ridge, Spectrum, first_unless_beaten
from distimvh.hashers.linalg import principal_axes, root_mean_square, sample_rows, squared_norms
from distimvh.sources.memory import ArraySource

_GAMMAS = (0.5, 1.0, 2.0)  # Points lie a mean squared distance of 2 apart.
_KERNEL_RIDGES = (0.03, 0.1, 0.3, 1.0, 2.0)  # A stronger one gains little on new rows, and loses on training rows.
_LINEAR_RIDGES = (0.03, 0.3, 1.0, 3.0, 10.0)
_POINT_DIM, _LEAST_AXES = 128, 64
_GUIDANCE = 0.5  # The length of a point's linear prediction, beside that of its principal components.
_GUIDE_VALUES, _LEAST_GUIDE_ROWS = 1 << 24, 4000
_FOLDS = 4
_TRIAL_ROWS = 5000
_MARGIN = 2.0
_FEW_ROWS, _LEAST_SHARPNESS = 2000, 5.0


@dataclass(frozen=True)
class Classifier:
    """`encoder` gives the logits of any row. `left_out` holds those of some training rows, as if they were new."""

    encoder: Encoder
    left_out: np.ndarray

    def logits(self, X: np.ndarray) -> np.ndarray:
        return self.encoder.embed(ArraySource(X, "the sample"))


@dataclass(frozen=True)
class _Candidate:
    features: Features
    points: np.ndarray  # Of every training row.
    is_guided: bool = False  # Whether the points hold a prediction of the labels.

    @property
    def ridges(self) -> tuple[float, ...]:
        return _KERNEL_RIDGES if self.features.gamma else _LINEAR_RIDGES

    def placed(self, anchors: np.ndarray | None) -> Features:
        return replace(self.features, anchors=anchors)


def fit_classifier(
    X: np.ndarray, targets: np.ndarray, judged: np.ndarray, kind: str, unit: bool, rng: np.random.Generator
) -> Classifier:
    """Learn `targets`, (n, classes), whose rows sum to one. Settings are chosen by leaving out each `judged` row.

    `kind` is "auto", "kernel" or "linear".
    """
    prepared, plain = prepare(X, may_root=kind != "linear", unit=unit)
    candidates = [] if kind == "linear" else _kernels(plain, prepared, targets, rng)
    if kind != "kernel":
        features = linear(plain, prepared, rng)
        candidates.append(_Candidate(features, features.points(prepared)))
    best, ridge = _best(candidates, targets, rng)
    features = best.placed(anchors_among(best.points, N_ANCHORS, rng) if best.features.gamma else None)
    fit = Ridge(Spectrum.of(features, best.points), best.points, targets, judged)
    predictions = fit.left_out(ridge)
    sharpness, bias = _calibrate(predictions, targets[judged])
    encoder = fit.spectrum.encoder(sharpness * fit.weights(ridge), sharpness * fit.mean + bias)
    return Classifier(encoder, (sharpness * predictions + bias).astype(np.float32))


def log_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's cross-entropy."""
    return -np.vecdot(targets, log_softmax(logits, axis=1))


def _kernels(plain: Features, prepared: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> list[_Candidate]:
    """Kernels on a row's principal components, with and without its linear prediction of the labels beside them.

    Projecting first makes a wide row several times cheaper to encode. The prediction keeps what the leading axes miss.
    """
    axes = leading_axes(prepared, _POINT_DIM, rng)
    components = prepared @ axes
    directions, predictions = _linear_prediction(prepared, targets, rng)
    n_axes = max(_POINT_DIM - directions.shape[1], _LEAST_AXES)
    weight = np.float32(_GUIDANCE / root_mean_square(predictions))
    guided = (
        np.hstack([axes[:, :n_axes], weight * directions]),
        np.hstack([components[:, :n_axes], weight * predictions]),
    )
    return [
        _Candidate(replace(plain, projection=projection, gamma=gamma), points, is_guided)
        for projection, points, is_guided in ((*guided, True), (axes, components, False))
        for gamma in _GAMMAS
    ]


def _linear_prediction(
    prepared: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Directions that predict the labels, and each row's place along them.

    A row that helped to find them is placed by the fit to the other folds. Else the training rows would seem better
    separated than new ones are.
    """
    (n_rows, dim), centred = prepared.shape, targets - targets.mean(axis=0)
    rows = rng.permutation(n_rows)[: max(_GUIDE_VALUES // dim, _LEAST_GUIDE_ROWS)]
    folds = np.array_split(rows, min(_FOLDS, len(rows)))
    fits = []
    for fold in folds:
        others = np.setdiff1d(rows, fold)
        fits.append(ridge_regression(prepared[others], centred[others], len(others) / dim, solver="cholesky").T)
    directions = np.mean(fits, axis=0)
    predictions = prepared @ directions
    for fold, fit in zip(folds, fits, strict=True):
        predictions[fold] = prepared[fold] @ fit
    leading = principal_axes(predictions[rows], _POINT_DIM, rng)
    return directions @ leading, predictions @ leading


def _best(candidates: list[_Candidate], targets: np.ndarray, rng: np.random.Generator) -> tuple[_Candidate, float]:
    """The candidate and the ridge that best predict left-out rows, in a trial with fewer rows and anchors.

    A guided candidate takes the ridge of the unguided one with its width. Its points hold a trace of each row's own
    label, which a weak ridge would find and be rewarded for.
    """
    rows = sample_rows(len(targets), _TRIAL_ROWS, rng)
    chosen, errors, ridge_by_width = rng.permutation(len(rows))[:N_TRIAL_ANCHORS], [], {}
    for candidate in candidates:
        points = candidate.points[rows]
        features = candidate.placed(points[chosen] if candidate.features.gamma else None)
        fit = Ridge(Spectrum.of(features, points), points, targets[rows], np.arange(len(rows)))
        errors.append(np.array([squared_norms(fit.left_out(ridge) - targets[rows]) for ridge in candidate.ridges]))
        if not candidate.is_guided:
            ridge_by_width[features.gamma] = int(errors[-1].mean(axis=1).argmin())
    ridges = [ridge_by_width[candidate.features.gamma] for candidate in candidates]
    best = first_unless_beaten(np.array([each[ridge] for each, ridge in zip(errors, ridges, strict=True)]), _MARGIN)
    return candidates[best], candidates[best].ridges[ridges[best]]


def _calibrate(predictions: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """The t and b that give softmax(t·predictions + b) the least cross-entropy.

    Leaving a row out lowers its own class's mean. Among few rows a free b would fit that, and t would fall to nothing.
    """
    penalty = 1 + _FEW_ROWS / len(targets)

    def loss_and_slope(settings: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, bias = np.exp(settings[0]), settings[1:]
        log_shares = log_softmax(np.float32(sharpness) * predictions + bias.astype(np.float32), axis=1)
        excess = np.exp(log_shares) - targets
        loss = penalty * bias @ bias / 2 - np.sum(targets * log_shares, dtype=np.float64)
        slope = np.r_[sharpness * np.sum(excess * predictions, dtype=np.float64), excess.sum(axis=0) + penalty * bias]
        return loss / len(targets), slope / len(targets)

    n_classes = targets.shape[1]
    bounds = [(np.log(_LEAST_SHARPNESS), np.log(4 * n_classes + 20))] + [(None, None)] * n_classes
    found = minimize(loss_and_slope, np.r_[2, np.zeros(n_classes)], jac=True, bounds=bounds, options={"maxiter": 40}).x
    return float(np.exp(found[0])), found[1:]
