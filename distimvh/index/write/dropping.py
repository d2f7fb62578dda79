"""Keeping the fingerprints of the deleted rows that a compaction or a retraining drops.

Only the rows of each source file's latest version need fingerprints, so other rows' are forgotten on the way.
"""

from dataclasses import replace

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.index.rows.fingerprints import stored_fingerprints
from distimvh.index.write.folders import latest_versions
from distimvh.index.write.transaction import Transaction
from distimvh.migrate.manifests import lacks_digests
from distimvh.storage.dropped import read_dropped, write_dropped
from distimvh.storage.manifest import DroppedRows, Manifest
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot


class DroppedRowKeeper:
    """Stores dropped rows' fingerprints. After a lost race, it rewrites only the spans that have changed."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._stored: dict[tuple[int, DroppedRows | None, str], DroppedRows | None] = {}

    def applied_to(self, manifest: Manifest, now: Snapshot, rows: RowSet) -> Manifest:
        """Return a proposed manifest with the fingerprints of `rows`, which `now` still stores."""
        by_span: dict[int, DroppedRows | None] = {dropped.span: dropped for dropped in now.manifest.dropped}
        keys = [(span, by_span.get(span), digest_bytes(bitmap)) for span, bitmap in rows.bitmaps.items()]
        if lacking := [key for key in keys if key not in self._stored]:
            bounds = _needed_ranges(now)
            tasks = [(now, RowSet({span: rows.bitmaps[span]}), before, bounds) for span, before, _ in lacking]
            stored = self._transaction.runner.run(_store_span, tasks)
            self._stored.update(zip(lacking, stored, strict=True))
            self._transaction.written.update(dropped.path for dropped in stored if dropped)
        by_span |= {key[0]: self._stored[key] for key in keys}
        return replace(manifest, dropped=tuple(dropped for _, dropped in sorted(by_span.items()) if dropped))


def _needed_ranges(snapshot: Snapshot) -> np.ndarray:
    """Return the first row and the end of each range of rows whose fingerprints are kept, ascending."""
    placed = (each for batch in snapshot.batches for each in batch.placed_parts())
    ranges = sorted((row, row + part.n_rows) for row, part in latest_versions(placed).values())
    # A fingerprint that is made from a code, for want of a digest, would not outlast a retraining.
    return np.array([each for each in ranges if not lacks_digests(snapshot.manifest, each[0])], np.int64).ravel()


def _store_span(
    snapshot: Snapshot, leaving: RowSet, before: DroppedRows | None, bounds: np.ndarray
) -> DroppedRows | None:
    """Store one span's fingerprints within `bounds`: the file `before`, joined by the rows that are `leaving`."""
    (rows,) = leaving.in_pieces()
    rows = rows[_is_within(rows, bounds)]
    found = stored_fingerprints(snapshot, rows) if len(rows) else np.empty(0, np.uint64)
    if before:
        old_rows, old_found = read_dropped(snapshot.root, before)
        is_needed = _is_within(old_rows, bounds)
        rows, firsts = np.unique(np.r_[rows, old_rows[is_needed]], return_index=True)
        found = np.r_[found, old_found[is_needed]][firsts]
    return write_dropped(snapshot.root, snapshot.manifest.epoch, rows, found) if len(rows) else None


def _is_within(rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return bounds.searchsorted(rows, "right") % 2 == 1
