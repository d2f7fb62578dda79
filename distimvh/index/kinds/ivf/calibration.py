"""What an index of `nearest` has measured of itself: how far to probe for a recall, and how well its codes rank."""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from distimvh.storage.files import load_checked
from distimvh.storage.snapshot import Snapshot

FIRST_PROBES = (1, 2, 4, 8)
KS = (1, 2, 5, 10, 20, 50, 100)
MISS_RATES = np.cumprod(np.full(26, 0.75))  # The shares of true neighbours that a threshold leaves out.
N_BINS = 11
MARGINS = (0.45, 0.55, 0.7, 0.9, 1.3, 2.0)  # Of a shortlist. Real data needs about a half.
SHOWN_KS, SHOWN_TARGETS = (1, 10, 100), (0.8, 0.9, 0.95, 0.99)

_BY_SEARCH = len(FIRST_PROBES), len(KS)
_SHAPES = {
    "first_recalls": _BY_SEARCH,
    "usual_ratios": _BY_SEARCH,
    "alphas": (*_BY_SEARCH, len(MISS_RATES)),
    "kths": (*_BY_SEARCH, N_BINS),
    "needs": (*_BY_SEARCH, N_BINS, len(MISS_RATES)),
    "pair_distances": (N_BINS,),
    "pair_needs": (N_BINS, len(MISS_RATES)),
    "code_recalls": (KS[-1],),
    "crowd_recall": (1,),
    "shown_recalls": (len(SHOWN_KS), len(SHOWN_TARGETS)),
    "shortlist_losses": (len(SHOWN_KS), len(MARGINS)),
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The measured thresholds of the probe policy. The file is these arrays in this order, as float32.

    The first five are indexed by [FIRST_PROBES, KS]; a last axis of thresholds follows MISS_RATES. `policy.py` says
    what D, α and a need are.
    """

    first_recalls: np.ndarray  # The recall of the first probes alone.
    usual_ratios: np.ndarray  # The median of D over the nearest centroid's score.
    alphas: np.ndarray
    kths: np.ndarray  # The median D of each bin of queries,
    needs: np.ndarray  # and that bin's thresholds.
    pair_distances: np.ndarray  # The same two for joins, in bins by their distance.
    pair_needs: np.ndarray
    code_recalls: np.ndarray  # For each k from 1: the recall of the estimates' order, with every list probed.
    crowd_recall: np.ndarray  # The same for the queries in crowds alone; 0 if too few were met.
    shown_recalls: np.ndarray  # [SHOWN_KS, SHOWN_TARGETS]: the least share of neighbours in the probed lists.
    shortlist_losses: np.ndarray  # [SHOWN_KS, MARGINS]: the share of neighbours that shortlists leave out.
    radii: np.ndarray  # The root mean square residual of each list; for the inner product, its spread.

    @classmethod
    def blank(cls, radii: np.ndarray) -> "Calibration":
        """With zeros for all but the radii, to be filled in."""
        return cls(**{name: np.zeros(shape, np.float32) for name, shape in _SHAPES.items()}, radii=radii)

    @classmethod
    def parse(cls, data: np.ndarray) -> "Calibration":
        *arrays, radii = np.split(data.view("<f4"), np.cumsum([np.prod(shape) for shape in _SHAPES.values()]))
        tables = {name: array.reshape(shape) for array, (name, shape) in zip(arrays, _SHAPES.items(), strict=True)}
        return cls(**tables, radii=radii)

    def to_bytes(self) -> bytes:
        return b"".join(getattr(self, field.name).astype("<f4").tobytes() for field in fields(self))

    @property
    def has_thresholds(self) -> bool:
        """Whether the probe thresholds were measured. A small index has none, nor has a provisional calibration."""
        return bool(self.first_recalls.any())

    def code_recall(self, k: int) -> float:
        """The recall of the estimates' order at k; past the largest k that was measured, at that one."""
        return float(self.code_recalls[min(k, len(self.code_recalls)) - 1])


def load_calibration(snapshot: Snapshot) -> Calibration | None:
    if (ref := snapshot.manifest.calibration) is None:
        return None
    return load_checked(snapshot.root / ref.path, ref.digest, partial(ref.decode, Calibration))
