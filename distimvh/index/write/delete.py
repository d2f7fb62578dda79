"""Deleting rows."""

from distimvh.index.handle import Handle
from distimvh.index.rows.selection import Named, Passing
from distimvh.index.write.rebase import Found
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.storage.manifest import Manifest
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot

_SKIP_MISSING = "; to skip those, pass --missing-ok (missing_ok=True)"


def delete(handle: Handle, selection: Named | Passing, missing_ok: bool) -> Outcome:
    """Give the selected live rows tombstones. Unless `missing_ok`, every named row or id must be live."""
    required = selection if isinstance(selection, Named) and not missing_ok else None

    def attempt(transaction: Update) -> Outcome:
        base = transaction.base
        found = Found(selection.find, base, RowSet.of(required.resolve(base, _SKIP_MISSING)) if required else None)
        n_named = len(found.rows)

        def change(now: Snapshot) -> Manifest | None:
            rows = found.at(now)
            if required and len(rows) < n_named:
                required.resolve(now, _SKIP_MISSING)  # Names the rows that another writer has deleted.
            return transaction.with_tombstones(now.manifest, added=rows) if len(rows) else None

        return Outcome(transaction.apply("delete", change), len(found.rows))

    return update(handle, attempt)
