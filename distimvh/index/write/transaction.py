"""The one way to change an index: write new files beside the old, then commit a manifest that refers to them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from distimvh.errors import ConflictError, DamagedError, NotFoundError, StorageError, StorageTimeoutError
from distimvh.index.handle import Handle
from distimvh.index.kinds.storage import Storage, Workspace
from distimvh.index.write.drift import Drift
from distimvh.index.write.producer import Producer, SegmentPlan, WrittenSegment, write_shard
from distimvh.locations import Location
from distimvh.migrate.manifests import warn_of_upgrade
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.checked_json import NEWEST_FORMAT
from distimvh.storage.commits import StaleError, commit, manifest_file, read_newest
from distimvh.storage.manifest import KIND_FOLDER, Manifest
from distimvh.storage.row_set import RowSet
from distimvh.storage.segment import finish_segment
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import TombstoneWriter

T = TypeVar("T")
_ATTEMPTS = 25
_NONE = RowSet()


@dataclass(frozen=True)
class Outcome:
    """What a change to an index did, for the command line's summary."""

    changed: bool
    rows: int = 0
    shards_done: int = 0
    shards_reused: int = 0
    dropped: int = 0  # How many rows a sync dropped.
    drift: Drift | None = None  # Set if the added rows fit the model clearly worse.


class Transaction:
    """One attempt at a change. `manifest` is its base, or None for a first build; after `commit`, the result."""

    def __init__(self, root: Location, runner: Runner, manifest: Manifest | None) -> None:
        root.check_commits()
        self.root, self.runner, self.manifest = root, runner, manifest
        self.epoch = manifest.epoch if manifest else 0
        self.newest_epoch = self.epoch  # For new names, since a vacuum may still be deleting an older epoch's.
        self.written: set[str] = set()  # The paths that the commit will refer to, and a vacuum must not have taken.
        self._spent: set[str] = set()  # The paths that only a rerun would need.
        self._tombstones = TombstoneWriter(root, self.written)

    def folder(self, producer: Producer) -> Location:
        """Return a new segment's folder. It is named by the recipe, so a rerun finds its finished shards."""
        return self.root / f"segments/{self.newest_epoch}-{producer.recipe}"

    @property
    def workspace(self) -> Workspace:
        """What a kind's storage needs to write files for this transaction's commit."""
        return Workspace(self.runner, self.newest_epoch, self.written, self._spent)

    def start_segment(self, producer: Producer, source: Source | None = None) -> Location:
        """Claim and return the folder of a new segment. Fail unless the workers reach the index and `source`."""
        folder = self.folder(producer)
        self.written.add(f"segments/{folder.name}")
        if not self.manifest:
            self._marker(folder).write(b"", durable=False)
        self.runner.check_reach([self._marker(folder)], source)
        return folder

    def write_segments(self, storage: Storage, plans: Sequence[SegmentPlan]) -> list[WrittenSegment]:
        """Store segments that `start_segment` has claimed, with a task for each shard, and then their sidecars."""
        tasks, sizes = [], []
        for producer, shards, _ in plans:
            folder = self.folder(producer)
            marker = self._marker(folder)
            tasks += [(storage, producer, folder, number, marker, *shard.inputs) for number, shard in enumerate(shards)]
            sizes += [shard.n_rows for shard in shards]
        if not tasks:
            return []
        with phase(plans[0].producer.phase, sum(sizes)) as advance:
            results = iter(self.runner.run(write_shard, tasks, done=lambda number, _: advance(sizes[number])))
        segments = []
        for producer, shards, own_files in plans:
            done, folder = list(islice(results, len(shards))), self.folder(producer)
            receipts = [receipt for receipt, _ in done]
            digest = finish_segment(folder, producer.layout, [receipt.shard for receipt in receipts], own_files)
            sidecar = storage.finish_write(self.workspace, receipts)
            segments.append(WrittenSegment(folder.name, digest, receipts, sum(reused for _, reused in done), sidecar))
        return segments

    def _marker(self, folder: Location) -> Location:
        """Return a file by which a worker can tell that it sees this index."""
        return manifest_file(self.root, self.manifest.version) if self.manifest else folder / "started"

    def with_tombstones(self, manifest: Manifest, *, added: RowSet = _NONE, removed: RowSet = _NONE) -> Manifest:
        """Return `manifest` with tombstones `added` for deleted rows and `removed` for dropped rows."""
        tombstones = self._tombstones.changed(manifest.epoch, manifest.tombstones, added=added, removed=removed)
        return replace(manifest, tombstones=tombstones)

    def commit(self, operation: str, change: Callable[[Any], Manifest | None]) -> bool:
        """Commit `change(newest manifest)`, and return whether a version was made.

        `change` runs again whenever another writer gets in first. It returns None if there is nothing left to do.
        """
        replaced: Manifest | None = None
        flushed = set[str]()

        def stored(base: Manifest | None) -> Manifest | None:
            nonlocal replaced
            replaced = base
            self.newest_epoch = base.epoch if base else 0
            proposed = change(base)
            if proposed is None:
                return None
            for path in self.written - flushed:
                if path.startswith(("segments/", f"{KIND_FOLDER}/")):
                    (self.root / path).flush_names()
            flushed.update(self.written)
            return self._in_newest_format(proposed)

        with phase("commit"):
            self.manifest, changed = commit(self.root, self.manifest, operation, stored, self.written)
        with suppress(StorageError):  # A vacuum will free what is left.
            for path in self._spent:
                (self.root / path).delete()
        if changed:
            warn_of_upgrade(self.root, replaced)
        return changed

    def _in_newest_format(self, manifest: Manifest) -> Manifest:
        """Return `manifest` with its ledgers' older entries in pages, and its tombstones in spans."""
        snapshot = Snapshot(self.root, manifest)
        segments = snapshot.segment_ledger.paged(manifest.epoch, self.written)
        batches = snapshot.batches.paged(manifest.epoch, self.written)
        sidecars = snapshot.sidecars.paged(manifest.epoch, self.written)
        return replace(
            self.with_tombstones(manifest),
            sidecar_pages=sidecars.pages,
            latest_sidecars=sidecars.latest,
            segment_pages=segments.pages,
            latest_segments=segments.latest,
            batch_pages=batches.pages,
            latest_batches=batches.latest,
            format=NEWEST_FORMAT,
        )


