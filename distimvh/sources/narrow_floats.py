"""bfloat16 and the 8-bit floats, which NumPy lacks, read as float32. That holds each of their values exactly."""

import numpy as np

from distimvh.sources.base import SameRows, Source
from distimvh.sources.memory import ArraySource


def bfloat16() -> np.dtype:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


class Widened(SameRows):
    """Another source's values, which are of the type `stored`, as float32."""

    def __init__(self, inner: Source, stored: np.dtype) -> None:
        super().__init__(inner, inner.shape, np.dtype(np.float32))
        self.stored, self.is_secondary, self.fetches_rows = stored, inner.is_secondary, inner.fetches_rows

    def part(self, start: int, stop: int) -> Source:
        return self if self.origin else ArraySource(self.load(start, stop), self.name, start)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.inner.read(start, stop).view(self.stored).astype(self.dtype)

    def fetch_row(self, row: int) -> np.ndarray:
        return self.inner.fetch_row(row).view(self.stored).astype(self.dtype)


def widened(source: Source) -> Source:
    """Return a source with any narrow floats widened. NumPy, h5py and Zarr store bfloat16 as two opaque bytes."""
    if source.dtype == np.dtype("V2"):
        return Widened(source, bfloat16())
    if source.dtype.type.__module__ == "ml_dtypes" and "float" in source.dtype.name:
        return Widened(source, source.dtype)
    return source
