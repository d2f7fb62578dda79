"""Deleting rows."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import write_tombstones

if TYPE_CHECKING:
    from distimvh.index.rows.selection import Selection

_SKIP_MISSING = "; to skip those, pass --missing-ok (missing_ok=True)"


def without_rows(snapshot: Snapshot, rows: np.ndarray, written: set[str]) -> Manifest:
    """The manifest with these distinct, live rows deleted."""
    manifest = snapshot.manifest
    if not len(rows):
        return manifest
    rows = np.sort(rows)
    counts = np.diff(rows.searchsorted([0, *(batch.stop_row for batch in manifest.batches)])).tolist()
    batches = tuple(replace(b, n_deleted=b.n_deleted + n) for b, n in zip(manifest.batches, counts, strict=True))
    deleted = np.insert(snapshot.deleted, snapshot.deleted.searchsorted(rows), rows)
    tombstones = write_tombstones(snapshot.root, manifest.epoch, deleted, written)
    return replace(manifest, batches=batches, tombstones=tombstones)


def delete(handle: Handle, selection: "Selection", missing_ok: bool) -> Outcome:
    def attempt(transaction: Update) -> Outcome:
        n_deleted = 0

        def change(now: Snapshot) -> Manifest | None:
            nonlocal n_deleted
            rows = np.unique(selection.resolve(now, missing_ok, _SKIP_MISSING))
            n_deleted = len(rows)
            return without_rows(now, rows, transaction.written) if n_deleted else None

        changed = transaction.apply("delete", change)
        return Outcome(changed, n_deleted)

    return update(handle, attempt)
