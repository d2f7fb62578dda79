"""Fine codes within one view: hash functions that follow the vectors, to order the rows that a first code ties."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.linalg import centred, itq_rotation, principal_axes, root_mean_square, sample_rows, unit_rows

_ROWS, _AXES, _TURNS = 10_000, 64, 15


def follow_vectors(X: np.ndarray, n_bits: int, unit: bool, rng: np.random.Generator) -> Encoder:
    """ITQ on a sample of the rows or, with `unit`, of their directions."""
    X = X[sample_rows(len(X), _ROWS, rng)]
    X, mean = centred(unit_rows(X) if unit else X)
    X /= root_mean_square(X)
    axes = principal_axes(X, min(n_bits, _AXES), rng)
    return Encoder(mean, axes @ itq_rotation(X @ axes, n_bits, rng, _TURNS), unit=unit)
