"""Rows taken list by list. As queries they probe mostly the same lists, so a task reads little of the index."""

from dataclasses import dataclass

import numpy as np

from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.storage.list_files import ListFile, read_lists
from distimvh.index.kinds.ivf.storage.record_layout import row_numbers
from distimvh.index.kinds.row_groups import GROUP_ROWS, RowGroup


@dataclass(frozen=True)
class _ListRange(RowGroup):
    ivf: InvertedFile
    start: int
    stop: int
    since: int

    def __call__(self) -> np.ndarray:
        store, excluded, found = self.ivf.store, self.ivf.exclusion.bitmap(), [np.empty(0, np.int64)]
        wanted = np.zeros(store.n_lists, bool)
        wanted[self.start : self.stop] = True
        for file, first_row in _files_since(self.ivf, self.since):
            if file.first_cell < self.stop and self.start < file.stop_cell:
                found += [first_row + row_numbers(records) for _, records in read_lists(store.root, file, wanted)]
        rows = np.concatenate(found)
        return rows[excluded[rows >> 3] << (rows & 7) & 0x80 == 0] if len(excluded) else rows


def _files_since(ivf: InvertedFile, since: int) -> list[tuple[ListFile, int]]:
    """Return the list files of the layers that hold rows from `since` on, each with its layer's first row."""
    start = max((first_row for _, first_row in ivf.store.files if first_row <= since), default=0)
    return [(file, first_row) for file, first_row in ivf.store.files if first_row >= start]


def by_list(ivf: InvertedFile, since: int) -> list[RowGroup]:
    n_rows = sum(file.n_rows for file, _ in _files_since(ivf, since))
    ranges = ivf.store.split(0, ivf.store.n_lists, -(-n_rows // GROUP_ROWS)) if n_rows else []
    n_eligible = n_rows * ivf.exclusion.n_eligible // max(ivf.store.n_rows, 1)
    sizes = np.diff(np.linspace(0, n_eligible, len(ranges) + 1).astype(int)).tolist()
    return [_ListRange(size, ivf, start, stop, since) for size, (start, stop) in zip(sizes, ranges, strict=True)]
