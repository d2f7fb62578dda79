"""An array that cannot be read, in a file whose other arrays can."""

from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import FileSource, Source


class Refused(FileSource):
    """An array that cannot be read. It is listed with a file's other arrays, and gives its `reason` if chosen."""

    def __init__(self, location: Location, reason: object, shape: tuple[int, ...] = (), dtype: Any = "V") -> None:
        # With no rows it would be skipped as an empty part.
        super().__init__(location, tuple(max(length, 1) for length in shape), dtype)
        self.reason = str(reason)

    def transposed(self) -> Source:
        self.shape = self.shape[::-1]
        return self

    def read(self, start: int, stop: int) -> np.ndarray:
        raise InputError(self.reason)
