"""One version's inverted file: its centroids, its lists, its calibration, and the rows that a search may return."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from distimvh.cache import CACHE
from distimvh.encoding.centroids import Centroids
from distimvh.encoding.quantiser import Quantiser, bonuses
from distimvh.index.kinds.base import Kind
from distimvh.index.kinds.ivf.calibration import Calibration, load_calibration
from distimvh.index.kinds.ivf.exclusion import Exclusion
from distimvh.index.kinds.ivf.lists import ListStore
from distimvh.kernels.ivf.products import PANEL
from distimvh.kernels.jit import frozen

_BLUR = 3e-4  # Of a centroid's squared length: several times the squared error of rounding it.


def _blurs(quantiser: Quantiser, radii: np.ndarray) -> np.ndarray | None:
    squares = np.einsum("ij,ij->i", quantiser.anchors, quantiser.anchors, dtype=np.int32)
    blurs = _BLUR * squares * np.square(quantiser.steps, dtype=np.float64)
    return blurs.clip(0, 1e37).astype(np.float32) if (np.square(radii, dtype=np.float64) < blurs).any() else None


@dataclass(frozen=True)
class InvertedFile:
    """All that a task needs to scan one version's eligible rows."""

    kind: Kind
    store: ListStore
    exclusion: Exclusion

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("kind", "store", "exclusion")}

    @cached_property
    def quantiser(self) -> Quantiser:
        return self.kind.quantiser()  # type: ignore[attr-defined]

    @cached_property
    def calibration(self) -> Calibration | None:
        return load_calibration(self.exclusion.snapshot)

    def with_calibration(self, calibration: Calibration) -> "InvertedFile":
        """The same lists for this process alone, with a calibration that is not stored yet."""
        ivf = replace(self)
        vars(ivf)["calibration"] = calibration
        return ivf

    @cached_property
    def ranking(self) -> Centroids:
        """The centroids of the lists with an eligible row."""
        ranking, lists = self.quantiser.ranking, self.exclusion.lists
        if self.quantiser.is_product and self.radii is not None:
            key, version = ("ranking", self.store.root.url), (self.quantiser, self.calibration)
            ranking = CACHE.get(key, partial(ranking.by_product, bonuses(self.radii)), version=version)
        return ranking if lists is None else ranking.only(lists)

    @cached_property
    def n_eligible_lists(self) -> int:
        lists = self.exclusion.lists
        return self.store.n_lists if lists is None else int(np.count_nonzero(lists))

    @cached_property
    def padded_radii(self) -> np.ndarray:
        """The radii, or zeros, as the ranking takes them."""
        return frozen(
            np.pad(np.zeros(self.store.n_lists) if self.radii is None else self.radii, (0, PANEL)), np.float32
        )

    @cached_property
    def blurs(self) -> np.ndarray | None:
        """For each list, the squared distance within which 8 bits cannot place its centroid.

        None if every list is much wider than that, as is usual. In a tight cluster far from the mean of all rows,
        rounding decides which list holds a row, so a query must probe all that are this near.
        """
        quantiser = self.quantiser
        if quantiser.is_product or self.radii is None:
            return None
        return CACHE.get(("blurs", self.store.root.url), partial(_blurs, quantiser, self.radii), self.calibration)

    @cached_property
    def radii(self) -> np.ndarray | None:
        """Each list's radius, or its spread for the inner product, if the calibration or the model has them."""
        if self.calibration and len(self.calibration.radii):
            return self.calibration.radii
        return self.quantiser.spreads if self.quantiser.is_product else None
