"""The producer that compaction and retraining share, which writes the live rows of old shards into new shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distimvh.digests import digest_json
from distimvh.errors import InputError
from distimvh.index.kinds.storage import ShardContent, Storage
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.write.producer import ProducedShard, Producer, SegmentPlan, ShardTask, WrittenSegment
from distimvh.index.write.transaction import Transaction
from distimvh.storage.checked_json import plain
from distimvh.storage.manifest import SegmentRef
from distimvh.storage.segment import COLUMNS, Layout, StoredShard

_Piece = tuple[ShardPart, int, int]  # A range of a shard's live rows.
Chosen = list[tuple[StoredShard, np.ndarray]]  # Shards, and positions in them.


class RowValues(NamedTuple):
    """The columns of copied rows. Rows that were encoded again also have their payload and some drift scores."""

    columns: dict[str, np.ndarray]
    payload: np.ndarray | None = None
    drift_scores: str = ""


@dataclass(frozen=True)
class ShardCopier(Producer):
    """A producer that copies live rows. A task's inputs are the pieces of old shards that make one new shard."""

    first_row: int
    has_gaps: bool
    schema: str | None
    column_names: tuple[str, ...]  # The columns that any of the old shards has.

    phase = "compact"

    def produce(self, number: int, *inputs: _Piece) -> ProducedShard:
        chosen = [(part.shard, part.positions()[low:high]) for part, low, high in inputs]
        rows = np.concatenate([shard.rows()[positions] for shard, positions in chosen])
        if rows[-1] - rows[0] >= 2**32 - 1:
            raise InputError("the live rows lie too far apart for one shard; build a new index from them")
        columns, payload, drift_scores = self.values(chosen, rows)
        columns |= {"rows": rows - rows[0]} if self.has_gaps else {}
        items = None
        if self.schema:
            import pyarrow as pa

            from distimvh.storage.items import parse_schema, read_items

            items = pa.concat_tables(read_items(shard, list(parse_schema(self.schema)), at) for shard, at in chosen)
        content = ShardContent(int(rows[0]) - self.first_row, int(rows[-1]) + 1 - self.first_row, columns, payload)
        return ProducedShard(content, items, drift_scores=drift_scores)

    def values(self, chosen: Chosen, rows: np.ndarray) -> RowValues:
        """Return what the new shard stores for the chosen rows, whose numbers are `rows`."""
        return RowValues(
            {name: np.concatenate([_values(shard, name, at) for shard, at in chosen]) for name in self.column_names}
        )


def _values(shard: StoredShard, name: str, positions: np.ndarray) -> np.ndarray:
    if name == "digests" and name not in shard.record.files:
        return np.zeros(len(positions), COLUMNS[name])
    return shard.column(name).take(positions, axis=0)


class Run(NamedTuple):
    """Neighbouring shards with at least one live row among them, and the layout of the segment that replaces them."""

    parts: Sequence[ShardPart]
    layout: Layout

    @property
    def first_row(self) -> int:
        return max(self.parts[0].shard.start, self.parts[0].since)

    @property
    def stop_row(self) -> int:
        return self.parts[-1].shard.stop

    def copier(self, schema: str | None) -> ShardCopier:
        """Return the producer of the segment that replaces these shards."""
        shards = [[part.shard.folder.name, part.shard.number, part.shard.start, part.deletions] for part in self.parts]
        column_names = {name for part in self.parts for name in part.shard.record.files} & COLUMNS.keys() - {"rows"}
        has_gaps = sum(part.n_live for part in self.parts) < self.stop_row - self.first_row
        recipe = digest_json(shards, plain(self.layout), schema)  # With an added column, the files differ.
        return ShardCopier(self.layout, recipe, self.first_row, has_gaps, schema, tuple(sorted(column_names)))

    def tasks(self) -> list[ShardTask]:
        """Return a task for each new shard."""
        size, n_rows = self.layout.shard_rows, sum(part.n_live for part in self.parts)
        pieces: list[list[_Piece]] = [[] for _ in range(0, n_rows, size)]
        before = 0
        for part in filter(lambda part: part.n_live, self.parts):
            for number in range(before // size, -(-(before + part.n_live) // size)):
                low = number * size - before
                pieces[number].append((part, max(low, 0), low + size))
            before += part.n_live
        return [ShardTask(min(size, n_rows - number * size), tuple(group)) for number, group in enumerate(pieces)]


def rewrite(
    transaction: Transaction, storage: Storage, runs: Sequence[Run], copiers: Sequence[ShardCopier], *, has_ids: bool
) -> list[tuple[SegmentRef, WrittenSegment]]:
    """Write a segment for each run, all in one round of tasks."""
    folders = [transaction.start_segment(copier) for copier in copiers]
    id_tables: list[dict[str, str]] = [{} for _ in runs]
    if runs and has_ids:
        from distimvh.index.write.id_tables import ShardIds, write_id_tables

        ids = [[ShardIds(part, run.first_row) for part in run.parts if part.n_live] for run in runs]
        id_tables = [table.files for table in write_id_tables(transaction.runner, list(zip(folders, ids, strict=True)))]
    written = transaction.write_segments(storage, list(map(SegmentPlan, copiers, map(Run.tasks, runs), id_tables)))
    return [(segment.at(run.first_row, run.stop_row), segment) for run, segment in zip(runs, written, strict=True)]
