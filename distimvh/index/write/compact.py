"""Rewriting neighbouring segments as one, without their deleted rows. Rows keep their numbers."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from distimvh.digests import digest_json
from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import ShardPart, shard_part
from distimvh.index.write.producer import Job, Producer, ShardContent, choose_layout
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.locations import Location
from distimvh.storage.checked_json import plain
from distimvh.storage.commits import StaleError
from distimvh.storage.manifest import Manifest, SegmentRef
from distimvh.storage.segment import COLUMNS
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import among, between, write_tombstones

_SMALL_SEGMENT = 1 << 22  # Larger ones gain nothing from merging, so they are rewritten only to drop rows.

Piece = tuple[ShardPart, int, int]  # A range of a shard's live rows.


@dataclass(frozen=True)
class ShardCopier(Producer):
    """Each of its jobs is the pieces of old shards that make a new one."""

    first_row: int
    has_gaps: bool
    schema: str | None

    phase = "compact"

    def produce(self, number: int, *inputs: Piece) -> ShardContent:
        chosen = [(part.shard, part.positions()[low:high]) for part, low, high in inputs]
        rows = np.concatenate([shard.rows()[positions] for shard, positions in chosen]) - self.first_row
        if rows[-1] - rows[0] >= 2**32:
            raise InputError("the live rows lie too far apart for one shard; build a new index from them")
        kinds = (COLUMNS.keys() & chosen[0][0].record.files.keys()) - {"rows"}
        columns = {kind: np.concatenate([shard.column(kind)[at] for shard, at in chosen]) for kind in kinds}
        columns |= {"rows": rows - rows[0]} if self.has_gaps else {}
        items = None
        if self.schema:
            import pyarrow as pa

            from distimvh.storage.items import parse_schema, read_items

            items = pa.concat_tables(read_items(shard, list(parse_schema(self.schema)), at) for shard, at in chosen)
        return ShardContent(int(rows[0]), int(rows[-1]) + 1, columns, items)


def _runs(snapshot: Snapshot) -> list[list[SegmentRef]]:
    """The stretches of neighbours that are worth rewriting."""

    def has_deleted(ref: SegmentRef) -> bool:
        return len(between(snapshot.deleted, ref.first_row, ref.stop_row)) > 0

    stretches = groupby(snapshot.manifest.segments, lambda ref: ref.n_rows < _SMALL_SEGMENT or has_deleted(ref))
    runs = [list(run) for wanted, run in stretches if wanted]
    return [run for run in runs if len(run) > 1 or has_deleted(run[0])]


def _merged_id_table(snapshot: Snapshot, run: list[SegmentRef], folder: Location) -> dict[str, str]:
    from distimvh.storage.id_table import all_entries, open_id_table, sorted_entries, write_id_table

    tables = [all_entries(open_id_table(snapshot.folder(ref), snapshot.segment(ref).files)) for ref in run]
    rows = np.concatenate([entries["row"] + ref.first_row for entries, ref in zip(tables, run, strict=True)])
    hashes, live = np.concatenate([entries["hash"] for entries in tables]), ~among(rows, snapshot.deleted)
    return write_id_table(folder, sorted_entries(hashes[live], rows[live] - run[0].first_row))


def _merge(transaction: Update, run: list[SegmentRef], shard_rows: int | None) -> list[SegmentRef]:
    """The segment that replaces a run; none if no row of it lives."""
    snapshot = transaction.base
    manifest, first_row, stop_row = snapshot.manifest, run[0].first_row, run[-1].stop_row
    shards = [shard for ref in run for shard in snapshot.shards_of(ref)]
    counts = [shard.record.n_rows - len(between(snapshot.deleted, shard.start, shard.stop)) for shard in shards]
    if not (n_rows := sum(counts)):
        return []
    layout = choose_layout(n_rows, manifest.settings, shard_rows)
    recipe = digest_json(plain(tuple(run)), plain(manifest.tombstones), plain(layout))
    copier = ShardCopier(layout, recipe, first_row, n_rows < stop_row - first_row, manifest.schema)
    size = layout.shard_rows
    pieces: list[list[Piece]] = [[] for _ in range(0, n_rows, size)]
    for shard, count, before in zip(shards, counts, (np.cumsum(counts) - counts).tolist(), strict=True):
        for number in range(before // size, -(-(before + count) // size) if count else 0):
            low = number * size - before
            pieces[number].append((shard_part(snapshot, shard), max(low, 0), low + size))
    jobs = [Job(min(size, n_rows - number * size), tuple(group)) for number, group in enumerate(pieces)]
    written = transaction.write_segment(
        copier, jobs, own_files=lambda folder: _merged_id_table(snapshot, run, folder) if manifest.schema else {}
    )
    return [written.at(first_row, stop_row)]


def compact(handle: Handle, shard_rows: int | None = None) -> Outcome:
    """The outcome counts the deleted rows that were dropped."""

    def attempt(transaction: Update) -> Outcome:
        base = transaction.base
        runs = _runs(base)
        old = {ref for run in runs for ref in run}
        new = [ref for run in runs for ref in _merge(transaction, run, shard_rows)]

        def change(now: Snapshot) -> Manifest | None:
            manifest = now.manifest
            if not old:
                return None
            if not old <= set(manifest.segments):
                raise StaleError(f"{now.root}: another compaction finished first")
            segments = sorted([*set(manifest.segments) - old, *new], key=lambda ref: ref.first_row)
            remaining = now.deleted[~among(now.deleted, base.deleted)]  # Those deleted since we began.
            tombstones = write_tombstones(now.root, manifest.epoch, remaining, transaction.written)
            return replace(manifest, segments=tuple(segments), tombstones=tombstones)

        changed = transaction.apply("compact", change)
        return Outcome(changed, len(base.deleted), sum(len(base.segment(ref).shards) for ref in new))

    return update(handle, attempt)
