"""The results of a search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.kernels.scan import ROW_BITS, ROW_MASK

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class Hits:
    """Each query's nearest rows, best first.

    Attributes
    ----------
    rows : int64, (n_queries, min(k, eligible rows))
    hamming : int32, the same shape
    distances : float64, the same shape, or None
        Distances between the source vectors, after re-ranking.
    """

    rows: np.ndarray
    hamming: np.ndarray
    distances: np.ndarray | None = None
    _first_query: int = field(default=0, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def to_table(self) -> "pa.Table":
        """One row per hit: query, rank, row, hamming and, after re-ranking, distance. Counts start at 0."""
        import pyarrow as pa

        n, k = self.rows.shape
        columns: dict[str, Any] = {
            "query": np.repeat(np.arange(n) + self._first_query, k),
            "rank": np.tile(np.arange(k), n),
            "row": self.rows.ravel(),
            "hamming": self.hamming.ravel(),
        }
        if self.distances is not None:
            columns["distance"] = self.distances.ravel()
        return pa.table(columns)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the Hamming distances in the scan's keys."""
    return keys & ROW_MASK, (keys >> ROW_BITS).astype(np.int32)


def join_hits(parts: Sequence[Hits]) -> Hits:
    if len(parts) == 1:
        return parts[0]
    arrays = ([getattr(part, name) for part in parts] for name in ("rows", "hamming", "distances"))
    joined: list[Any] = [None if group[0] is None else np.concatenate(group) for group in arrays]
    return Hits(*joined)
