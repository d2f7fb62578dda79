"""The supervised form: anchors drawn class by class, and an embedding turned to separate the classes."""

from collections.abc import Callable

import numpy as np

from distimvh.errors import InputError
from distimvh.hashers.linalg import whitener
from distimvh.sources.tables.labels import Labels


def class_anchors(
    choose: Callable[..., np.ndarray], X: np.ndarray, labels: Labels, m: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An equal share of m anchors for each class, and each anchor's class."""
    by_class = labels.matrix().T.tocsr()
    members = [rows for rows in np.split(by_class.indices, by_class.indptr[1:-1]) if len(rows)]
    if len(members) > m:
        raise InputError(f"there are {len(members):,} classes but {m:,} anchors; raise n_anchors")
    anchors = [choose(X[rows], m // len(members), rng) for rows in members]
    return np.vstack(anchors), np.repeat(np.arange(len(anchors)), [len(part) for part in anchors])


def discriminate(Y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Linear discriminant analysis of centred rows: at most one direction fewer than there are classes."""
    Y = Y @ whitener(Y.T.astype(np.float64) @ Y, 1e-3)
    means = np.array([Y[classes == number].mean(axis=0) for number in range(classes.max() + 1)])
    _, strengths, directions = np.linalg.svd(means * np.sqrt(np.bincount(classes))[:, None], full_matrices=False)
    keep = max(1, len(means) - 1)
    return Y @ directions[:keep].T * strengths[:keep]
