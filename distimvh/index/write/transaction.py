"""The one way to change an index: write new files beside the old, then commit a manifest that refers to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from distimvh.errors import ConflictError, DamagedError, NotFoundError, StorageError
from distimvh.index.handle import Handle
from distimvh.index.write.producer import Job, Producer, WrittenSegment, write_shard
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.storage.commits import StaleError, commit, manifest_file, read_newest
from distimvh.storage.manifest import Manifest
from distimvh.storage.segment import finish_segment
from distimvh.storage.snapshot import Snapshot

T = TypeVar("T")
_ATTEMPTS = 25


@dataclass(frozen=True)
class Outcome:
    """What a change did."""

    changed: bool
    rows: int = 0
    shards_done: int = 0
    shards_reused: int = 0


class Transaction:
    """One attempt at a change. It starts from `manifest`, which a first build lacks, and ends at its commit's."""

    def __init__(self, root: Location, runner: Runner, manifest: Manifest | None) -> None:
        root.check_commits()
        self.root, self.runner, self.manifest = root, runner, manifest
        self.epoch = manifest.epoch if manifest else 0
        self.written: set[str] = set()  # The paths that the commit will refer to, and a vacuum must not have taken.

    def folder(self, producer: Producer) -> Location:
        """Named by what it will hold, so that a rerun finds its finished shards."""
        return self.root / f"segments/{self.epoch}-{producer.recipe}"

    def write_segment(
        self,
        producer: Producer,
        jobs: Sequence[Job],
        *,
        reads: Sequence[Location] = (),
        own_files: Callable[[Location], dict[str, str]] = lambda folder: {},
    ) -> WrittenSegment:
        """Store a shard for each job, in a task each.

        Workers must be able to reach `reads`. `own_files` writes those of the segment's files that belong to no shard.
        """
        folder = self.folder(producer)
        self.written.add(f"segments/{folder.name}")
        marker = self._marker(folder)
        if self.runner.is_remote:
            self.runner.check_reach([marker, *reads])
        tasks = [(producer, folder, number, marker, *job.inputs) for number, job in enumerate(jobs)]
        with phase(producer.phase, sum(job.n_rows for job in jobs)) as advance:
            done = self.runner.run(write_shard, tasks, done=lambda number, _: advance(jobs[number].n_rows))
        receipts = [receipt for receipt, _ in done]
        digest = finish_segment(folder, producer.layout, [receipt.shard for receipt in receipts], own_files(folder))
        return WrittenSegment(folder.name, digest, receipts, sum(reused for _, reused in done))

    def _marker(self, folder: Location) -> Location:
        """A file by which a worker can tell that it sees this index."""
        if self.manifest:
            return manifest_file(self.root, self.manifest.version)
        (folder / "started").write(b"", durable=False)
        return folder / "started"

    def commit(self, operation: str, change: Callable[[Any], Manifest | None]) -> bool:
        """Commit `change(newest manifest)`. It runs again whenever another writer gets in first.

        It returns None if there is nothing left to do, and this then returns False.
        """
        with phase("commit"):
            self.manifest, changed = commit(self.root, self.manifest, operation, change, self.written)
        return changed


class Update(Transaction):
    """A transaction on an open index, which no other writer may have rebuilt."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.base = self._snapshot(read_newest(handle.root))
        super().__init__(handle.root, handle.runner, self.base.manifest)

    def _snapshot(self, manifest: Manifest) -> Snapshot:
        handle = self._handle
        if manifest.lineage != handle.manifest.lineage:
            raise ConflictError(
                f"{handle.root} has been rebuilt since it was opened; open it again, and check the change"
            )
        return handle.snapshot if manifest.commit == handle.manifest.commit else Snapshot(handle.root, manifest)

    def apply(self, operation: str, change: Callable[[Snapshot], Manifest | None]) -> bool:
        """`commit`, for a change that reads the version that it goes on top of."""
        return self.commit(operation, lambda manifest: change(self._snapshot(manifest)))


def update(handle: Handle, attempt: Callable[[Update], T]) -> T:
    """Run `attempt` from the newest version, and move the handle to the result.

    It starts again if a vacuum or a compaction takes its files.
    """
    for _ in range(_ATTEMPTS):
        transaction = Update(handle)
        try:
            result = attempt(transaction)
        except StaleError:
            continue
        except (DamagedError, NotFoundError, StorageError):
            if read_newest(handle.root).epoch == transaction.epoch:
                raise
            continue
        assert transaction.manifest
        handle.move_to(transaction.manifest)
        return result
    raise ConflictError(f"{handle.root}: other writers undid this change {_ATTEMPTS} times; run it when they are done")
