"""Passing over surplus copies of a row. Ties go by row, so a search for k hits never returns a row's k + 1-th copy."""

import numpy as np

from distimvh.kernels.ivf.products import TILE
from distimvh.kernels.ivf.tiles import Tiles


class Copies:
    """The rows of one loaded inverted list, grouped by equal records and ascending within each group."""

    def __init__(self, tiles: Tiles, list_no: int) -> None:
        slots = TILE * tiles.starts[list_no] + np.arange(tiles.sizes[list_no])
        floats = (values[slots, None].view(np.int32) for values in (tiles.norms, tiles.factors))
        records = np.hstack([*floats, tiles.codes[slots // TILE, :, slots % TILE]])
        groups = np.unique(records.view(f"V{records[0].nbytes}").ravel(), return_inverse=True)[1]
        order = np.argsort(groups, kind="stable")
        self._rows, self._groups = tiles.rows[slots[order]], groups[order]
        self.n_distinct, self.nbytes = int(groups.max()) + 1, 16 * len(slots)

    def surplus(self, excluded: np.ndarray, depth: int) -> np.ndarray:
        """The rows that follow `depth` eligible copies of themselves. `excluded` has a bit for each row, or none."""
        rows, groups = self._rows, self._groups
        if len(excluded):
            is_eligible = excluded[rows >> 3] << (rows & 7) & 0x80 == 0
            rows, groups = rows[is_eligible], groups[is_eligible]
        return rows[depth:][groups[depth:] == groups[:-depth]]
