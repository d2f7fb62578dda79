"""An open index as it travels to another process: its version and its sources' paths, and no client or arrays."""

from dataclasses import dataclass, replace

from distimvh.cache import CACHE
from distimvh.index.handle import Handle
from distimvh.index.originals.choosing import Originals
from distimvh.index.originals.original import Original
from distimvh.runners import ThreadRunner
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class PackedHandle:
    """All that a pickled `Index` holds. `offered` has the files that the user gave as `sources=`, by content."""

    snapshot: Snapshot
    offered: dict[str, tuple[Original, ...]]
    is_pinned: bool
    n_threads: int | None
    deadline: float | None

    @classmethod
    def of(cls, handle: Handle) -> "PackedHandle":
        runner = handle.runner
        offered = handle.originals.offered_files(runner)
        return cls(handle.snapshot, offered, handle.is_pinned, runner.chosen_threads, runner.deadline)

    def unpacked(self) -> Handle:
        """Return a handle that shares with its earlier copies in this process whatever they have read.

        This reads no file, since Dask's scheduler unpickles tasks too. Copies usually work side by side, so each takes
        one thread unless the user has chosen a number.
        """
        runner = ThreadRunner(self.n_threads or 1, self.deadline)
        shared = CACHE.get(
            ("unpickled", self.snapshot.root.url),
            lambda: Handle(self.snapshot, runner, Originals(_at_hand=dict(self.offered))),
            version=(self.snapshot.manifest.commit, self.offered),
        )
        return replace(shared, runner=runner, is_pinned=self.is_pinned)
