"""The quantiser of `nearest` for rows whose spread lies mostly on a few principal axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from distimvh.encoding.centroids import Centroids, unrounded
from distimvh.encoding.quantiser import Quantiser
from distimvh.errors import InputError
from distimvh.kernels.encode.project import Panels
from distimvh.kernels.ivf.codes import CODE_AT
from distimvh.kernels.ivf.leading import (
    ENTRY_FLOATS,
    STEP_AT,
    TAIL_AT,
    Codebook,
    axes_panels,
    empty_points,
    encode_points,
    fill_points,
    leading_at,
)
from distimvh.kernels.ivf.products import WORDS
from distimvh.kernels.ivf.rotate import rotate
from distimvh.kernels.jit import frozen
from distimvh.kernels.rows import LANES

MOST_AXES = 1024
N_ROUNDS = 2  # Of the rotation. Bytes need the values spread less evenly than shorter codes do.
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False, kw_only=True)
class LeadingQuantiser(Quantiser):
    """A row's list is chosen on the leading `axes`, and its record has an entry on those beside its whole code.

    `axes` are orthonormal columns in the rotated frame. `leading_anchors` times `leading_steps` are the centroids on
    them. Every code has eight bits a value, as one byte each.
    """

    axes: np.ndarray
    leading_anchors: np.ndarray
    leading_steps: np.ndarray
    features: str = "leading"

    ARRAYS: ClassVar[dict[str, type]] = Quantiser.ARRAYS | {
        "axes": np.float32,
        "leading_anchors": np.int8,
        "leading_steps": np.float32,
    }

    def _check(self) -> None:
        super()._check()
        n_axes = self.axes.shape[-1] if self.axes.ndim else 0
        self._check_shapes(
            axes=(self.dim, n_axes), leading_anchors=(self.n_cells, n_axes), leading_steps=(self.n_cells,)
        )
        if n_axes % LANES or n_axes > MOST_AXES or self.is_product or self.n_bits != 8 * self.dim:
            raise InputError("the model's leading axes do not suit its other settings")

    @cached_property
    def n_axes(self) -> int:
        return self.axes.shape[1]

    @property
    def n_rounds(self) -> int:
        return N_ROUNDS

    @property
    def record_bytes(self) -> int:
        return CODE_AT + self.dim + ENTRY_FLOATS + self.n_axes

    @cached_property
    def codebook(self) -> Codebook:
        leading = unrounded(self.leading_anchors, self.leading_steps)
        values = frozen(np.pad(self.anchors, ((0, 0), (0, -self.dim % WORDS))), np.int8)
        return Codebook(self.dim, self.centres, values, self.steps, frozen(leading, np.float32))

    @cached_property
    def _assigning(self) -> Centroids:
        return Centroids(
            self.leading_anchors, self.leading_steps, self._parents, after=leading_at(self.dim, self.n_axes)
        )

    @cached_property
    def _panels(self) -> Panels:
        return axes_panels(self.axes)

    def rotate_queries(self, queries: np.ndarray) -> tuple[int, np.ndarray]:
        """A few at a time, so that the rotated rows stay in the cache."""
        points, step = empty_points(len(queries), self.dim, self.n_axes), 24 * max(1, _VALUES_AT_ONCE // self.dim // 24)
        for start in range(0, len(queries), step):
            bad, rotated, _ = rotate(self.frame, queries[start : start + step])
            if bad >= 0:
                return start + bad, points
            fill_points(self._panels, rotated, points[start : start + step])
        return -1, points

    def points(self, rotated: np.ndarray) -> np.ndarray:
        points = empty_points(len(rotated), self.dim, self.n_axes)
        fill_points(self._panels, rotated, points, are_queries=False)
        return points

    def rotated(self, points: np.ndarray) -> np.ndarray:
        return points.view(np.int16)[:, : self.frame.mean.size] * points[:, STEP_AT - LANES, None]

    def centroid_scores(self, points: np.ndarray, lists: np.ndarray) -> np.ndarray:
        leading = self._scores(
            points[:, -self.n_axes - LANES : -LANES], self.leading_anchors, self.leading_steps, lists
        )
        return leading + np.square(points[:, TAIL_AT - LANES, None], dtype=np.float64)

    def _encode(self, rotated: np.ndarray, points: np.ndarray, lists: np.ndarray, records: np.ndarray) -> None:
        encode_points(self.codebook, rotated, points, lists, records)

    def _values(self, records: np.ndarray) -> np.ndarray:
        values = np.zeros((len(records), self.frame.mean.size), np.float32)
        values[:, : self.dim] = records[:, CODE_AT : CODE_AT + self.dim].view(np.int8)
        return values
