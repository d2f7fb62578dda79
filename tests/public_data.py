"""The public data sets, and scores under the papers' protocols."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distimvh import make_hasher
from distimvh.metrics.protocols import PROTOCOLS
from distimvh.metrics.relevance import label_counts, mean_average_precision
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.tables.labels import Labels
from tests.data_folders import folder_from

VIEWS = {
    "wiki": ("image", "text"),
    "corel5k": ("image_gist", "tags"),
    "yeast": ("expression", "phylogeny"),
    "nuswide": ("image", "text"),
    "mnist": ("X",),
    "cifar10_gist": ("X",),
}
DataSet = tuple[dict[str, np.ndarray], Labels]


def load_set(name: str) -> DataSet:
    with np.load(folder_from("DISTIMVH_DATA") / f"{name}.npz") as arrays:
        views = {view: arrays[view] for view in VIEWS[name]}
        return views, as_labels(arrays["labels"], len(views[VIEWS[name][0]]), name)


def score(hasher: Any, data: DataSet, protocol: str, seed: int) -> list[float]:
    """Train, then the mAP of each view against the other, or of the one view against itself."""
    views, labels = data
    split = PROTOCOLS[protocol](len(labels), seed)
    training = {name: X[split.training] for name, X in views.items()}
    hasher.fit(training if len(views) > 1 else training["X"], labels.take(split.training))
    codes = [hasher.encode(X, name if len(views) > 1 else None) for name, X in views.items()]
    stored, asked = labels.take(split.database), labels.take(split.queries)
    return [
        mean_average_precision(label_counts(other[split.database], stored, own[split.queries], asked))
        for own, other in zip(codes, codes[::-1], strict=True)
    ]


def cross_modal(
    method: str, n_bits: int, data: DataSet, protocol: str, seeds: Sequence[int] = (0, 1, 2), **params: Any
) -> np.ndarray:
    return np.mean(
        [score(make_hasher(method, n_bits, random_state=s, **params), data, protocol, s) for s in seeds], axis=0
    )


def single_view(method: str, n_bits: int, data: DataSet, **params: Any) -> float:
    return score(make_hasher(method, n_bits, random_state=0, **params), data, "imh", 0)[0]
