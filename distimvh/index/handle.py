"""An open index, as every operation gets it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distimvh.errors import ConflictError
from distimvh.index.kinds import Kind, kind_of
from distimvh.index.kinds.base import SearchParameters
from distimvh.index.kinds.searcher import TopSearcher
from distimvh.index.originals.choosing import Originals
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import ShardPart, shard_parts
from distimvh.locations import Location, PathLike, locate
from distimvh.progress import log
from distimvh.runners import IN_THIS_THREAD, Runner
from distimvh.storage.commits import manifest_file, read_kept, read_newest
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot


@dataclass
class Handle:
    """An open index: the snapshot of one version, the runner for its tasks, and what is cached for the version."""

    snapshot: Snapshot
    runner: Runner
    originals: Originals = field(default_factory=Originals)
    is_pinned: bool = False  # Whether the user chose this version, so that no write may go on top of a newer one.
    last_plan: Any = None  # Belongs to `search/last_plan.py`.
    _kind: Kind | None = None
    _parts: list[ShardPart] | None = None
    _last_searcher: tuple[SearchParameters, TopSearcher] | None = None
    _warnings: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, path: PathLike, runner: Runner, version: int | None = None) -> "Handle":
        """Open the newest version of an index, or else `version`."""
        root = locate(path)
        newest = read_newest(root)
        if version is None:
            return cls(Snapshot(root, newest), runner)
        return cls(Snapshot(root, read_kept(root, version, newest)), runner, is_pinned=True)

    @property
    def root(self) -> Location:
        return self.snapshot.root

    @property
    def manifest(self) -> Manifest:
        return self.snapshot.manifest

    @property
    def kind(self) -> Kind:
        if self._kind is None:
            self._kind = kind_of(self.snapshot)
        return self._kind

    @property
    def parts(self) -> list[ShardPart]:
        """The live rows of each shard."""
        if self._parts is None:
            self._parts = shard_parts(self.snapshot)
        return self._parts

    def live_rows(self, *, ids: Any = None, rows: Any = None, where: Any = None) -> np.ndarray:
        """Return the numbers of the rows with these `ids` or `rows`, in that order; or of those that pass `where`."""
        from distimvh.index.rows.selection import select

        with self.snapshot.reading():
            return select(self.runner, ids=ids, rows=rows, where=where).resolve(self.snapshot)

    def searcher(self, parameters: SearchParameters, parts: Sequence[ShardPart]) -> TopSearcher:
        """Return the kind's searcher for the nearest rows in `parts`. The last unfiltered searcher is reused."""
        if parts is not self.parts:
            return self.kind.nearest(self.snapshot, parts, self.runner, parameters)
        if (last := self._last_searcher) is None or last[0] != parameters:
            last = self._last_searcher = parameters, self.kind.nearest(self.snapshot, parts, self.runner, parameters)
        return last[1]

    def vectors(self) -> StoredVectors:
        """Return the source vectors behind the rows, for this handle's runner to read."""
        return self.originals.vectors(self.snapshot, self.kind, self.runner)

    def unchecked_vectors(self) -> StoredVectors:
        """Return `vectors()` without opening a source to check the workers, for a search that may read none."""
        return self.originals.vectors(self.snapshot, self.kind, IN_THIS_THREAD)

    def warn(self, message: str) -> None:
        """Give a warning of planning."""
        log.warning("%s", message)

    def warn_once(self, message: str) -> None:
        """Log a warning, unless this handle has logged the same message before."""
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s: %s", self.root, message)

    def move_to(self, manifest: Manifest) -> None:
        """Point this handle at the version of `manifest`, and forget what was cached for the old version."""
        self.is_pinned = False
        if manifest.commit != self.manifest.commit:
            if manifest.settings != self.manifest.settings:
                self._kind = None
            self.snapshot, self._parts, self._last_searcher = Snapshot(self.root, manifest), None, None
            self.last_plan = None

    def refresh(self) -> None:
        self.move_to(read_newest(self.root))

    def follow(self) -> None:
        """Move to the newest version, unless a build or a restore has come between, so that a write will refuse."""
        self.check_pin()
        if (newest := read_newest(self.root)).continues(self.manifest):
            self.move_to(newest)

    def check_pin(self) -> None:
        """Refuse a write through a handle that was opened at an old version."""
        if self.is_pinned and (newest := read_newest(self.root).version) != self.manifest.version:
            raise ConflictError(
                f"{self.root} was opened at version {self.manifest.version}, but the newest is {newest}; to write, "
                f"first go back with restore({self.manifest.version}), or go on with refresh()"
            )

    def check_workers(self) -> None:
        """Fail unless every worker can read this version."""
        if not self.runner.shares_memory:
            self.runner.check_reach([manifest_file(self.root, self.manifest.version)])
