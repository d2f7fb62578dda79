"""MATLAB files. Cell arrays and structs give keys such as X/0, counted in MATLAB's own column order."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import io, sparse

from distimvh.cache import CACHE
from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import Options, Sized, Source, WholeSource, check_fits, checked_rows, parsing

_TYPES = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"}
_COMPRESSED = 15
_OBJECT_STORE = "__function_workspace__"  # What SciPy calls the bytes in which MATLAB keeps objects, such as tables.


def _load(location: Location, variable: str, n_bytes: int) -> Any:
    """One whole variable, through the cache."""

    def load() -> Sized:
        check_fits(f"{location}:{variable}", n_bytes, "MATLAB v5 files are read whole, so save it with -v7.3")
        with location.open() as file, parsing(location, "a MATLAB file"):
            return Sized(io.loadmat(file, variable_names=[variable], spmatrix=False)[variable], n_bytes)

    return CACHE.get((location.url, variable, location.stat()), load).array


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The arrays inside a struct or a cell array, with their keys."""
    if isinstance(value, io.matlab.MatlabOpaque | io.matlab.MatlabFunction):
        return  # Its numbers only refer to an object.
    if value.dtype.names and value.size == 1:
        for name in value.dtype.names:
            yield from _leaves(value[name].item(), f"{key}/{name}")
    elif value.dtype == object:
        cells = value.ravel("F")
        if all(cell.dtype.kind == "U" for cell in cells):
            yield key, np.array(["".join(cell) for cell in cells])
        else:
            for number, cell in enumerate(cells):
                yield from _leaves(cell, f"{key}/{number}")
    else:
        yield key, value


class _Variable(WholeSource):
    """One array of a file older than v7.3."""

    key: str
    variable_bytes: int

    def decode(self) -> Any:
        variable = self.key.partition("/")[0]
        value = dict(_leaves(_load(self.location, variable, self.variable_bytes), variable))[self.key]
        if value.dtype.kind == "c":
            raise InputError(f"{self.name}: holds complex values; vectors must be integers or floats")
        with parsing(self.name, "a MATLAB array"):
            return checked_rows(value) if sparse.issparse(value) else value


def _variable_bytes(location: Location) -> Iterator[int]:
    """Each variable's size once inflated, from its tag alone."""
    order = "<" if location.read(126, 128) == b"IM" else ">"
    at, size = 128, location.stat().size
    while at < size:
        head = location.read(at, min(at + 1024, size))
        kind, length = struct.unpack(f"{order}II", head[:8])
        at += 8 + length
        if at > size + 7:
            raise location.cut_short(size, at)
        if kind == _COMPRESSED:
            _, length = struct.unpack(f"{order}II", zlib.decompressobj().decompress(head[8:], 8))
        yield length


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """The file's arrays by key. A v7.3 file goes to the HDF5 reader."""
    with location.open() as file, parsing(location, "a MATLAB file"):
        version = io.matlab.matfile_version(file)[0]
        if version == 2:
            from distimvh.sources.formats import hdf5

            return hdf5.arrays(location, options)
        variables = io.whosmat(file)
        sizes = list(_variable_bytes(location)) if version else [location.stat().size] * len(variables)
        found: dict[str, Source] = {}
        for (name, shape, kind), size in zip(variables, sizes, strict=True):
            if name == _OBJECT_STORE:
                continue
            if kind in _TYPES or "int" in kind:
                leaves = [(name, shape, _TYPES.get(kind, kind), size // 12 if kind == "sparse" else None)]
            elif kind in ("cell", "struct", "char"):
                values = _leaves(_load(location, name, size), name)
                leaves = [(key, value.shape, value.dtype, getattr(value, "nnz", None)) for key, value in values]
            else:
                continue
            for key, shape, dtype, stored_values in leaves:
                source = found[key] = _Variable(location, shape, dtype)
                source.key, source.variable_bytes, source.stored_values = key, size, stored_values
    return found
