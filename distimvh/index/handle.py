"""What every operation on an open index works with."""

from dataclasses import dataclass, field

from distimvh.index.links import Links
from distimvh.locations import Location, PathLike, locate
from distimvh.runners import Runner
from distimvh.storage.commits import manifest_file, read_newest
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot


@dataclass
class Handle:
    snapshot: Snapshot
    runner: Runner
    links: Links = field(default_factory=Links)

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

    def move_to(self, manifest: Manifest) -> None:
        if manifest.commit != self.manifest.commit:
            self.snapshot = Snapshot(self.root, manifest)

    def refresh(self) -> None:
        self.move_to(read_newest(self.root))

    def check_workers(self) -> None:
        if self.runner.is_remote:
            self.runner.check_reach([manifest_file(self.root, self.manifest.version)])


@dataclass(frozen=True)
class Outcome:
    """What a change did."""

    changed: bool
    rows: int = 0
    shards_done: int = 0
    shards_reused: int = 0
