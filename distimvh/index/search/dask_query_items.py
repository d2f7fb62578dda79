"""The queries' items in a Dask data frame. A job's tasks get their own, and the driver only what its results hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa

from distimvh.digests import digest_json
from distimvh.errors import SourceChangedError
from distimvh.index.search.query_items import QueryItems
from distimvh.ranges import pieces_touched
from distimvh.sources.tables.dask_tables import Partitions, as_table
from distimvh.sources.tables.items import read_columns
from distimvh.sources.tables.raw import MemoryPiece, RawTable

_NAME = "the query items"


class _Found(NamedTuple):
    """What the first pass learns of one partition: its length, its digest, and its items without any rows."""

    n_rows: int
    digest: str
    empty: QueryItems


def _read(shown: Sequence[str], used: Mapping[str, pa.DataType], partition: Any) -> QueryItems:
    return QueryItems(*read_columns(as_table(partition, _NAME), shown, used))


def _survey(read: Any, partition: Any) -> _Found | None:
    if not len(partition):
        return None
    items = read(partition)
    return _Found(len(partition), items.digest(), items.chosen(np.empty(0, np.int64)))


def _some(read: Any, digest: str, start: int, stop: int, partition: Any) -> QueryItems:
    """Return a range of one partition's items, which must be those of the first pass."""
    if (items := read(partition)).digest() != digest:
        raise SourceChangedError(
            f"{_NAME} have other rows, or another order, than when they were last computed; call persist() on the "
            "Dask data frame"
        )
    return items.between(start, stop)


def _stacked(tables: Sequence[pa.Table], schema: pa.Schema | None) -> pa.Table:
    """Return the tables as one, in `schema`, or else in types that are wide enough for all."""
    pieces = tuple(map(MemoryPiece.of, tables))
    return RawTable(_NAME, schema or RawTable.common_schema(_NAME, pieces), pieces).read()


def _joined(like: QueryItems | None, first: int, *pieces: QueryItems) -> QueryItems:
    shown = _stacked([piece.shown for piece in pieces], like and like.shown.schema)
    if pieces[0].used is None:
        return QueryItems(shown, None, first)
    schema = None if like is None or like.used is None else like.used.schema
    return QueryItems(shown, _stacked([piece.used for piece in pieces], schema), first)


@dataclass(frozen=True)
class DaskQueryItems(QueryItems):
    """Items that lie in `partitions`. `shown` and `used` have their columns, but no rows."""

    frame: Any = None  # A cluster keeps persisted partitions while this lives.
    read_partition: Any = None
    partitions: Sequence[tuple[Any, _Found]] = field(default=(), repr=False)

    @classmethod
    def survey(cls, frame: Any, shown: Sequence[str], used: Mapping[str, pa.DataType]) -> QueryItems:
        """Check every partition's items where Dask computes them."""
        table, read = Partitions.of(frame, paired_as=_NAME), partial(_read, shown, used)
        surveys = dask.compute(*map(dask.delayed(partial(_survey, read)), table.delayed))
        if not (partitions := [each for each in zip(table.delayed, surveys, strict=True) if each[1]]):
            return dask.delayed(read)(table.delayed[0]).compute()
        empty = _joined(None, 0, *(found.empty for _, found in partitions))
        return cls(empty.shown, empty.used, 0, table.frame, read, partitions)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(found.n_rows for _, found in self.partitions)])

    @property
    def n_rows(self) -> int:
        return int(self._starts[-1])

    def between(self, start: int, stop: int) -> Any:
        """Return the items of some queries as a Dask `Delayed`."""
        touched, pieces = pieces_touched(self._starts, start, stop), []
        for (partition, found), first in zip(self.partitions[touched], self._starts[touched].tolist(), strict=False):
            span = max(start - first, 0), min(stop - first, found.n_rows)
            pieces.append(dask.delayed(partial(_some, self.read_partition, found.digest, *span))(partition))
        return dask.delayed(partial(_joined, QueryItems(self.shown, self.used), start))(*pieces)

    @cached_property
    def _held(self) -> QueryItems:
        return self.between(0, self.n_rows).compute()

    def held(self) -> QueryItems:
        return self._held

    def of(self, first: int, n: int) -> QueryItems:
        return self._held.of(first, n)

    def digest(self) -> str:
        return digest_json([found.digest for _, found in self.partitions])
