"""Dropping the axes of length one that a model's batches leave, as in (n, 1, d), (n, d, 1) and (1, n, d)."""

import numpy as np

from distimvh.locations import Stat
from distimvh.sources.base import SameRows, Source, WholeSource
from distimvh.sources.formats.raw import RawSource


class _Flattened(SameRows):
    """Rows without their axes of length one. `read` gives them flat already."""

    def __init__(self, inner: Source, shape: tuple[int, ...]) -> None:
        super().__init__(inner, shape, inner.dtype)
        self.fetches_rows = inner.fetches_rows

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.inner.read(start, stop)

    def fetch_row(self, row: int) -> np.ndarray:
        return self.inner.fetch_row(row)


class _OnlyRow(WholeSource):
    """The matrix that is a stored array's only row."""

    def __init__(self, inner: Source, shape: tuple[int, ...]) -> None:
        self.inner, self.name, self.shape, self.dtype = inner, inner.name, shape, inner.dtype

    def listing(self) -> dict[str, Stat]:
        return self.inner.listing()

    def decode(self) -> np.ndarray:
        return self.inner.read(0, 1).reshape(self.shape)


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape as a matrix, if it is one. The first axis is kept if it can be, so that one row stays one row."""
    longer = [length for length in shape[1:] if length != 1]
    if len(longer) <= 1:
        return shape[0], (longer or [1])[0]
    return tuple(longer) if shape[0] == 1 and len(longer) == 2 else None


def squeezed(source: Source) -> Source:
    """As a matrix, if it has more than two axes and those beyond two are of length one."""
    if len(source.shape) <= 2 or (shape := matrix_shape(source.shape)) is None:
        return source
    if isinstance(source, RawSource):
        return source.reshaped(shape)
    return _Flattened(source, shape) if shape[0] == len(source) else _OnlyRow(source, shape)
