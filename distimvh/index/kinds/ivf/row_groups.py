"""Rows taken list by list. As queries they probe mostly the same lists, so a task reads little of the index.

Each group also probes some lists all over the index. So a large index has larger groups, and not only more of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.storage.list_files import ListFile
from distimvh.index.kinds.ivf.storage.record_layout import row_numbers
from distimvh.index.kinds.row_groups import GROUP_ROWS, RowGroup
from distimvh.ranges import in_steps

_ENOUGH_GROUPS = 32  # From this many on, the groups grow instead,
_MOST_GROWTH = 8  # up to this factor,
_MOST_VALUES = 1 << 27  # and to this many values in their vectors.


class StoredRows(NamedTuple):
    """Some rows' numbers, the number of each row's list, and their records."""

    rows: np.ndarray
    lists: np.ndarray
    records: np.ndarray


@dataclass(frozen=True)
class ListRange(RowGroup):
    """The eligible rows from number `since` on, in the lists from `start` to `stop`."""

    ivf: InvertedFile
    start: int
    stop: int
    since: int

    def __call__(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(some.rows for some in self.stored(GROUP_ROWS))])

    def stored(self, size: int) -> Iterator[StoredRows]:
        """Yield the group's rows with their records, at most `size` at a time."""
        excluded = self.ivf.exclusion.bitmap()
        for rows, lists, records in self._runs():
            is_eligible = rows >= self.since
            if len(excluded):
                is_eligible &= excluded[rows >> 3] << (rows & 7) & 0x80 == 0
            if not is_eligible.all():
                rows, lists, records = rows[is_eligible], lists[is_eligible], records[is_eligible]
            for low, high in in_steps(0, len(rows), size):
                yield StoredRows(rows[low:high], lists[low:high], records[low:high])

    def _runs(self) -> Iterator[StoredRows]:
        """Yield all the rows of the lists, eligible or not, as they are read."""
        store = self.ivf.store
        wanted = np.zeros(store.n_lists, bool)
        wanted[self.start : self.stop] = True
        for file, first_row in _files_since(self.ivf, self.since):
            if file.first_cell < self.stop and self.start < file.stop_cell:
                for table, records in store.records(self.ivf.quantiser, file, wanted):
                    yield StoredRows(first_row + row_numbers(records), table["cell"].repeat(table["count"]), records)


def _files_since(ivf: InvertedFile, since: int) -> list[tuple[ListFile, int]]:
    """Return the list files of the layers that hold rows from `since` on, each with its layer's first row."""
    start = max((first_row for _, first_row in ivf.store.files if first_row <= since), default=0)
    return [(file, first_row) for file, first_row in ivf.store.files if first_row >= start]


def by_list(ivf: InvertedFile, since: int) -> list[RowGroup]:
    """Cut the eligible rows from `since` on into groups. The groups depend on the index alone, so a job can resume."""
    n_rows = sum(file.n_rows for file, _ in _files_since(ivf, since))
    grown = min(n_rows // _ENOUGH_GROUPS, _MOST_GROWTH * GROUP_ROWS, _MOST_VALUES // ivf.quantiser.dim)
    ranges = ivf.store.split(0, ivf.store.n_lists, -(-n_rows // max(GROUP_ROWS, grown))) if n_rows else []
    n_eligible = n_rows * ivf.exclusion.n_eligible // max(ivf.store.n_rows, 1)
    sizes = np.diff(np.linspace(0, n_eligible, len(ranges) + 1).astype(int)).tolist()
    return [ListRange(size, ivf, start, stop, since) for size, (start, stop) in zip(sizes, ranges, strict=True)]
