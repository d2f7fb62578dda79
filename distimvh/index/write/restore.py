"""Going back to an earlier version, by a new commit that refers to that version's files again.

A restore needs no lock against a vacuum. It checks the version that it goes on top of, and a vacuum commits before it
deletes, so whichever comes second sees the other.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from distimvh.index.handle import Handle
from distimvh.index.write.transaction import Outcome, Transaction
from distimvh.locations import Location
from distimvh.storage.commits import StaleError, read_kept, read_manifest, read_newest
from distimvh.storage.manifest import Batch, Manifest, Restore
from distimvh.storage.snapshot import Snapshot


def restore(handle: Handle, version: int) -> Outcome:
    """Commit a version that has the rows, model and batches of `version`, and move the handle to the result."""
    while True:
        newest = read_newest(handle.root)
        earlier = Snapshot(handle.root, read_kept(handle.root, version, newest))
        transaction = Transaction(handle.root, handle.runner, newest)
        with suppress(StaleError), earlier.reading():  # A vacuum may take the few files that this commit writes.
            changed = transaction.commit("restore", partial(_restored, earlier))
            assert transaction.manifest
            handle.move_to(transaction.manifest)
            return Outcome(changed)


def _restored(earlier: Snapshot, newest: Manifest) -> Manifest | None:
    """Return the manifest that brings `earlier` back on top of `newest`, or None if `newest` is that already."""
    old = read_kept(earlier.root, earlier.manifest.version, newest)
    if old.version == newest.version or newest.last_restore == Restore(newest.version, old.version):
        return None
    next_row = _last_of_lineage(earlier.root, old.lineage, newest).next_row
    undone = [Batch.undone(old.next_row, next_row)] if next_row > old.next_row else []
    return replace(
        old,
        latest_batches=(*old.latest_batches, *undone),
        next_row=next_row,
        epoch=newest.epoch,
        oldest=newest.oldest,
        last_restore=Restore(newest.version + 1, old.version),
    )


def _last_of_lineage(root: Location, lineage: str, newest: Manifest) -> Manifest:
    """Return the last version that grew from one build. It has given out the most row numbers."""
    manifest = newest
    while manifest.lineage != lineage:
        manifest = read_manifest(root, manifest.version - 1)
    return manifest
