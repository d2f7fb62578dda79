"""The ids that a user gives the queries, for the results to carry."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import InputError
from distimvh.sources.base import Source

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class QueryIds:
    """The ids of the queries from number `first` on."""

    ids: "pa.Array"
    first: int = 0

    @classmethod
    def read(cls, table: Any, queries: Source | np.ndarray) -> "QueryIds":
        from distimvh.sources.tables.items import read_ids

        if len(ids := read_ids(table)) != len(queries):
            raise InputError(
                f"the query items have {len(ids):,} rows, but there are {len(queries):,} queries; give one each"
            )
        return cls(ids)

    def between(self, start: int, stop: int) -> "QueryIds":
        return QueryIds(self.ids.take(np.arange(start, stop) - self.first), start)  # A slice would pickle every id.

    def of(self, first: int, n: int) -> np.ndarray:
        return self.ids.slice(first - self.first, n).to_numpy(zero_copy_only=False)

    def digest(self) -> str:
        from distimvh.storage.ragged import flatten

        return digest_bytes(*flatten(self.ids))
