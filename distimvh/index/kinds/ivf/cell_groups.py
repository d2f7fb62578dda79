"""Rows taken cell by cell. As queries they visit mostly the same cells, so a task reads little of the index."""

from dataclasses import dataclass

import numpy as np

from distimvh.index.kinds.ivf.collectors import Cells
from distimvh.index.kinds.row_groups import GROUP_ROWS, RowGroup
from distimvh.storage.cell_files import CellFile, read_cells, row_numbers


@dataclass(frozen=True)
class _CellRange(RowGroup):
    cells: Cells
    start: int
    stop: int
    since: int

    def __call__(self) -> np.ndarray:
        store, excluded, found = self.cells.store, self.cells.exclusion.bitmap(), [np.empty(0, np.int64)]
        wanted = np.zeros(store.n_cells, bool)
        wanted[self.start : self.stop] = True
        for file, first_row in _files_since(self.cells, self.since):
            if file.first_cell < self.stop and self.start < file.stop_cell:
                found += [first_row + row_numbers(records) for _, records in read_cells(store.root, file, wanted)]
        rows = np.concatenate(found)
        return rows[excluded[rows >> 3] << (rows & 7) & 0x80 == 0] if len(excluded) else rows


def _files_since(cells: Cells, since: int) -> list[tuple[CellFile, int]]:
    """Those of the layers that hold rows from `since` on."""
    start = max((first_row for _, first_row in cells.store.files if first_row <= since), default=0)
    return [(file, first_row) for file, first_row in cells.store.files if first_row >= start]


def by_cell(cells: Cells, since: int) -> list[RowGroup]:
    n_rows = sum(file.n_rows for file, _ in _files_since(cells, since))
    ranges = cells.store.split(0, cells.store.n_cells, -(-n_rows // GROUP_ROWS)) if n_rows else []
    n_eligible = n_rows * cells.exclusion.n_eligible // max(cells.store.n_rows, 1)
    sizes = np.diff(np.linspace(0, n_eligible, len(ranges) + 1).astype(int)).tolist()
    return [_CellRange(size, cells, start, stop, since) for size, (start, stop) in zip(sizes, ranges, strict=True)]
