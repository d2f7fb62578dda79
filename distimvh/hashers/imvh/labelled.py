"""`imvh` with labels: each view predicts the classes, and its codes are a map of those probabilities."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from distimvh.encoding.encoder import Encoder
from distimvh.errors import DistimvhWarning
from distimvh.hashers.imvh.classifier import Classifier, fit_classifier, log_losses
from distimvh.hashers.imvh.ranking import improve_ranking
from distimvh.hashers.imvh.refine import Refinement
from distimvh.hashers.linalg import centred, sample_rows
from distimvh.metrics.ranking import answerable, average_precision
from distimvh.metrics.relevance import label_counts
from distimvh.sources.base import check_fits
from distimvh.sources.tables.labels import Labels

MOST_CLASSES = 1024
_JUDGED_ROWS = 8000
_LEAST_SIZE = 0.1  # Of a class, as a share of the mean size.
_SOFTENING = 0.75  # Of the logits. Softer probabilities keep more of the order of the less likely classes.
_GUESSED_ROWS, _LEAST_LABELLED = 20_000, 16
_SCORED_QUERIES, _TOLERATED = 1000, 0.985
_LEAST_TO_WARN, _SURE = 200, 3.0  # Rows, and standard errors.


def train_with_labels(
    views: dict[str, np.ndarray],
    labels: Labels,
    kind: str,
    unit: bool,
    refinement: Refinement,
    rng: np.random.Generator,
) -> list[Encoder]:
    """An encoder for each of one or more views. Some rows may have no label."""
    matrices, known = list(views.values()), np.flatnonzero(labels.counts)
    targets = _shares_of(labels)
    judged = known[sample_rows(len(known), _JUDGED_ROWS, rng)]

    def fit(X: np.ndarray, rows: np.ndarray, goals: np.ndarray) -> Classifier:
        """From some ascending rows, judged by those among them that are in `judged`."""
        chosen = np.flatnonzero(np.isin(rows, judged))
        return fit_classifier(X if len(rows) == len(X) else X[rows], goals[rows], chosen, kind, unit, rng)

    classifiers = [fit(X, known, targets) for X in matrices]
    unknown = np.flatnonzero(labels.counts == 0)
    unknown = unknown[sample_rows(len(unknown), _GUESSED_ROWS, rng)]
    if len(known) >= _LEAST_LABELLED and len(unknown) >= len(known) / 10:
        helped = _helped_by_guesses(fit, matrices, targets, rng.permutation(judged)[: len(judged) // 4], unknown)
        filled = _with_guesses(targets, unknown, classifiers, matrices)
        for number in helped:
            classifiers[number] = fit(matrices[number], np.union1d(known, unknown), filled)

    for name, classifier in zip(views, classifiers, strict=True):
        _warn_if_unrelated(classifier.left_out, targets[judged], name if len(views) > 1 else None)
    return _encoders(classifiers, labels.take(judged), targets[known].mean(axis=0), refinement, rng)


def n_classes(labels: Labels) -> int:
    """Those that some row has."""
    return len(np.unique(labels.classes))


def _shares_of(labels: Labels) -> np.ndarray:
    """float32, (n, classes): each row's labels with equal shares of 1, or zeros if it has none."""
    classes = np.unique(labels.classes)
    check_fits(
        f"{len(labels):,} rows of {len(classes):,} classes", 16 * len(labels) * len(classes), "take a smaller sample"
    )
    members = labels.matrix()[:, classes].toarray()
    return members / np.maximum(labels.counts, 1).astype(np.float32)[:, None]


def _helped_by_guesses(
    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], Classifier],
    matrices: list[np.ndarray],
    targets: np.ndarray,
    held: np.ndarray,
    unknown: np.ndarray,
) -> list[int]:
    """The views that predict the `held` rows' labels better once they also learn from guesses for the `unknown`."""
    used = np.setdiff1d(np.flatnonzero(targets.any(axis=1)), held)
    alone = [fit(X, used, targets) for X in matrices]
    filled, helped = _with_guesses(targets, unknown, alone, matrices), []
    for number, X in enumerate(matrices):
        rivals = alone[number], fit(X, np.union1d(used, unknown), filled)
        before, after = (log_losses(rival.logits(X[held]), targets[held]).mean() for rival in rivals)
        if after < before:
            helped.append(number)
    return helped