class Update(Transaction):
    """A transaction on an open index. It fails if another writer has rebuilt or restored the index meanwhile."""

    def __init__(self, handle: Handle) -> None:
        handle.check_pin()
        self._handle = handle
        self.base = self._snapshot(read_newest(handle.root))
        super().__init__(handle.root, handle.runner, self.base.manifest)

    def _snapshot(self, manifest: Manifest) -> Snapshot:
        handle = self._handle
        if not manifest.continues(handle.manifest):
            event = "restored" if manifest.last_restore else "rebuilt"
            raise ConflictError(
                f"{handle.root} has been {event} since it was opened; open it again, and check the change"
            )
        return handle.snapshot if manifest.commit == handle.manifest.commit else Snapshot(handle.root, manifest)

    def apply(self, operation: str, change: Callable[[Snapshot], Manifest | None]) -> bool:
        """Commit as `commit` does, but give `change` a snapshot of the version that it goes on top of."""
        return self.commit(operation, lambda manifest: change(self._snapshot(manifest)))


def update(handle: Handle, attempt: Callable[[Update], T]) -> T:
    """Run `attempt` from the newest version, and move the handle to the result.

    The attempt starts again if a vacuum or a compaction takes away files that it needs.
    """
    for _ in range(_ATTEMPTS):
        transaction = Update(handle)
        try:
            result = attempt(transaction)
        except StaleError:
            continue
        except StorageTimeoutError:
            raise
        except (DamagedError, NotFoundError, StorageError):
            if read_newest(handle.root).epoch == transaction.epoch:
                raise
            continue
        assert transaction.manifest
        handle.move_to(transaction.manifest)
        return result
    raise ConflictError(f"{handle.root}: other writers undid this change {_ATTEMPTS} times; run it when they are done")
