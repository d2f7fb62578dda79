"""The queries' items: any ids, and the columns that a search shows or uses. The table is read once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import InputError
from distimvh.sources.base import Source
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    import pyarrow as pa

_DIGESTED_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class QueryItems:
    """The items of the queries from number `first` on.

    `shown` has the `id` and the columns that go beside the hits. `used` has the columns that the search itself needs,
    under the names that were asked for, or is None if there are none. Without ids, `id` has Arrow's null type.
    """

    shown: "pa.Table"
    used: "pa.Table | None" = None
    first: int = 0

    @classmethod
    def read(
        cls,
        table: Any,
        queries: Source | np.ndarray,
        shown: Sequence[str] = (),
        used: "Mapping[str, pa.DataType] | None" = None,
    ) -> "QueryItems":
        """Read a user's table. `used` gives each needed column the type to parse it as, if the table is a text file."""
        from distimvh.sources.tables.items import read_columns

        return cls(*read_columns(table, shown, used or {})).one_for_each(queries)

    def one_for_each(self, queries: Source | np.ndarray) -> "QueryItems":
        """Return these items, which must have a row for each query."""
        if self.n_rows != len(queries):
            raise InputError(
                f"the query items have {self.n_rows:,} rows, but there are {len(queries):,} queries; give one each"
            )
        return self

    @classmethod
    def of_rows(cls, snapshot: Snapshot, rows: np.ndarray, shown: Sequence[str], used: Sequence[str]) -> "QueryItems":
        """Fetch the items of stored rows that serve as queries."""
        import pyarrow as pa

        from distimvh.index.rows.fetch import fetch_items, fetch_shown, find_field, item_schema

        fields = [find_field(item_schema(snapshot), name) for name in used]
        needed = fetch_items(snapshot, rows, fields).rename_columns(list(used)) if used else None
        return cls(fetch_shown(snapshot, rows, shown, pa.null()), needed)

    @property
    def n_rows(self) -> int:
        return len(self.shown)

    def held(self) -> "QueryItems":
        """Return the same items with all their rows in this process."""
        return self

    def between(self, start: int, stop: int) -> "QueryItems":
        """Return a copy of the items of some queries, for a task. A slice would be pickled with all the others."""
        places = np.arange(start, stop) - self.first
        return QueryItems(self.shown.take(places), None if self.used is None else self.used.take(places), start)

    def of(self, first: int, n: int) -> "QueryItems":
        """Return a view of the items of n queries, from number `first` on."""
        used = None if self.used is None else self.used.slice(first - self.first, n)
        return replace(self, shown=self.shown.slice(first - self.first, n), used=used, first=first)

    def chosen(self, numbers: np.ndarray) -> "QueryItems":
        """Return the items at `numbers`, which then count from `first`, as in `Queries.chosen`."""
        return QueryItems(self.shown.take(numbers), None if self.used is None else self.used.take(numbers), self.first)

    def digest(self) -> str:
        """Return a digest of all the values, for the record of a job."""
        from distimvh.sources.tables.values import python_values
        from distimvh.storage.ragged import flatten

        ids = self.shown["id"].combine_chunks()
        digest = "" if ids.null_count == len(ids) else digest_bytes(*flatten(ids))
        for column in [*self.shown.columns[1:], *([] if self.used is None else self.used.columns)]:
            for start in range(0, len(column), _DIGESTED_AT_ONCE):
                values = list(python_values(column.slice(start, _DIGESTED_AT_ONCE)))
                digest = digest_bytes(f"{digest}{values!r}".encode())
        return digest
