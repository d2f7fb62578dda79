"""The one check of anything that is passed as vectors."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.limits import MAX_DIM
from distimvh.sources.advice import refuse_doubts
from distimvh.sources.base import RAW_BYTE, Options, Source
from distimvh.sources.encodings import codec_name
from distimvh.sources.files import is_path, open_file, split_key, where_vectors_lie
from distimvh.sources.format_names import CODE_READINGS, NUMBER_TYPES, READERS
from distimvh.sources.memory import ArraySource, DaskSource, comes_from, from_memory, is_dask_frame, is_frame
from distimvh.sources.narrow_floats import widened
from distimvh.sources.packing import packing_in, unpacked


def open_vectors(
    path: Any,
    *,
    by_column: bool = False,
    header: bool | None = None,
    allow_missing_chunks: bool = False,
    format: str | None = None,
    skip_columns: str | int | Sequence[str | int] = (),
    keep_column: str | int | Sequence[str | int] = (),
    encoding: str | None = None,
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
    format
        The format, where the file's name does not give it, such as "parquet"; or one reading of ambiguous text:
        "glove" for a word and its numbers on each line, and "bits", "decimal" or "hex" for codes. Or the type of the
        numbers in a column of bytes or base64: "float32", "float32be" (big-endian), "float64", "float16", "bfloat16",
        "int8" or "uint8".
    skip_columns
        A table's columns that are not part of the vectors, by heading, by number from 0, or by a pattern with `*`.
    keep_column
        A table's column, or several, that is a dimension though it looks like an id, a time or another fact.
    encoding
        That of a text file which is not UTF-8, such as "cp1252" or "utf-16".
    """
    options = reading_options(
        by_column=by_column,
        header=header,
        allow_missing_chunks=allow_missing_chunks,
        format=format,
        skip_columns=skip_columns,
        keep_column=keep_column,
        encoding=encoding,
    )
    source = as_array(path, options=options)
    refuse_doubts(source)
    return source


def reading_options(
    *,
    by_column: bool,
    header: bool | None,
    allow_missing_chunks: bool,
    format: str | None,
    skip_columns: str | int | Sequence[str | int],
    keep_column: str | int | Sequence[str | int],
    encoding: str | None,
) -> Options:
    """The user's options, checked, and in the plain types that an index stores."""
    if format is not None:
        format = str(format).lower().removeprefix(".")
        if format not in (known := [*READERS, *CODE_READINGS, *NUMBER_TYPES]):
            raise InputError(f"there is no format {format!r}; give --as (format=) one of {', '.join(known)}")
    return Options(
        allow_missing_chunks=bool(allow_missing_chunks),
        by_column=bool(by_column),
        header=None if header is None else bool(header),
        format=format,
        skip_columns=_column_keys(skip_columns),
        keep_columns=_column_keys(keep_column),
        encoding=codec_name(encoding),
    )


def _column_keys(columns: str | int | Sequence[str | int]) -> tuple[str, ...]:
    return (str(columns),) if isinstance(columns, str | int) else tuple(map(str, columns))


def _in_memory(data: Any, name: str, options: Options) -> ArraySource | DaskSource:
    if is_dask_frame(data):
        from distimvh.sources.dask_frames import open_dask_frame

        return open_dask_frame(data, name, options)
    if not is_frame(data):
        return from_memory(data, name, options.allow_missing_chunks)
    from distimvh.sources.frames import open_frame

    return open_frame(data, name, options)


def as_array(data: Any, name: str = "the array", options: Options | None = None) -> Source:
    """A source of any shape and type."""
    if isinstance(data, Source):
        return data
    if comes_from(data, "zarr") and hasattr(data.store, "root"):
        data = data.store.root / data.path  # On disk, so workers can read it for themselves.
    options = options or Options()
    if is_path(data):
        return open_file(*split_key(data), options)
    if options.format in NUMBER_TYPES and not is_frame(data) and not comes_from(data, "dask"):
        from distimvh.sources.arrow_cells import decoded_cells

        data = decoded_cells(data, name, options.format)
    stored = _in_memory(data, name, options)
    source = widened(from_memory(stored.array.T, name) if options.by_column else stored)
    if options.as_stored or not hasattr(data, "attrs") or is_frame(data) or is_dask_frame(data):
        return source
    return unpacked(source, packing_in(data.attrs))


