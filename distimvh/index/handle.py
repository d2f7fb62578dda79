"""What every operation on an open index works with."""

from dataclasses import dataclass, field

from distimvh.index.links.finding import Links
from distimvh.index.links.vectors import StoredVectors
from distimvh.index.rows.eligible import ShardPart, shard_parts
from distimvh.index.spaces import Space, space_of
from distimvh.locations import Location, PathLike, locate
from distimvh.progress import log
from distimvh.runners import Runner, ThreadRunner
from distimvh.storage.commits import manifest_file, read_newest
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot


@dataclass
class Handle:
    snapshot: Snapshot
    runner: Runner
    links: Links = field(default_factory=Links)
    _space: Space | None = None
    _parts: list[ShardPart] | None = None
    _warnings: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, path: PathLike, runner: Runner) -> "Handle":
        root = locate(path)
        return cls(Snapshot(root, read_newest(root)), runner)

    @property
    def root(self) -> Location:
        return self.snapshot.root

    @property
    def manifest(self) -> Manifest:
        return self.snapshot.manifest

    @property
    def space(self) -> Space:
        if self._space is None:
            self._space = space_of(self.snapshot)
        return self._space

    @property
    def parts(self) -> list[ShardPart]:
        """The live rows of each shard."""
        if self._parts is None:
            self._parts = shard_parts(self.snapshot)
        return self._parts

    def vectors(self) -> StoredVectors:
        return self.links.vectors(self.snapshot, self.space, self.runner)

    def unchecked_vectors(self) -> StoredVectors:
        """The same, for a search that may never read them: no source is opened to see that the workers reach it."""
        return self.links.vectors(self.snapshot, self.space, ThreadRunner(1))

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s: %s", self.root, message)

    def move_to(self, manifest: Manifest) -> None:
        if manifest.commit != self.manifest.commit:
            if manifest.settings != self.manifest.settings:
                self._space = None
            self.snapshot, self._parts = Snapshot(self.root, manifest), None

    def refresh(self) -> None:
        self.move_to(read_newest(self.root))

    def follow(self) -> None:
        """Move to the newest version, unless a build has replaced the index. A write will then refuse."""
        if (newest := read_newest(self.root)).lineage == self.manifest.lineage:
            self.move_to(newest)

    def check_workers(self) -> None:
        if self.runner.is_remote:
            self.runner.check_reach([manifest_file(self.root, self.manifest.version)])
