"""`imvh` from pairs: without labels, or with so many classes that the labels serve as one more view."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.hashers.imvh.canonical import LEAST_PAIRS, find_shared_space
from distimvh.hashers.imvh.features import prepare
from distimvh.hashers.imvh.refine import Refinement, label_targets
from distimvh.hashers.linalg import root_mean_square, sample_rows
from distimvh.sources.tables.labels import Labels

_MOST_PAIRS, _CODED_ROWS = 60_000, 8000


def train_on_pairs(
    views: dict[str, np.ndarray],
    labels: Labels | None,
    kind: str,
    unit: bool,
    refinement: Refinement,
    rng: np.random.Generator,
) -> list[Encoder]:
    """An encoder for each view. With `labels`, rows that have none are left out."""
    rows = np.arange(len(next(iter(views.values())))) if labels is None else np.flatnonzero(labels.counts)
    if len(rows) < LEAST_PAIRS:
        raise InputError(
            f"without labels imvh needs {LEAST_PAIRS} or more pairs, since it holds some out; got {len(rows)}"
        )
    rows = rows[sample_rows(len(rows), _MOST_PAIRS, rng)]
    prepared = {name: prepare(X[rows], kind != "linear", unit)[::-1] for name, X in views.items()}
    kinds = [kind] * len(views)
    if labels is not None:
        labels = labels.take(rows)
        prepared["the labels"] = prepare(label_targets(labels, rng), may_root=False)[::-1]
        kinds.append("linear")
    space = find_shared_space(prepared, kinds, refinement.n_bits, rng)

    coded = sample_rows(len(rows), _CODED_ROWS, rng)
    places = space.places(coded)[: len(views)]
    lengths = [np.float32(root_mean_square(V)) for V in places]
    places = [V / length for V, length in zip(places, lengths, strict=True)]
    maps = refinement.start(places, rng)
    if labels is not None:  # Without them, cuts on clusters of the places add no mAP, and lose partners.
        maps = refinement.cut(places, maps, labels.take(coded), rng)
    return [
        spectrum.encoder(directions @ W[:-1] / length, W[-1])
        for spectrum, directions, W, length in zip(space.spectra, space.directions, maps, lengths, strict=False)
    ]
