"""What every operation on an open index works with."""

from dataclasses import dataclass, field

from distimvh.index.kinds import Kind, kind_of
from distimvh.index.originals.finding import Originals
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import ShardPart, shard_parts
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
    originals: Originals = field(default_factory=Originals)
    _kind: Kind | None = None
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

    def vectors(self) -> StoredVectors:
        return self.originals.vectors(self.snapshot, self.kind, self.runner)

    def unchecked_vectors(self) -> StoredVectors:
        """The same, for a search that may never read them: no source is opened to see that the workers reach it."""
        return self.originals.vectors(self.snapshot, self.kind, ThreadRunner(1))

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s: %s", self.root, message)

    def move_to(self, manifest: Manifest) -> None:
        if manifest.commit != self.manifest.commit:
            if manifest.settings != self.manifest.settings:
                self._kind = None
            self.snapshot, self._parts = Snapshot(self.root, manifest), None

    def refresh(self) -> None:
        self.move_to(read_newest(self.root))

    def follow(self) -> None:
        """Move to the newest version, unless a build has replaced the index. A write will then refuse."""
        if (newest := read_newest(self.root)).lineage == self.manifest.lineage:
            self.move_to(newest)

    def check_workers(self) -> None:
        self.runner.check_reach([manifest_file(self.root, self.manifest.version)])
