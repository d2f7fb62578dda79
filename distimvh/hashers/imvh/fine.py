"""The fine codes of `imvh`. Labels cannot tell the members of a class apart, so these codes are learnt without them."""

import warnings

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import DistimvhWarning
from distimvh.hashers.fine import follow_vectors
from distimvh.hashers.imvh.canonical import LEAST_PAIRS
from distimvh.hashers.imvh.energy import Schedule
from distimvh.hashers.imvh.paired import train_on_pairs
from distimvh.hashers.imvh.refine import Refinement
from distimvh.hashers.linalg import one_scipy_thread, sample_rows

_MOST_PAIRS = 20_000


def train_fine(
    views: dict[str, np.ndarray], n_bits: int, kind: str, unit: bool, rng: np.random.Generator
) -> list[Encoder]:
    """An encoder for each view, which follows the pairs or a lone view's vectors. Too few pairs give no encoders."""
    first = next(iter(views.values()))
    if len(views) == 1:
        return [follow_vectors(first, n_bits, unit, rng)]
    if len(first) < LEAST_PAIRS:
        return []
    rows = sample_rows(len(first), _MOST_PAIRS, rng)
    one_rotation = Refinement(n_bits, "labels", Schedule([], [], 0, 0))
    with one_scipy_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DistimvhWarning)  # Whether the views share anything is the first code's to say.
        return train_on_pairs({name: X[rows] for name, X in views.items()}, None, kind, unit, one_rotation, rng)
