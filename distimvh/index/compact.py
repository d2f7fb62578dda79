"""Rewriting neighbouring segments as one, without their deleted rows. Rows keep their numbers."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from distimvh.digests import digest_json
from distimvh.errors import InputError
from distimvh.index.changes import apply, on_newest
from distimvh.index.handle import Handle, Outcome
from distimvh.index.ingest import default_shard_rows, write_shard
from distimvh.index.parts import ShardPart
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.storage.checked_json import plain
from distimvh.storage.commits import StaleError
from distimvh.storage.manifest import Manifest, SegmentRef
from distimvh.storage.segment import COLUMNS, Layout, Receipt, finish_segment, finished_receipt
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import among, between, write_tombstones

_SMALL_SEGMENT = 1 << 22  # Larger ones gain nothing from merging, so they are rewritten only to drop rows.

Piece = tuple[ShardPart, int, int]  # A range of a shard's live rows.


@dataclass(frozen=True)
class _Target:
    folder: Location
    layout: Layout
    first_row: int
    has_gaps: bool
    schema: str | None


def merge_shard(target: _Target, number: int, pieces: list[Piece]) -> Receipt:
    """The task."""
    if receipt := finished_receipt(target.folder, number):
        return receipt
    chosen = [(part.shard, part.in_row_order()[low:high]) for part, low, high in pieces]
    rows = np.concatenate([shard.rows()[positions] for shard, positions in chosen]) - target.first_row
    if rows[-1] - rows[0] >= 2**32:
        raise InputError("the live rows lie too far apart for one shard; build a new index from them")
    kinds = (COLUMNS.keys() & chosen[0][0].record.files.keys()) - {"rows"}
    columns = {kind: np.concatenate([shard.column(kind)[at] for shard, at in chosen]) for kind in kinds}
    columns |= {"rows": rows - rows[0]} if target.has_gaps else {}
    items: Any = None
    if target.schema:
        import pyarrow as pa

        from distimvh.storage.items import parse_schema, read_items

        items = pa.concat_tables(read_items(shard, list(parse_schema(target.schema)), at) for shard, at in chosen)
    return write_shard(target.folder, target.layout, number, int(rows[0]), int(rows[-1]) + 1, columns, items)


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


def _merge(handle: Handle, snapshot: Snapshot, run: list[SegmentRef], shard_rows: int | None) -> list[SegmentRef]:
    """The segment that replaces a run; none if no row of it lives."""
    manifest, first_row, stop_row = snapshot.manifest, run[0].first_row, run[-1].stop_row
    shards = [shard for ref in run for shard in snapshot.shards_of(ref)]
    counts = [shard.record.n_rows - len(between(snapshot.deleted, shard.start, shard.stop)) for shard in shards]
    if not (n_rows := sum(counts)):
        return []
    layout = Layout(min(n_rows, default_shard_rows(n_rows, manifest.settings, shard_rows)), manifest.settings.n_bytes)
    name = f"{manifest.epoch}-{digest_json(plain(tuple(run)), plain(manifest.tombstones), plain(layout))}"
    target = _Target(
        snapshot.root / f"segments/{name}", layout, first_row, n_rows < stop_row - first_row, manifest.schema
    )
    pieces: list[list[Piece]] = [[] for _ in range(0, n_rows, layout.shard_rows)]
    for shard, count, before in zip(shards, counts, (np.cumsum(counts) - counts).tolist(), strict=True):
        for number in range(before // layout.shard_rows, -(-(before + count) // layout.shard_rows) if count else 0):
            low = number * layout.shard_rows - before
            pieces[number].append((ShardPart(shard, manifest.tombstones), max(low, 0), low + layout.shard_rows))
    with phase("compact", len(pieces), "shards") as advance:
        tasks = [(target, number, group) for number, group in enumerate(pieces)]
        receipts = handle.runner.run(merge_shard, tasks, done=lambda number, _: advance(1))
    files = _merged_id_table(snapshot, run, target.folder) if manifest.schema else {}
    digest = finish_segment(target.folder, layout, [receipt.shard for receipt in receipts], files)
    return [SegmentRef(name, digest, first_row, stop_row, n_rows)]


def compact(handle: Handle, shard_rows: int | None = None) -> Outcome:
    """The outcome counts the deleted rows that were dropped."""

    def attempt(base: Snapshot) -> Outcome:
        handle.check_workers()
        runs = _runs(base)
        old = {ref for run in runs for ref in run}
        new = [ref for run in runs for ref in _merge(handle, base, run, shard_rows)]
        written = {f"segments/{ref.name}" for ref in new}

        def change(now: Snapshot) -> Manifest | None:
            manifest = now.manifest
            if not old:
                return None
            if not old <= set(manifest.segments):
                raise StaleError(f"{now.root}: another compaction finished first")
            segments = sorted([*set(manifest.segments) - old, *new], key=lambda ref: ref.first_row)
            remaining = now.deleted[~among(now.deleted, base.deleted)]  # Those deleted since we began.
            tombstones = write_tombstones(now.root, manifest.epoch, remaining, written)
            return replace(manifest, segments=tuple(segments), tombstones=tombstones)

        changed = apply(handle, base, "compact", change, written)
        return Outcome(changed, len(base.deleted), sum(len(base.segment(ref).shards) for ref in new))

    return on_newest(handle, attempt)
