"""Parquet files, Arrow files and Arrow streams, each as groups of rows that are read in record batches.

What it costs to learn where the groups lie grows with their number, so a process learns it once for each version of a
file.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import SEEK_END
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.cache import CACHE
from distimvh.locations import Location
from distimvh.sources.base import parsing
from distimvh.sources.format_names import PARQUET, format_of

_BUFFER_BYTES = 1 << 20
_FOOTER_GROWTH = 8  # About how much larger a Parquet footer is once it is parsed.


@dataclass(frozen=True)
class _Contents:
    """Where a file's groups lie."""

    groups: np.ndarray  # The first row of each, and the end.
    footer: Any = None  # Of a Parquet file.
    offsets: tuple[int, ...] = ()  # The first byte of each, in a stream.

    @property
    def nbytes(self) -> int:
        footer_bytes = 0 if self.footer is None else _FOOTER_GROWTH * self.footer.serialized_size
        return self.groups.nbytes + footer_bytes + 40 * len(self.offsets)


_Remember = Callable[[Callable[[], _Contents]], _Contents]


def _starts(sizes: list[int]) -> np.ndarray:
    if min(sizes, default=0) < 0 or sum(sizes) >= 2**63:
        raise ValueError("a group of rows has an impossible length")
    return np.cumsum([0, *sizes])


class Reader(ABC):
    """An open file."""

    schema: pa.Schema

    def __init__(self, file: Any, remember: _Remember) -> None:
        self._file, self._remember = file, remember

    @abstractmethod
    def _find_contents(self) -> _Contents:
        """Go through the footer, or the whole file if it has none."""

    @property
    def groups(self) -> np.ndarray:
        """Where each group of rows starts, and the end."""
        return self._remember(self._find_contents).groups

    @abstractmethod
    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Some columns of one group. Where the format lets us choose, a batch has up to `rows` rows."""

    def mean_length(self, column: str) -> int | None:
        """The length of a column's flat lists, if the footer agrees with their all having one."""
        return None


class _Parquet(Reader):
    """A Parquet file, in row groups."""

    def __init__(self, file: Any, remember: _Remember, int96_unit: str) -> None:
        from pyarrow import parquet

        super().__init__(file, remember)
        self._contents = remember(self._find_contents)
        is_large = file.seek(0, SEEK_END) > _BUFFER_BYTES  # A buffer grows to whatever size a damaged page claims.
        self._parquet = parquet.ParquetFile(
            file,
            metadata=self._contents.footer,
            buffer_size=_BUFFER_BYTES if is_large else 0,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )
        self.schema = self._parquet.schema_arrow

    def _find_contents(self) -> _Contents:
        from pyarrow import parquet

        footer = parquet.read_metadata(self._file)
        sizes = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
        return _Contents(_starts(sizes), footer)

    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        return self._parquet.iter_batches(rows, [group], columns, use_threads=False)

    def mean_length(self, column: str) -> int | None:
        leaves = [number for number, path in enumerate(self._parquet.reader.column_paths) if path[0] == column]
        sizes = np.diff(self._contents.groups)
        if len(leaves) != 1 or not sizes.any():
            return None
        group = int(sizes.nonzero()[0][0])
        n_values = self._contents.footer.row_group(group).column(leaves[0]).num_values
        length, remainder = divmod(n_values, int(sizes[group]))
        return None if remainder or length < 2 else length  # A null or an empty list counts as one value.


class _ArrowFile(Reader):
    """An Arrow file, in which each record batch is a group."""

    def __init__(self, file: Any, remember: _Remember) -> None:
        super().__init__(file, remember)
        self._reader = pa.ipc.open_file(file)
        self.schema = self._reader.schema
        self._included = list(range(len(self.schema)))

    def _reader_of(self, fields: list[int]) -> Any:
        if fields != self._included:
            self._reader = pa.ipc.open_file(self._file, options=pa.ipc.IpcReadOptions(included_fields=fields))
            self._included = fields
        return self._reader

    def _find_contents(self) -> _Contents:
        flat = [number for number, field in enumerate(self.schema) if not field.type.num_fields]
        reader = self._reader_of(flat[:1] or self._included)  # Any one column gives the lengths.
        return _Contents(_starts([reader.get_batch(number).num_rows for number in range(reader.num_record_batches)]))

    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        wanted = set(columns)
        reader = self._reader_of([number for number, name in enumerate(self.schema.names) if name in wanted])
        return iter([reader.get_batch(group).select(columns)])


class _ArrowStream(Reader):
    """An Arrow stream. Each record batch is a group, unless batches need the dictionaries that came before them."""

    def __init__(self, file: Any, remember: _Remember) -> None:
        super().__init__(file, remember)
        self.schema = self._from_start().schema

    def _from_start(self) -> Any:
        self._file.seek(0)
        return pa.ipc.open_stream(self._file)

    def _find_contents(self) -> _Contents:
        stream = self._from_start()
        sizes, offsets = [], [self._file.tell()]
        for batch in stream:
            sizes.append(batch.num_rows)
            offsets.append(self._file.tell())
        if stream.stats.num_dictionary_batches:
            return _Contents(_starts([sum(sizes)]))
        return _Contents(_starts(sizes), offsets=tuple(offsets))

    def batches(self, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        offsets = self._remember(self._find_contents).offsets
        stream = self._from_start()
        if not offsets:
            return (batch.select(columns) for batch in stream)
        self._file.seek(offsets[group])
        return iter([stream.read_next_batch().select(columns)])


def file_version(location: Location) -> Hashable:
    """Changes when the file does. It takes no request for an object that is pinned."""
    return location.fingerprint() if location.is_local else location.pinned()


@contextmanager
def opened(
    location: Location, format: str | None = None, mapped: bool = True, int96_unit: str = "us"
) -> Iterator[Reader]:
    """The reader for this file. A failure to parse inside the block becomes an `InputError`.

    Parquet's INT96 times are read in `int96_unit`. In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
    """
    location = location.pinned()
    is_parquet = format_of(location, format) in PARQUET
    version = file_version(location)

    def remember(find: Callable[[], _Contents]) -> _Contents:
        return CACHE.get((_Contents, location.url, is_parquet), find, version)

    with location.open() as file, parsing(location, "a Parquet file" if is_parquet else "an Arrow file"):
        if is_parquet:
            yield _Parquet(file, remember, int96_unit)
        else:
            kind = _ArrowFile if file.read(6) == b"ARROW1" else _ArrowStream
            is_mapped = mapped and location.is_local
            yield kind(pa.BufferReader(location.view(0, location.size())) if is_mapped else file, remember)
