"""An array that arrives in parts.

A .npy header needs the final shape and type, so the parts wait in a temporary file.
"""

import tempfile
from typing import IO, Self

import numpy as np
from numpy.lib import format as npy_format


class Spool:
    """A context that collects the parts of an array, and then writes the whole as one .npy file."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        self._parts: list[tuple[tuple[int, ...], np.dtype]] = []
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def append(self, array: np.ndarray) -> None:
        array = array.astype(str) if array.dtype == object else array  # Objects would have to be pickled.
        self._parts.append((array.shape, array.dtype))
        self._file.write(array.tobytes())

    def write_npy(self, out: IO[bytes]) -> None:
        dtype = max((dtype for _, dtype in self._parts), key=lambda dtype: dtype.itemsize)
        shape = sum(shape[0] for shape, _ in self._parts), *self._parts[-1][0][1:]
        npy_format.write_array_header_1_0(out, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        self._file.seek(0)
        for shape, kind in self._parts:
            out.write(np.frombuffer(self._file.read(int(np.prod(shape)) * kind.itemsize), kind).astype(dtype).tobytes())
