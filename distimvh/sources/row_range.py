"""A range of another source's rows, to send to a task."""

from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource


class _Range(Source):
    def __init__(self, inner: Source, start: int, stop: int) -> None:
        self._inner, self._start = inner, start
        self.name, self.shape, self.dtype = inner.name, (stop - start, *inner.shape[1:]), inner.dtype

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._inner.edges(self._start + start, self._start + (len(self) if stop is None else stop)) - self._start

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._inner.read(self._start + start, self._start + stop)

    def bad_row(self, row: int, values: np.ndarray) -> InputError:
        return self._inner.bad_row(self._start + row, values)


def row_range(source: Source, start: int, stop: int) -> Any:
    """Numbered from 0. The task reads a file for itself, lazy rows give a `Delayed`, and other rows travel with it."""
    if source.is_lazy and start < stop:
        import dask

        return dask.delayed(_Range)(source.part(start, stop), start, stop)
    if source.origin and start < stop:
        return _Range(source.part(start, stop), start, stop)
    return ArraySource(source.load(start, stop), source.name)