def refuse_file_per_vector(source: Source) -> None:
    """One-dimensional parts are joined end to end, which suits ids and labels, but not vectors."""
    files = source.files()
    if source.is_folder and len(source.shape) == 1 and len(files) > 1 and len(set(map(len, files))) == 1:
        raise InputError(
            f"{source.name}: has a file per vector ({len(files):,} files of shape {files[0].shape}); stack them into "
            "one, as with numpy.save(OUT, numpy.stack([numpy.load(file) for file in FILES]))"
        )


def _advice(source: Source) -> str:
    """Say what to do with a source that holds no numbers. Only prose with no vectors beside it needs embedding."""
    from distimvh.sources.dimension_doubts import may_spell_a_vector
    from distimvh.sources.hidden_vectors import NAME_THE_TYPE, is_encoded

    file = source.files()[0]
    if file.origin and (advice := where_vectors_lie(file.origin)):
        return advice
    if source.dtype.kind not in "UST" and source.dtype != RAW_BYTE:
        return "save the vectors as a matrix of numbers, or as a column of lists"
    cell = file.read(0, 1).flat[0] if source.dim else ""
    if not file.origin and (source.dtype == RAW_BYTE or is_encoded(cell, "")):
        return f"for a column of bytes or base64, {NAME_THE_TYPE}"
    if source.dtype == RAW_BYTE or source.dim > 1 or may_spell_a_vector(cell):
        return "convert the values to numbers"
    return "embed texts with a model first"


def as_vectors(data: Any, name: str = "the array", *, allow_empty: bool = False) -> Source:
    """A source of numbers, (n, dim). Errors call it `name` unless it has a path. Values are checked when read."""
    source = as_array(data, name)
    if not len(source) and (len(source.shape) != 2 or source.dtype.kind not in "biuf"):
        source = copy(source)  # An empty list is saved without a width, and in any type.
        source.shape, source.dtype = (0, 0), np.dtype(np.float32)
    if source.dtype.kind not in "biuf":
        found = "text" if source.dtype.kind in "UST" else "raw bytes" if source.dtype == RAW_BYTE else source.dtype
        raise InputError(
            f"{source.name}: holds {found}, but vectors must be integers or floats; {_advice(source)}. For codes, "
            "pass --packed"
        )
    if len(source.shape) != 2:
        refuse_file_per_vector(source)
        raise InputError(f"{source.name}: has shape {source.shape}; reshape it to two dimensions, one vector per row")
    if not len(source) and not allow_empty:
        raise InputError(f"{source.name}: is empty; there must be at least one row")
    if len(source) and not 1 <= source.dim <= MAX_DIM:
        raise InputError(f"{source.name}: has {source.dim:,} columns; the limit is 1 to {MAX_DIM:,}")
    refuse_doubts(source)
    return source


def plain_queries(data: Any) -> Source | None:
    """Return `data` as a source if it is a NumPy vector or matrix of floats, or None if it needs `as_queries`."""
    if type(data) is np.ndarray and data.dtype in (np.float32, np.float64) and data.ndim in (1, 2) and data.size:
        return ArraySource(data.reshape(-1, data.shape[-1]), "the query array")
    return None


def as_queries(data: Any, name: str = "the query array") -> Source:
    """Like `as_vectors`, but one query may be one-dimensional, and there may be none."""
    source = as_array(data, name)
    if len(source.shape) == 1 and len(source) and source.dtype.kind in "biuf":
        refuse_file_per_vector(source)
        source = ArraySource(source.load().T, source.name)
    return as_vectors(source, allow_empty=len(source.shape) == 2 and source.dim > 0)