def _with_guesses(
    targets: np.ndarray, unknown: np.ndarray, classifiers: list[Classifier], matrices: list[np.ndarray]
) -> np.ndarray:
    """The targets, with the views' joint guess for the `unknown` rows. Doubling the logits counts two opinions."""
    logits = np.mean([one.logits(X[unknown]) for one, X in zip(classifiers, matrices, strict=True)], axis=0)
    filled = targets.copy()
    filled[unknown] = softmax(2 * logits, axis=1)
    return filled


def _encoders(
    classifiers: list[Classifier], labels: Labels, sizes: np.ndarray, refinement: Refinement, rng: np.random.Generator
) -> list[Encoder]:
    """Learn each view's map from probabilities p to bits, on the left-out rows, whose `labels` these are.

    The maps take (p − c)/√c, where c sums to one. The product of two such rows is Σ pq/c − 1, the chance that they
    share a class with each class weighted by 1/c. With c as the root of the classes' `sizes`, rare ones count for more.
    """
    centre = np.sqrt(sizes + _LEAST_SIZE / len(sizes))
    centre /= centre.sum()
    scale = centre**-0.5
    inputs = [(softmax(_SOFTENING * one.left_out, axis=1) - centre) * scale for one in classifiers]
    shares = [softmax(one.left_out, axis=1) * scale for one in classifiers]
    maps = _maps(inputs, shares, labels, refinement, rng)
    return [
        replace(
            one.encoder,
            class_weights=_SOFTENING * one.encoder.weights,
            class_bias=_SOFTENING * np.asarray(one.encoder.bias),
            weights=scale[:, None] * W[:-1],
            bias=W[-1] - (centre * scale) @ W[:-1],
        )
        for one, W in zip(classifiers, maps, strict=True)
    ]


def _maps(
    inputs: list[np.ndarray], shares: list[np.ndarray], labels: Labels, refinement: Refinement, rng: np.random.Generator
) -> list[np.ndarray]:
    """A random rotation, ITQ, the cuts and the ranking loss in turn.

    With more classes than bits a step may serve the commonest at the cost of the rest. It is undone if the mAP falls.
    """
    order = rng.permutation(len(labels))
    asked, stored = np.split(order, [min(len(order) // 2, _SCORED_QUERIES)])

    def score(maps: list[np.ndarray]) -> float:
        codes = [np.packbits(X @ W[:-1] + W[-1] > 0, axis=1) for X, W in zip(inputs, maps, strict=True)]
        counts = [
            label_counts(theirs[stored], labels.take(stored), own[asked], labels.take(asked))
            for own, theirs in zip(codes, codes[1:] + codes[:1], strict=True)
        ]
        return float(average_precision(answerable(np.concatenate(counts))).sum())

    def kept(old: list[np.ndarray], new: list[np.ndarray]) -> list[np.ndarray]:
        return old if inputs[0].shape[1] > refinement.n_bits and score(new) < _TOLERATED * score(old) else new

    maps = kept(refinement.start(inputs, rng, n_turns=0), refinement.start(inputs, rng))
    if refinement.schedule.n_outer:
        maps = kept(maps, refinement.cut(inputs, maps, labels, rng))
        maps = kept(maps, improve_ranking(inputs, shares, maps, rng))
    return maps


def _warn_if_unrelated(logits: np.ndarray, targets: np.ndarray, view: str | None) -> None:
    """Warn unless the logits of left-out rows clearly vary with their labels."""
    agreement = np.vecdot(centred(logits)[0], centred(targets)[0])
    if len(targets) >= _LEAST_TO_WARN and agreement.mean() < _SURE * agreement.std() / np.sqrt(len(targets)):
        warnings.warn(
            f"the labels and the rows{f' of view {view!r}' if view else ''} seem to share nothing: held-out rows' "
            "labels are predicted hardly better than by chance; check that label i belongs to row i",
            DistimvhWarning,
            stacklevel=5,
        )
