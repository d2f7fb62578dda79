"""Rows that a user names, by id or by number."""

from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.rows.columns import is_live
from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.sources.tables.items import read_ids
from distimvh.storage.id_table import hash_ids, look_up, open_id_table
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import among


def rows_of_ids(snapshot: Snapshot, ids: pa.Array, hashes: np.ndarray | None = None) -> np.ndarray:
    """Each id's live row, or −1."""
    fields, rows = chosen_fields(snapshot, None), np.full(len(ids), -1)
    hashes = hash_ids(ids) if hashes is None else hashes
    for ref in snapshot.manifest.segments:
        asked, found = look_up(open_id_table(snapshot.folder(ref), snapshot.segment(ref).files), hashes)
        live = ~among(found + ref.first_row, snapshot.deleted)
        asked, found = asked[live], found[live] + ref.first_row
        if len(found):
            stored = fetch_items(snapshot, found, fields)["id"].to_numpy()
            same = stored == ids.take(asked).to_numpy(zero_copy_only=False)
            rows[asked[same]] = found[same]
    return rows


class Selection:
    """Ids or row numbers, checked for their form but not yet looked up."""

    def __init__(self, ids: Any, rows: Any) -> None:
        if (ids is None) == (rows is None):
            raise InputError("give ids or rows, and not both")
        self._ids = None if ids is None else read_ids([ids] if isinstance(ids, str) else ids)
        numbers = np.ravel([] if rows is None else list(rows) if isinstance(rows, set | frozenset) else rows)
        if numbers.size and numbers.dtype.kind not in "iu":
            raise InputError(f"rows must be whole numbers, not {numbers.dtype} values")
        self._rows = numbers.astype(np.int64)

    def resolve(self, snapshot: Snapshot, missing_ok: bool = False, remedy: str = "") -> np.ndarray:
        """Their live rows, in the order given."""
        rows = self._rows if self._ids is None else rows_of_ids(snapshot, self._ids)
        live = is_live(snapshot, rows) if self._ids is None else rows >= 0
        if not missing_ok and len(missing := np.flatnonzero(~live)):
            first = f"row {rows[missing[0]]}" if self._ids is None else f"id {self._ids[missing[0]].as_py()!r}"
            more = f" (nor {len(missing) - 1:,} more of those given)" if len(missing) > 1 else ""
            raise InputError(f"{snapshot.root} has no {first}{more}; it is unknown or deleted{remedy}")
        return rows[live]
