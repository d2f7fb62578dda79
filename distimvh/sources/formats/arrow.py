"""Parquet and Arrow files. A column of lists is a matrix; any other column is a one-dimensional array."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import BLOCK_BYTES, FileSource, Options, Source, parsing

SUFFIXES = (".parquet", ".pq", ".arrow", ".feather")
_BATCH_BYTES = 2 << 20
_cursor = threading.local()  # A row group decodes only from its start, so each thread goes on from its last read.


def _storage(kind: pa.DataType) -> pa.DataType:
    """The type of the values themselves, under any extension or dictionary type."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_matrix(kind: pa.DataType) -> bool:
    """Whether a column of this type holds lists of numbers."""
    return "list" in str(_storage(kind)).partition("<")[0] and _is_number(_storage(kind).value_type)


class _Parquet:
    """A Parquet file as groups of rows, each read in record batches."""

    def __init__(self, file: Any) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        self.schema = self._file.schema_arrow

    def group_sizes(self) -> list[int]:
        return [self._file.metadata.row_group(number).num_rows for number in range(self._file.num_row_groups)]

    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(rows, [group], columns, use_threads=False)


class _ArrowFile:
    """An Arrow file, in which each record batch is a group."""

    def __init__(self, file: Any) -> None:
        self._raw, self._file = file, pa.ipc.open_file(file)
        self.schema = self._file.schema
        self._narrow, self._included = self._file, list(range(len(self.schema)))  # A reader of the columns last used.

    def group_sizes(self) -> list[int]:
        return [len(self._file.get_batch(number)) for number in range(self._file.num_record_batches)]

    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        wanted = [number for number, name in enumerate(self.schema.names) if name in columns]
        if wanted != self._included:
            self._narrow = pa.ipc.open_file(self._raw, options=pa.ipc.IpcReadOptions(included_fields=wanted))
            self._included = wanted
        return iter([self._narrow.get_batch(group).select(columns)])


class _ArrowStream:
    """An Arrow stream, which is one group because it reads only from its start."""

    def __init__(self, file: Any) -> None:
        self._file, self.schema = file, pa.ipc.open_stream(file).schema

    def group_sizes(self) -> list[int]:
        return [sum(map(len, self.batches(0, [], 0)))]

    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        return (batch.select(columns) for batch in pa.ipc.open_stream(self._file))


@contextmanager
def _opened(location: Location, mapped: bool = True) -> Iterator[_Parquet | _ArrowFile | _ArrowStream]:
    """The reader for this file. A failure to parse inside the block becomes an `InputError`."""
    is_parquet = location.suffix in SUFFIXES[:2]
    with location.open() as file, parsing(location, "a Parquet file" if is_parquet else "an Arrow file"):
        if is_parquet:
            yield _Parquet(file)
        else:
            kind = _ArrowFile if location.read(0, 6) == b"ARROW1" else _ArrowStream
            yield kind(pa.BufferReader(location.view(0, location.size())) if mapped and location.is_local else file)


