"""The producer that build and add share: it encodes a source."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from distimvh.digests import digest_json
from distimvh.errors import SourceChangedError
from distimvh.index.rows.vectors import content_of
from distimvh.index.spaces import Space
from distimvh.index.write.producer import Job, Producer, ShardContent, WrittenSegment, choose_layout
from distimvh.index.write.transaction import Outcome, Transaction
from distimvh.locations import Location
from distimvh.sources.base import Source
from distimvh.storage.checked_json import plain
from distimvh.storage.manifest import Batch, SegmentRef

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


@dataclass(frozen=True)
class SourceEncoder(Producer):
    space: Space
    n_rows: int

    phase = "encode"

    @property
    def n_shards(self) -> int:
        return -(-self.n_rows // self.layout.shard_rows)

    def rows(self, number: int) -> tuple[int, int]:
        return number * self.layout.shard_rows, min((number + 1) * self.layout.shard_rows, self.n_rows)

    def produce(self, number: int, *inputs: Any) -> ShardContent:
        (source, items), (start, stop) = inputs, self.rows(number)
        columns, checksum = self.space.encode(source, start, stop)
        return ShardContent(start, stop, columns, items, checksum)


class NewRows:
    """A source and its items, on their way into an index."""

    def __init__(self, space: Space, source: Source, items: "NewItems | None", shard_rows: int | None) -> None:
        self.source, self.items = source, items
        self.items_digest = items.digest if items else None
        self.stamp = source.stamp() if source.origin else None
        settings, chunk_rows = space.settings, source.chunks[0] if source.chunks and not source.is_mapped else 1
        layout = choose_layout(len(source), settings, shard_rows, chunk_rows)
        what = (
            [plain(source.origin), source.shape, source.dtype.str, self.stamp] if self.stamp else os.urandom(16).hex()
        )
        table = [items.digest, items.schema] if items else None
        recipe = digest_json(settings.model, settings.view, settings.n_bits, plain(layout), what, table)
        self.producer = SourceEncoder(layout, recipe, space, len(source))

    def made(self, batch: Batch) -> bool:
        """Whether a batch came from these very files and items, which can be told without reading them."""
        ours = self.source.origin, self.stamp, self.items_digest
        return bool(self.stamp) and (batch.source, batch.stamp, batch.items) == ours

    def encode(self, transaction: Transaction) -> "EncodedRows":
        source, remote = self.source, transaction.runner.is_remote
        jobs = []
        for start, stop in map(self.producer.rows, range(self.producer.n_shards)):
            items = self.items.part(start, stop, copy=remote) if self.items else None
            jobs.append(Job(stop - start, (source.part(start, stop) if remote else source, items)))
        reads = source.some_files() if remote else []
        segment = transaction.write_segment(self.producer, jobs, reads=reads, own_files=self._write_id_table)
        if self.stamp and source.stamp() != self.stamp:
            raise SourceChangedError(
                f"{source.name} changed while it was being read; run the command again when it is complete"
            )
        return EncodedRows(self, segment, content_of(source, sum(int(r.content, 16) for r in segment.receipts)))

    def _write_id_table(self, folder: Location) -> dict[str, str]:
        if not self.items:
            return {}
        from distimvh.storage.id_table import write_id_table

        return write_id_table(folder, self.items.entries)


@dataclass(frozen=True)
class EncodedRows:
    rows: NewRows
    written: WrittenSegment
    content: str

    def segment(self, first_row: int) -> SegmentRef:
        return self.written.at(first_row, first_row + self.written.n_rows)

    def batch(self, first_row: int, key: str | None = None) -> Batch:
        rows = self.rows
        return Batch(first_row, len(rows.source), self.content, rows.items_digest, rows.source.origin, rows.stamp, key)

    def outcome(self, changed: bool) -> Outcome:
        written = self.written
        return Outcome(
            changed, written.n_rows if changed else 0, len(written.receipts) - written.n_reused, written.n_reused
        )
