"""Rows that lie uncompressed in a file, mapped in place."""

from typing import Any

import numpy as np

from distimvh.locations import Location
from distimvh.sources.base import MAPPED_TYPES, FileSource, Source


class RawSource(FileSource):
    """Rows from `offset` on, each after `prefix` bytes of its own; or with `fortran`, one column after another."""

    def __init__(
        self,
        location: Location,
        shape: tuple[int, ...],
        dtype: Any,
        offset: int,
        *,
        prefix: int = 0,
        fortran: bool = False,
    ) -> None:
        super().__init__(location, shape, dtype)
        self.offset, self.prefix, self._is_by_columns = offset, prefix, fortran
        self.fortran = fortran and self.dim > 1 and len(self) > 1
        native = self.dtype in MAPPED_TYPES
        self.is_mapped = location.is_local and native and not self.fortran
        self.fetches_rows = not location.is_local and not self.fortran

    @property
    def end(self) -> int:
        return self.offset + len(self) * (self.prefix + self.row_bytes)

    def mapped_file(self, row: int) -> Location | None:
        return self.location if self.location.is_local else None

    def reshaped(self, shape: tuple[int, ...]) -> Source:
        """Return this array with axes of length one added or dropped, which moves no value."""
        return RawSource(self.location, shape, self.dtype, self.offset, fortran=self._is_by_columns)

    def transposed(self) -> Source:
        if self.prefix or len(self.shape) > 2:
            return super().transposed()
        return RawSource(self.location, self.shape[::-1], self.dtype, self.offset, fortran=not self.fortran)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._read(start, stop, scattered=False)

    def read_scattered(self, start: int, stop: int) -> np.ndarray:
        return self._read(start, stop, scattered=True)

    def records(self, start: int, stop: int, *, scattered: bool) -> np.ndarray:
        stride = self.prefix + self.row_bytes
        raw = self.location.view(self.offset + start * stride, self.offset + stop * stride, scattered)
        return raw.reshape(stop - start, stride)

    def _read(self, start: int, stop: int, *, scattered: bool) -> np.ndarray:
        if not self.fortran:
            return self.records(start, stop, scattered=scattered)[:, self.prefix :].view(self.dtype)
        size = self.dtype.itemsize
        columns = np.empty((self.dim, (stop - start) * size), np.uint8)
        for column, out in enumerate(columns):
            at = self.offset + (column * len(self) + start) * size
            out[:] = self.location.view(at, at + out.size)
        return columns.view(self.dtype).T


def no_rows(location: Location, dtype: Any = np.float32) -> Source:
    """For a file that holds no rows, and so gives no width."""
    return RawSource(location, (0, 0), dtype, 0)
