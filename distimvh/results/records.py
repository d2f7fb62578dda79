"""Stored rows, as `Index.get` returns them."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from distimvh.results.hits import WithItems


@dataclass(frozen=True, eq=False)
class Records(WithItems):
    """Stored rows: numbers (int64), packed `codes` (uint8), and `ids` and `items` if the index has them.

    For nearest, `cells` holds each row's inverted list, and `norms` the length of its residual from that list's
    centroid. For imh-cells, the same of the row's cell and anchor.
    """

    rows: np.ndarray
    codes: np.ndarray
    items: pa.Table | None = field(default=None, repr=False)
    cells: np.ndarray | None = None
    norms: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return self._described(f"{len(self):,} rows", "codes", "cells", "norms")

    def to_table(self) -> pa.Table:
        """One line per row: row, id, code (a list of bytes), any cell and norm, and the other item columns."""
        extras = {} if self.cells is None else {"cell": self.cells, "norm": self.norms}
        codes = pa.FixedSizeListArray.from_arrays(self.codes.ravel(), self.codes.shape[1])
        return self._table({}, {"code": codes} | extras)
