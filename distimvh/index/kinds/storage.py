"""The interface through which `write/` and `upkeep/` store any kind of index.

Every kind keeps some columns in the shards of its segments, and by default that is all. A kind that needs its rows in
another order also keeps *sidecars*: files in `KIND_FOLDER`, each for a range of rows. The manifest refers to sidecars,
but only the kind's storage knows what they hold.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from distimvh.index.rows.eligible import ShardPart
from distimvh.locations import Location
from distimvh.runners import Runner
from distimvh.storage.manifest import Settings, SidecarRef
from distimvh.storage.segment import COLUMNS, Layout, Receipt, write_columns
from distimvh.storage.snapshot import Snapshot

OTHER_CODES = "its source now gives other codes; use `distimvh relink` if the original is elsewhere"


class CodedRows(NamedTuple):
    """Rows as a kind has encoded them, ready for its storage."""

    columns: dict[str, np.ndarray]  # By their names in `storage.segment.COLUMNS`.
    hashes: np.ndarray  # uint64: a hash of each source row.
    payload: np.ndarray | None = None  # uint8, (rows, bytes): what goes to a sidecar.

    @classmethod
    def joined(cls, pieces: Sequence["CodedRows"]) -> "CodedRows":
        """Return the rows of one or more pieces, in order."""
        columns = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in pieces[0].columns}
        hashes = np.concatenate([piece.hashes for piece in pieces])
        payloads = [piece.payload for piece in pieces if piece.payload is not None]
        return cls(columns, hashes, np.concatenate(payloads) if payloads else None)


@dataclass(frozen=True)
class ShardContent:
    """A new shard: some or all of the rows from `start` to `stop`, counted from the segment's first row."""

    start: int
    stop: int
    columns: dict[str, np.ndarray]  # With "rows" if the range has gaps.
    payload: np.ndarray | None = None  # As in `CodedRows`. Compaction copies rows without it.

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))


class ShardFiles(NamedTuple):
    """What a storage wrote for one shard, as the shard's receipt will record it."""

    digests: dict[str, str]  # By column.
    sidecar: dict[str, Any] | None = None


@dataclass(frozen=True)
class Workspace:
    """What a transaction lends a storage that writes sidecars. The storage adds its folders' paths to the two sets."""

    runner: Runner
    epoch: int  # The name of each new folder begins with it.
    written: set[str]  # The folders that the commit will refer to.
    spent: set[str]  # The folders that only a rerun would need, and that go after the commit.


class Replacement(NamedTuple):
    """The sidecars that a compaction removes from the manifest, and the sidecars that it adds."""

    old: Sequence[SidecarRef] = ()
    new: Sequence[SidecarRef] = ()


class SourceVectors(Protocol):
    """The source vectors behind an index's rows, as a repair reads them."""

    def in_blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield ascending `rows` and their checked vectors, a block at a time."""

    def runner_for(self, runner: Runner) -> Runner:
        """Return the runner whose tasks can read these vectors."""


@dataclass(frozen=True)
class Storage:
    """The default storage: plain columns in shards, and no sidecars. It holds no data, so tasks get a copy."""

    root: Location
    settings: Settings
    columns: tuple[str, ...]  # What each shard holds for a row, besides its number, digest and items.

    shard_bytes: ClassVar[int] = 8 << 20  # The size of the codes in a shard of the largest default size.

    @property
    def row_bytes(self) -> int:
        """The bytes stored for a row, without its digest and items."""
        return sum(self.settings.code_bytes.get(name, np.dtype(COLUMNS[name]).itemsize) for name in self.columns)

    @property
    def largest_shard(self) -> int:
        """The most rows that a shard has by default."""
        return self.shard_bytes // max(self.settings.n_bytes + self.settings.fine_bytes, 8)

    def write_shard(self, folder: Location, layout: Layout, number: int, content: ShardContent) -> ShardFiles:
        """Store shard `number` of the segment in `folder`. This runs in a task, perhaps twice.

        Files outside the segment go to the folder of the same name in `KIND_FOLDER`.
        """
        return ShardFiles(write_columns(folder, layout, number, content.columns))

    def can_resume(self, receipt: Receipt) -> bool:
        """Return whether the files that an earlier `write_shard` left outside the segment are still whole."""
        return True

    def finish_write(self, workspace: Workspace, receipts: Sequence[Receipt]) -> SidecarRef | None:
        """Write a new segment's sidecar, if it has one, once all its shards are stored. The caller sets its rows."""
        return None

    def deleted_shares(self, snapshot: Snapshot, parts: Sequence[ShardPart]) -> list[float]:
        """Return, for each shard, the deleted share of the rows that compacting the shard would rewrite."""
        return [part.n_deleted / part.shard.record.n_rows for part in parts]

    def compact(
        self, workspace: Workspace, snapshot: Snapshot, stretches: Sequence[Sequence[ShardPart]]
    ) -> Replacement:
        """Rewrite the sidecars to match a compaction, which merges each stretch of shards without its deleted rows."""
        return Replacement()

    def listings(self, sidecar: SidecarRef) -> dict[str, str]:
        """Return the digest, by path, of each file that lists a sidecar's other files. This reads nothing."""
        return {}

    def listed_files(self, sidecar: SidecarRef) -> dict[str, str]:
        """Return the digest, by path, of each file that a sidecar's `listings` name."""
        return {}

    def repair(
        self, snapshot: Snapshot, damaged: set[Location], runner: Runner, find_vectors: Callable[[], SourceVectors]
    ) -> dict[Location, str]:
        """Make the `damaged` files of sidecars again from the source. Return the reason for each that cannot be."""
        return {}

    def calibrate(self, snapshot: Snapshot, runner: Runner, exact: Callable[[], Any]) -> bytes | None:
        """Measure the calibration to store with a proposed version, if the kind uses one.

        `exact()` returns the object that measures distances in the source.
        """
        return None
