"""The stage that attaches ids and item columns to hits."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distimvh.index.candidates import Candidates, offsets_of
from distimvh.results.hits import ids_in
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    import pyarrow as pa

_PIECE_BYTES = 16 << 20


class HitsWithItems(NamedTuple):
    """A piece of a batch's hits, with items. The piece starts at the batch's `first_query` and `first_hit`."""

    found: Candidates
    items: "pa.Table | None"
    first_query: int = 0
    first_hit: int = 0


class ItemReader:
    """Reads the id and the chosen columns. An index without items never imports pyarrow."""

    def __init__(self, snapshot: Snapshot, columns: str | Sequence[str] | None) -> None:
        self._snapshot, self._fields = snapshot, []
        if snapshot.has_ids or columns:
            from distimvh.index.rows.fetch import chosen_fields

            self._fields = chosen_fields(snapshot, columns)

    def attach(self, found: Candidates) -> Iterator[HitsWithItems]:
        """Yield the hits with their items, in pieces of whole queries whose columns take about `_PIECE_BYTES`."""
        if not self._fields:
            yield HitsWithItems(found, None)
            return
        from distimvh.index.rows.fetch import fetch_items

        for start, stop in pairwise(self._cuts(found)):
            piece = found.between(start, stop)
            yield HitsWithItems(
                piece, fetch_items(self._snapshot, piece.rows, self._fields), start, int(found.offsets[start])
            )

    def of_rows(self, rows: np.ndarray) -> "pa.Table | None":
        """Return the id and the chosen columns of stored rows; None if there are neither."""
        if not self._fields:
            return None
        from distimvh.index.rows.fetch import fetch_items

        return fetch_items(self._snapshot, rows, self._fields)

    def ids_of(self, rows: np.ndarray) -> np.ndarray | None:
        return ids_in(self.of_rows(rows))

    def _cuts(self, found: Candidates) -> list[int]:
        from distimvh.index.rows.fetch import item_bytes

        columns = [field for field in self._fields if field.name != "id"]
        if not columns or len(found) <= 1:
            return [0, len(found)]
        bytes_before = offsets_of(item_bytes(self._snapshot, found.rows, columns))[found.offsets[:-1]]
        return [0, *(np.flatnonzero(np.diff(bytes_before // _PIECE_BYTES)) + 1).tolist(), len(found)]
