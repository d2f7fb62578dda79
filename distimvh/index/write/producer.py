"""A producer makes the content of a new segment's shards. Storing and resuming are the same for every producer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from distimvh.errors import SourceChangedError
from distimvh.index.kinds import Kind
from distimvh.index.kinds.storage import ShardContent, Storage
from distimvh.limits import MAX_SHARD_ROWS, whole_number
from distimvh.locations import Location
from distimvh.storage.manifest import SegmentRef, SidecarRef
from distimvh.storage.segment import Layout, Receipt, Shard, finished_receipt, write_receipt

if TYPE_CHECKING:
    import pyarrow as pa

_MIN_SHARD_ROWS = 1 << 14


class OtherContentError(SourceChangedError):
    """A finished shard was made from other values than its source has now, in a file that looks unchanged."""


class ShardTask(NamedTuple):
    """The number of rows of one shard, and the inputs from which a producer makes the shard."""

    n_rows: int
    inputs: tuple[Any, ...]


@dataclass(frozen=True)
class ProducedShard:
    """What a producer makes for one shard: the kind's content, the items, and the facts for the receipt."""

    content: ShardContent
    items: "pa.Table | None"
    checksums: tuple[int, ...] = ()
    drift_scores: str = ""


@dataclass(frozen=True)
class Producer(ABC):
    """Makes the shards of one segment. `recipe` is a digest of all that the shards depend on.

    A producer is pickled into every task, so it holds no data.
    """

    layout: Layout
    recipe: str

    phase: ClassVar[str]

    @abstractmethod
    def produce(self, number: int, *inputs: Any) -> ProducedShard:
        """Make shard `number` from its task's inputs. A task may run twice, and must give the same each time."""

    def checksums(self, *inputs: Any) -> tuple[int, ...]:
        """Return the source checksums that `produce` would give now. Only inputs that can change need any."""
        return ()


class SegmentPlan(NamedTuple):
    """A segment to write: its producer, and a task for each shard."""

    producer: Producer
    shards: Sequence[ShardTask]
    files: dict[str, str]  # The digests of the stored files that belong to no shard, by name.


@dataclass(frozen=True)
class WrittenSegment:
    """A segment that is stored but not committed."""

    name: str
    digest: str
    receipts: list[Receipt]
    n_reused: int
    sidecar: SidecarRef | None = None

    @property
    def n_rows(self) -> int:
        return sum(receipt.shard.n_rows for receipt in self.receipts)

    def at(self, first_row: int, stop_row: int) -> SegmentRef:
        """Return the reference that places this segment at a range of the index's rows."""
        return SegmentRef(self.name, self.digest, first_row, stop_row, self.n_rows)

    def sidecars_at(self, first_row: int, stop_row: int) -> tuple[SidecarRef, ...]:
        """Return the segment's sidecar, if it has one, placed at a range of the index's rows."""
        return (replace(self.sidecar, first_row=first_row, stop_row=stop_row),) if self.sidecar else ()


def write_shard(
    storage: Storage, producer: Producer, folder: Location, number: int, marker: Location, *inputs: Any
) -> tuple[Receipt, bool]:
    """Store a shard's files, and then its receipt. Return the receipt, and whether an earlier run had written it."""
    if marker.is_local:
        marker.stat()  # A worker that has joined late, without our disk, must not write to its own.
    if (receipt := finished_receipt(folder, number)) and storage.can_resume(receipt):
        if receipt.checksum_values != producer.checksums(*inputs):
            raise OtherContentError(f"the source of {folder} changed while it was being read; run the command again")
        return receipt, True
    produced = producer.produce(number, *inputs)
    content = produced.content
    files, sidecar = storage.write_shard(folder, producer.layout, number, content)
    if produced.items is not None:
        from distimvh.storage.items import write_items

        files |= write_items(folder, number, produced.items)
    shard = Shard(content.n_rows, content.start, content.stop, files)
    checksums = tuple(f"{checksum:016x}" for checksum in produced.checksums)
    receipt = Receipt(number, shard, checksums, produced.drift_scores, sidecar)
    write_receipt(folder, receipt)
    return receipt, False


def choose_layout(n_rows: int, kind: Kind, asked: int | None, chunk_rows: int = 1) -> Layout:
    """Choose shards of `asked` rows, or else sixteen shards, within sensible sizes and in whole source chunks.

    The shards are made equal, as Zarr pads the last. The runner plays no part, so that a rerun on another cluster finds
    its finished shards.
    """
    widths = kind.settings.n_bytes, kind.settings.fine_bytes, kind.cell_bytes
    if asked is not None:
        return Layout(min(n_rows, whole_number("shard_rows", asked, 1, MAX_SHARD_ROWS)), *widths)
    rows = max(_MIN_SHARD_ROWS, min(-(-n_rows // 16), kind.storage.largest_shard))
    if (n_shards := -(-n_rows // rows)) > 1:
        rows = -(-n_rows // n_shards)
    if chunk_rows <= 4 * rows:
        rows = -(-rows // chunk_rows) * chunk_rows
    return Layout(min(n_rows, rows), *widths)
