"""Finding rows by id."""

from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import BUILD_WITH_IDS, InputError
from distimvh.index.rows.columns import is_live
from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.storage.id_table import IdTable, hash_ids, sorted_entries
from distimvh.storage.manifest import SegmentRef
from distimvh.storage.snapshot import Snapshot


class Ids:
    """Ids to look up. Each id is hashed once, however many versions it is looked up in."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        entries = sorted_entries(hash_ids(self.values), np.arange(len(self.values)))
        return np.ascontiguousarray(entries["hash"]), entries["row"]

    def find(self, snapshot: Snapshot, since: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Find the ids among the live rows from `since` on. Returns their places in `values`, and their rows."""
        fields, (hashes, order) = chosen_fields(snapshot, None), self._by_hash
        if not fields:
            raise InputError(f"{snapshot.root} has columns but no ids; name rows by number, or {BUILD_WITH_IDS}")
        positions, rows = [order[:0]], [order[:0]]
        wanted = sorted((ref for ref in snapshot.segments if ref.stop_row > since), key=_placement)
        for _, group in groupby(wanted, _placement):
            refs = list(group)
            asked, found = IdTable(snapshot.folder(refs[0]), snapshot.segment(refs[0]).files).look_up(hashes)
            found = found + refs[0].segment_row
            bounds = np.array([row for ref in refs for row in (ref.first_row, ref.stop_row)])
            inside = (bounds.searchsorted(found, "right") % 2 == 1) & (found >= since)
            positions.append(order[asked[inside]])
            rows.append(found[inside])
        asked, found = np.concatenate(positions), np.concatenate(rows)
        if not len(found):
            return asked, found
        live = is_live(snapshot, found)
        asked, found = asked[live], found[live]
        same = compute.equal(fetch_items(snapshot, found, fields)["id"], self.values.take(asked)).to_numpy()
        return asked[same], found[same]


def _placement(ref: SegmentRef) -> tuple[str, int]:
    """Return a key that is equal for the segment references that share one id table."""
    return ref.name, ref.segment_row