class _Column(FileSource):
    """One column as an array."""

    column: str
    groups: np.ndarray  # Where each row group starts, and the end.

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_BYTES // 2 // max(self.row_bytes, 1))

    def _batches(self, group: int) -> Generator[tuple[int, pa.Array]]:
        for number in range(group, len(self.groups) - 1):
            row = int(self.groups[number])
            with _opened(self.location) as reader:
                for batch in reader.batches(number, [self.column], max(1, _BATCH_BYTES // max(self.row_bytes, 8))):
                    yield row, batch[0]
                    row += len(batch)

    def read(self, start: int, stop: int) -> np.ndarray:
        key, group = (self.name, self.location.stat()), int(self.groups.searchsorted(start, "right")) - 1
        last, batches, (row, values) = vars(_cursor).pop("state", (None, None, (0, [])))
        if last != key or start < row or row + len(values) < self.groups[group]:
            batches, row, values = self._batches(group), 0, []
        out = np.empty((stop - start, self.dim), self.dtype)
        while True:
            low, high = max(start, row), min(stop, row + len(values))
            if low < high:
                out[low - start : high - start] = self._values(values[low - row : high - row], low)
            if high >= stop:
                break
            if (following := next(batches, None)) is None:
                raise InputError(f"{self.name}: ends at row {high:,}, before its footer says; copy or write it again")
            row, values = following
        if stop < len(self):
            _cursor.state = key, batches, (row, values)
        return out

    def _values(self, values: pa.Array, first: int) -> np.ndarray:
        values = getattr(values, "storage", values)
        if values.null_count:
            raise self._refusal(first + compute.index(values.is_null(), True).as_py(), "is null")
        if len(self.shape) == 2:
            lengths = compute.list_value_length(values).to_numpy()
            if len(wrong := np.flatnonzero(lengths != self.dim)):
                raise self._refusal(first + wrong[0], f"has {lengths[wrong[0]]:,} values, but row 0 has {self.dim:,}")
            if (values := values.flatten()).null_count:
                raise self._refusal(first + compute.index(values.is_null(), True).as_py() // self.dim, "holds a null")
        return values.to_numpy(zero_copy_only=False).reshape(-1, self.dim)

    def _refusal(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}: row {row:,} {problem}; remove that row, or correct it")


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Each column by name. Those that are not matrices are secondary."""
    found: dict[str, Source] = {}
    with _opened(location) as reader:
        sizes = reader.group_sizes()
        for field in reader.schema:
            kind, shape = _storage(field.type), (sum(sizes),)
            if _is_matrix(kind):
                batches = (
                    b for group, size in enumerate(sizes) if size for b in reader.batches(group, [field.name], 1)
                )
                first: list[Any] = next((batch[0][0].as_py() for batch in batches if len(batch)), [])
                if shape[0] and not first:
                    first = [0]  # Reading row 0 will say what is wrong with it.
                kind, shape = kind.value_type, (*shape, getattr(kind, "list_size", len(first)))  # type: ignore[assignment]
            dtype = pa.array([], kind).to_numpy(False).dtype if _is_number(kind) else np.dtypes.StringDType()
            column = found[field.name] = _Column(location, shape, dtype if "list" not in str(kind) else object)
            column.column, column.groups, column.is_secondary = field.name, np.cumsum([0, *sizes]), len(shape) == 1
            column.chunks = (max([1, *sizes]), *shape[1:])
    return found


def table_layout(location: Location, key: str = "", without: str = "") -> tuple[pa.Schema, np.ndarray]:
    """Every column but those of vectors, unless `key` asks for one; and where each row group starts, and the end."""
    with _opened(location) as reader:
        vectors = [
            f.name for f in reader.schema if _is_matrix(f.type) and pa.types.is_floating(_storage(f.type).value_type)
        ]
        unwanted = {*vectors, without, "__index_level_0__"} - {key}
        schema = pa.schema(field for field in reader.schema if field.name not in unwanted)
        return schema, np.cumsum([0, *reader.group_sizes()])


def table_batches(
    location: Location, columns: list[str], groups: np.ndarray, start: int, stop: int, *, mapped: bool = False
) -> Iterator[pa.RecordBatch]:
    """Some columns of a range of rows, from only the row groups that hold it.

    If they are `mapped`, a long group takes no memory, but they change when the file does.
    """
    with _opened(location, mapped) as reader:
        for group in range(int(groups.searchsorted(start, "right")) - 1, int(groups.searchsorted(stop))):
            row = int(groups[group])
            for batch in reader.batches(group, columns, 1 << 16):
                if row + len(batch) > start:
                    yield batch[max(start - row, 0) : stop - row]
                if (row := row + len(batch)) >= stop:
                    return
            if row < groups[group + 1]:
                raise InputError(f"{location}: ends at row {row:,}, before its footer says; copy or write it again")
