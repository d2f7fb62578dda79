"""bfloat16 and the 8-bit floats, which NumPy lacks, read as float32. That holds each of their values exactly."""

import numpy as np

from distimvh.locations import Stat
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource


def bfloat16() -> np.dtype:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


class Widened(Source):
    """Another source's values, which are of the type `stored`, as float32."""

    def __init__(self, inner: Source, stored: np.dtype) -> None:
        self.inner, self.stored = inner, stored
        self.name, self.origin, self.shape, self.chunks = inner.name, inner.origin, inner.shape, inner.chunks
        self.is_secondary, self.fetches_rows = inner.is_secondary, inner.fetches_rows
        self.dtype = np.dtype(np.float32)

    def listing(self) -> dict[str, Stat]:
        return self.inner.listing()

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.inner.edges(start, stop)

    def part(self, start: int, stop: int) -> Source:
        return self if self.origin else ArraySource(self.load(start, stop), self.name, start)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.inner.read(start, stop).view(self.stored).astype(self.dtype)

    def fetch_row(self, row: int) -> np.ndarray:
        return self.inner.fetch_row(row).view(self.stored).astype(self.dtype)


def widened(source: Source) -> Source:
    """The same source, unless it holds narrow floats. NumPy, h5py and Zarr store bfloat16 as two opaque bytes."""
    if source.dtype == np.dtype("V2"):
        return Widened(source, bfloat16())
    if source.dtype.type.__module__ == "ml_dtypes" and "float" in source.dtype.name:
        return Widened(source, source.dtype)
    return source
