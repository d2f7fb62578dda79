"""The one check of anything that is passed as vectors."""

from typing import Any

from distimvh.errors import InputError
from distimvh.limits import MAX_DIM
from distimvh.sources.base import Options, Source
from distimvh.sources.files import is_path, open_file, split_key
from distimvh.sources.memory import ArraySource, comes_from, from_memory


def open_vectors(
    path: Any, *, by_column: bool = False, header: bool | None = None, allow_missing_chunks: bool = False
) -> Source:
    """Open a file with reading options. The result goes wherever vectors do; a plain path needs no such call.

    Parameters
    ----------
    by_column
        Each column is a sample, as is common in MATLAB.
    header
        Whether a CSV file's first row of numbers is a header. Needed only where that is ambiguous.
    allow_missing_chunks
        Read an absent Zarr or HDF5 chunk as the fill value. Zarr does not store chunks that hold nothing else.
    """
    return as_array(
        path, options=Options(bool(allow_missing_chunks), bool(by_column), None if header is None else bool(header))
    )


def as_array(data: Any, name: str = "the array", options: Options | None = None) -> Source:
    """A source of any shape and type."""
    if isinstance(data, Source):
        return data
    if comes_from(data, "zarr") and hasattr(data.store, "root"):
        data = data.store.root / data.path  # On disk, so workers can read it for themselves.
    if is_path(data):
        return open_file(*split_key(data), options or Options())
    source = from_memory(data, name, bool(options and options.allow_missing_chunks))
    return from_memory(source.array.T, name) if options and options.by_column else source


def as_vectors(data: Any, name: str = "the array", *, allow_empty: bool = False) -> Source:
    """A source of numbers, (n, dim). Errors call it `name` unless it has a path. Values are checked when read."""
    source = as_array(data, name)
    if source.dtype.kind not in "biuf":
        raise InputError(f"{source.name}: holds {source.dtype} values; vectors must be integers or floats")
    if len(source.shape) != 2:
        raise InputError(f"{source.name}: has shape {source.shape}; reshape it to two dimensions, one vector per row")
    if not len(source) and not allow_empty:
        raise InputError(f"{source.name}: is empty; there must be at least one row")
    if len(source) and not 1 <= source.dim <= MAX_DIM:
        raise InputError(f"{source.name}: has {source.dim:,} columns; the limit is 1 to {MAX_DIM:,}")
    return source


def as_queries(data: Any, name: str = "the query array") -> Source:
    """Like `as_vectors`, but one query may be one-dimensional, and there may be none."""
    source = as_array(data, name)
    if len(source.shape) == 1 and source.dtype.kind in "biuf":
        source = ArraySource(source.load().T, source.name)
    return as_vectors(source, allow_empty=source.dim > 0)
