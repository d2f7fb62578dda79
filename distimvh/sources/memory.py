"""Arrays that have no location: NumPy, SciPy sparse, data frames, Dask, and anything else that slices by row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.sources.axes import matrix_shape
from distimvh.sources.base import MAPPED_TYPES, Options, Source, dense_rows

_OPENINGS = ("[", "{", "(", "array(", "np.array(", "tensor(")  # Of a vector that was printed.


def comes_from(data: Any, package: str) -> bool:
    """A type test that does not import the package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(data).__mro__)


def _without_leftover_axes(array: Any) -> Any:
    shape = matrix_shape(array.shape) if array.ndim > 2 else None
    return array if shape is None else array.reshape(shape)


class ArraySource(Source):
    """`array` holds the rows from `first` on, which lets a task's part keep its row numbers."""

    def __init__(self, array: Any, name: str, first: int = 0) -> None:
        self.array, self.name, self.first = array, name, first
        self.shape = (first + array.shape[0], *array.shape[1:]) if array.shape else ()
        self.dtype, self.chunks = np.dtype(array.dtype), getattr(array, "chunks", None)
        in_place = isinstance(array, np.ndarray) and array.flags.c_contiguous
        self.is_mapped = in_place and self.dtype in MAPPED_TYPES

    def read(self, start: int, stop: int) -> np.ndarray:
        return dense_rows(self.array, start - self.first, stop - self.first)

    def part(self, start: int, stop: int) -> Source:
        return ArraySource(self.array[start - self.first : stop - self.first], self.name, start)


class OwnedArray(ArraySource):
    """An array that no caller can change, so that an index needs no copy of it."""


class FrameSource(ArraySource):
    """The vectors of a data frame or an Arrow table. They lie in `columns`, by number."""

    def __init__(self, array: np.ndarray, name: str, frame: Any, options: Options, columns: list[int]) -> None:
        super().__init__(array, name)
        self.frame, self.options, self.columns = frame, options, columns


class DaskSource(Source):
    """A Dask array, computed a range of rows at a time."""

    is_lazy = True

    def __init__(self, array: Any, name: str) -> None:
        if np.isnan(array.shape).any():
            raise InputError(f"{name}: this Dask array's shape is unknown; call compute_chunk_sizes() on it")
        array = _without_leftover_axes(array)
        if array.dtype.type.__module__ == "ml_dtypes":
            array = array.astype(np.float32)  # Here, so that `array` is still what lazy results are made from.
        self.array, self.name, self.shape, self.dtype = array, name, array.shape, array.dtype
        self.chunks = tuple(max(1, length) for length in array.chunksize)

    def read(self, start: int, stop: int) -> np.ndarray:
        return dense_rows(self.array[start:stop].compute(), 0, stop - start)

    def part(self, start: int, stop: int) -> Any:
        """A delayed source, which the runner computes where the task runs."""
        import dask

        return dask.delayed(ArraySource)(self.array[start:stop], self.name, start)


class DaskFrameSource(DaskSource):
    """The vectors of a Dask data frame or series."""

    other_columns: Any = None  # The partitions without their vectors, if any column is left.
    items: Any = None  # The same, if they or their index hold ids.

    def __init__(self, array: Any, name: str, frame: Any, options: Options) -> None:
        super().__init__(array, name)
        self.frame, self.options = frame, options

    @property
    def is_on_workers(self) -> bool:  # type: ignore[override]
        from dask.base import get_scheduler

        return comes_from(getattr(get_scheduler(), "__self__", None), "distributed")

    def _pick(self, rows: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Only these rows leave the tasks that compute their partitions."""
        if len(rows):
            yield slice(None), self.array[rows].compute().reshape(len(rows), self.dim)


def _length(row: Any) -> int:
    return len(row) if hasattr(row, "__len__") else 0


def _equally_long(rows: Any, name: str) -> Any:
    """The rows, or an error that names the first of another length."""
    lengths = [_length(row) for row in rows]
    if odd := next((number for number, length in enumerate(lengths) if length != lengths[0]), None):
        raise InputError(
            f"{name}: row {odd:,} has {lengths[odd]:,} values, but row 0 has {lengths[0]:,}; remove or correct it"
        )
    return rows


def is_frame(data: Any) -> bool:
    """Whether this is a table of pandas, Polars or pyarrow."""
    return hasattr(data, "columns") and any(comes_from(data, package) for package in ("pandas", "polars", "pyarrow"))


def is_dask_frame(data: Any) -> bool:
    """Whether this is a data frame, a series or an index of Dask."""
    return comes_from(data, "dask") and hasattr(data, "map_partitions") and hasattr(data, "divisions")


def frame_headings(frame: Any) -> list[str]:
    return [str(name) for name in getattr(frame, "column_names", frame.columns)]


def _has_arrow_cells(data: Any) -> bool:
    """Whether it is a column whose cells NumPy cannot make into rows: Arrow's, or text, bytes or structs."""
    if comes_from(data, "pyarrow") or comes_from(data, "polars"):
        return not hasattr(data, "columns") and hasattr(data, "__len__")
    is_column = isinstance(data, list | tuple) or (getattr(data, "ndim", 0) == 1 and hasattr(data, "__len__"))
    first = next(iter(data), None) if is_column else None
    if isinstance(first, np.ndarray):
        return first.dtype == object
    return first.lstrip().startswith(_OPENINGS) if isinstance(first, str) else type(first) in (bytes, dict)


def as_numpy(data: Any, name: str) -> np.ndarray:
    """Anything that NumPy or Arrow can hold, as a NumPy array without leftover axes."""
    return _without_leftover_axes(_converted(data, name))


def _converted(data: Any, name: str) -> np.ndarray:
    if _has_arrow_cells(data):
        from distimvh.sources.arrow_cells import cells_as_rows

        if (rows := cells_as_rows(data, name)) is not None:
            return rows
    if comes_from(data, "pyarrow") and not hasattr(data, "schema"):
        data = data.to_numpy(zero_copy_only=False)
    if np.ma.is_masked(data):
        raise InputError(f"{name}: has masked values; fill them first")
    try:
        array = np.asarray(data)
        if array.dtype == object and array.size == len(np.atleast_1d(array)) > 0 and np.ndim(array.flat[0]):
            array = np.array(_equally_long(array.ravel().tolist(), name))  # A column of vectors.
        if array.dtype == object and array.size and isinstance(array.flat[0], str | bytes):
            array = array.astype(str)
        return array.astype(np.float64) if array.dtype == object else array
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(data, list | tuple):
            _equally_long(data, name)
        raise InputError(f"{name}: is not a matrix of numbers ({error}); give rows of equal length") from error


def from_memory(data: Any, name: str, allow_missing_chunks: bool = False) -> ArraySource | DaskSource:
    """A source for any array-like object but a data frame. Lazy and sparse arrays stay so."""
    if comes_from(data, "dask"):
        return DaskSource(data, name)
    if comes_from(data, "scipy"):
        return ArraySource(data.tocsr(), name)
    if comes_from(data, "zarr"):
        from distimvh.sources.formats.zarr_shards import with_whole_shards
        from distimvh.sources.formats.zarr_store import strict

        return ArraySource(data if allow_missing_chunks else with_whole_shards(strict(data), name), name)
    if comes_from(data, "h5py"):
        from distimvh.sources.formats.hdf5_storage import check_descriptors, check_stored

        check_descriptors(name, len(check_stored(data, name, allow_missing_chunks)))
        return ArraySource(data, name)
    return ArraySource(as_numpy(data, name), name)
