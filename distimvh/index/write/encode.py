"""The producer that build and add share, which encodes a source."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.digests import digest_bytes, digest_json
from distimvh.errors import SourceChangedError
from distimvh.index.kinds import Kind
from distimvh.index.kinds.storage import ShardContent
from distimvh.index.originals.content import Contents, Stretch, add_up, stretches, unread_part
from distimvh.index.originals.original import reopen
from distimvh.index.write.drift_scores import BASELINE_ROWS, TappedSource, measure, spread_rows
from distimvh.index.write.producer import (
    OtherContentError,
    ProducedShard,
    Producer,
    SegmentPlan,
    ShardTask,
    WrittenSegment,
    choose_layout,
)
from distimvh.index.write.transaction import Outcome, Transaction
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.parts import for_each_file
from distimvh.storage.checked_json import plain
from distimvh.storage.manifest import Batch, Part, SegmentRef
from distimvh.storage.row_set import RowSet

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


@dataclass(frozen=True)
class SourceEncoder(Producer):
    """A producer that encodes source rows. A task's inputs are a stretch, the source, and the stretch's items."""

    kind: Kind
    measured_share: float

    phase = "encode"

    def produce(self, number: int, *inputs: Any) -> ProducedShard:
        stretch, source, items = inputs
        tapped = TappedSource(source, spread_rows(stretch.start, stretch.stop, self.measured_share))
        coded = self.kind.encode(tapped if self.measured_share else source, stretch.start, stretch.stop)
        drift_scores = measure(self.kind, tapped.kept)
        table = None if items is None else items.read()
        content = ShardContent(stretch.start, stretch.stop, coded.columns, coded.payload)
        return ProducedShard(content, table, stretch.checksums(coded.hashes), drift_scores)

    def checksums(self, *inputs: Any) -> tuple[int, ...]:
        stretch, source, _ = inputs
        return stretch.read_checksums(source)


def file_ranges(source: Source) -> list[tuple[int, int]]:
    """Return the range of rows that each of a source's files holds."""
    ranges, row = [], 0
    for file in source.files():
        ranges.append((row, row + len(file)))
        row += len(file)
    return ranges


class NewRows:
    """The rows and items of a build or an add, with the plan of their segment."""

    def __init__(
        self,
        kind: Kind,
        source: Source,
        items: "NewItems | None",
        shard_rows: int | None,
        n_measured: int = BASELINE_ROWS,
    ) -> None:
        self.kind, self.source, self.items = kind, source, items
        self.items_digest = items.digest if items else None
        self.parts = for_each_file(unread_part, source.files())
        settings, chunk_rows = kind.settings, source.chunks[0] if source.chunks and not source.is_mapped else 1
        layout = choose_layout(len(source), kind, shard_rows, chunk_rows)
        what = [plain(tuple(self.parts)), source.shape, source.dtype.str] if source.origin else os.urandom(16).hex()
        table = [items.digest, items.schema] if items else None
        recipe = digest_json(settings.model, settings.view, settings.n_bits, plain(layout), what, table)
        self.producer = SourceEncoder(layout, recipe, kind, n_measured / len(source) if settings.model else 0.0)
        self.stretches = stretches(source, [*range(0, len(source), layout.shard_rows), len(source)])

    def leave_ids_out(self, deleted: np.ndarray) -> None:
        """Keep the ids of the rows that are added as `deleted` from replacing or clashing with other rows."""
        if self.items and len(deleted):
            self.items = replace(self.items, deleted=RowSet.of(deleted))
            self.producer = replace(self.producer, recipe=digest_json(self.producer.recipe, digest_bytes(deleted)))

    def encode(self, transaction: Transaction) -> "EncodedRows":
        """Write the segment, and fail if a source file or the items changed meanwhile."""
        try:
            segment = self._write(transaction)
        except OtherContentError:  # That segment may be committed, so it is left as it is.
            self.producer = replace(self.producer, recipe=os.urandom(16).hex())
            segment = self._write(transaction)
        for file, part in zip(self.source.files(), self.parts, strict=True):
            if file.origin and not self._is_unchanged(file, part):
                raise SourceChangedError(
                    f"{file.name} changed while it was being read; run the command again when it is complete"
                )
        if self.items:
            self.items.check_unchanged()
        checksums = [receipt.checksum_values for receipt in segment.receipts]
        return EncodedRows(self, segment, add_up(self.source, self.stretches, checksums), self._digests_by_file())

    def _is_unchanged(self, file: Source, part: Part) -> bool:
        """Return whether a file is as `part` records. Its header predates that record, so is read again."""
        assert file.origin
        now = reopen(file.origin, self.kind.settings)
        return (now.shape, now.dtype, now.version()) == (file.shape, file.dtype, part.version)

    def _write(self, transaction: Transaction) -> WrittenSegment:
        folder = transaction.start_segment(self.producer, self.source)
        id_table = self.items.write_id_table(folder) if self.items else {}  # First, so that repeated ids fail early.
        shards = [self._task(stretch, transaction.runner) for stretch in self.stretches]
        return transaction.write_segments(self.kind.storage, [SegmentPlan(self.producer, shards, id_table)])[0]

    def _task(self, stretch: Stretch, runner: Runner) -> ShardTask:
        span = stretch.start, stretch.stop
        items = self.items.table.slice(*span) if self.items else None
        return ShardTask(stretch.stop - stretch.start, (stretch, runner.portion(self.source, *span), items))

    def _digests_by_file(self) -> list[str | None]:
        if self.items and len(self.parts) > 1:
            return [*self.items.digests(file_ranges(self.source))]
        return [self.items_digest] * len(self.parts)


@dataclass(frozen=True)
class EncodedRows:
    """New rows whose segment is stored but not committed, with the checksums of their source."""

    rows: NewRows
    written: WrittenSegment
    contents: Contents
    item_digests: list[str | None]  # The digest of each source file's items.

    def segment(self, first_row: int) -> SegmentRef:
        return self.written.at(first_row, first_row + self.written.n_rows)

    def batch(self, first_row: int, key: str | None = None) -> Batch:
        rows, whole = self.rows, self.contents.whole
        parts = tuple(
            replace(part, content=content, items=items)
            for part, content, items in zip(rows.parts, self.contents.files, self.item_digests, strict=True)
        )
        return Batch(first_row, len(rows.source), whole, rows.items_digest, rows.source.origin, parts, key=key)

    def outcome(self, changed: bool) -> Outcome:
        written = self.written
        return Outcome(
            changed, written.n_rows if changed else 0, len(written.receipts) - written.n_reused, written.n_reused
        )
