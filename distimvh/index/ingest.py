"""Encoding a source into a segment: plan, one task per shard, finish. Build and add share this."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.digests import digest_json
from distimvh.errors import SourceChangedError
from distimvh.index.handle import Outcome
from distimvh.index.links import content_of
from distimvh.limits import MAX_SHARD_ROWS, whole_number
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.checked_json import plain
from distimvh.storage.manifest import Batch, SegmentRef, Settings
from distimvh.storage.models import load_stored_model
from distimvh.storage.segment import (
    Layout,
    Receipt,
    Shard,
    finish_segment,
    finished_receipt,
    write_columns,
    write_receipt,
)

if TYPE_CHECKING:
    from distimvh.index.item_batch import ItemBatch

_MIN_SHARD_ROWS = 1 << 14
_SHARD_BYTES = 8 << 20


def default_shard_rows(n_rows: int, settings: Settings, asked: int | None, chunk_rows: int = 1) -> int:
    """Unless `asked`: sixteen shards, for balance, within sensible sizes and in whole source chunks.

    They are made equal, as Zarr pads the last. The runner plays no part, so that a rerun on another cluster finds its
    finished shards.
    """
    if asked is not None:
        return whole_number("shard_rows", asked, 1, MAX_SHARD_ROWS)
    rows = max(_MIN_SHARD_ROWS, min(-(-n_rows // 16), _SHARD_BYTES // max(settings.n_bytes, 8)))
    if (n_shards := -(-n_rows // rows)) > 1:
        rows = -(-n_rows // n_shards)
    return -(-rows // chunk_rows) * chunk_rows if chunk_rows <= 4 * rows else rows


@dataclass(frozen=True)
class Plan:
    root: Location
    name: str
    settings: Settings
    layout: Layout
    n_rows: int
    stamp: str | None
    items: str | None

    @property
    def path(self) -> str:
        return f"segments/{self.name}"

    @property
    def folder(self) -> Location:
        return self.root / self.path

    @property
    def n_shards(self) -> int:
        return -(-self.n_rows // self.layout.shard_rows)

    def made(self, batch: Batch, source: Source) -> bool:
        """Whether a batch came from these very files and items, which can be told without reading them."""
        return bool(self.stamp) and (batch.source, batch.stamp, batch.items) == (source.origin, self.stamp, self.items)

    def rows(self, number: int) -> tuple[int, int]:
        return number * self.layout.shard_rows, min((number + 1) * self.layout.shard_rows, self.n_rows)


def make_plan(
    root: Location, epoch: int, settings: Settings, source: Source, items: "ItemBatch | None", shard_rows: int | None
) -> Plan:
    chunk_rows = source.chunks[0] if source.chunks and not source.is_mapped else 1
    shard_rows = default_shard_rows(len(source), settings, shard_rows, chunk_rows)
    layout, stamp = Layout(min(shard_rows, len(source)), settings.n_bytes), source.stamp() if source.origin else None
    what = [plain(source.origin), source.shape, source.dtype.str, stamp] if stamp else os.urandom(16).hex()
    table = [items.digest, items.schema] if items else None
    name = f"{epoch}-{digest_json(settings.model, settings.view, settings.n_bits, plain(layout), what, table)}"
    return Plan(root, name, settings, layout, len(source), stamp, items.digest if items else None)


def encode_range(
    root: Location, settings: Settings, source: Source, start: int, stop: int
) -> tuple[dict[str, np.ndarray], int]:
    """The columns of some source rows, and their share of the content checksum."""
    if settings.model is None:
        codes = source.load(start, stop)
        return {"codes": codes}, source.check_block(start, codes)
    codes = np.empty((stop - start, settings.n_bytes), np.uint8)
    encoder = load_stored_model(root, settings.model)._encoder(settings.view)
    extras, checksum = encoder.fill(source, start, codes, checksum=True)
    return {"codes": codes} | extras, checksum


def write_shard(
    folder: Location,
    layout: Layout,
    number: int,
    start: int,
    stop: int,
    columns: dict[str, np.ndarray],
    items: Any,
    checksum: int = 0,
) -> Receipt:
    """Store a shard's files, and then its receipt."""
    files = write_columns(folder, layout, number, columns)
    if items is not None:
        from distimvh.storage.items import write_items

        files |= write_items(folder, number, items)
    receipt = Receipt(number, Shard(len(columns["codes"]), start, stop, files), f"{checksum:016x}")
    write_receipt(folder, receipt)
    return receipt


def encode_shard(plan: Plan, number: int, source: Source, items: Any, marker: Location) -> tuple[Receipt, bool]:
    """The task. Also says whether an earlier run had done the work."""
    if marker.is_local:
        marker.stat()  # A worker that has joined late, without our disk, must not write to its own.
    if receipt := finished_receipt(plan.folder, number):
        return receipt, True
    start, stop = plan.rows(number)
    columns, checksum = encode_range(plan.root, plan.settings, source, start, stop)
    return write_shard(plan.folder, plan.layout, number, start, stop, columns, items, checksum), False


@dataclass(frozen=True)
class Ingested:
    """A segment that is stored but not committed."""

    plan: Plan
    digest: str
    source: Source
    content: str
    n_reused: int

    def segment(self, first_row: int) -> SegmentRef:
        return SegmentRef(self.plan.name, self.digest, first_row, first_row + self.plan.n_rows, self.plan.n_rows)

    def batch(self, first_row: int, key: str | None = None) -> Batch:
        return Batch(
            first_row, self.plan.n_rows, self.content, self.plan.items, self.source.origin, self.plan.stamp, key
        )

    def outcome(self, changed: bool) -> Outcome:
        return Outcome(changed, self.plan.n_rows if changed else 0, self.plan.n_shards - self.n_reused, self.n_reused)


def ingest(plan: Plan, source: Source, items: "ItemBatch | None", runner: Runner, marker: Location) -> Ingested:
    """`marker` is a file of the index by which to check that workers can reach it."""
    if runner.is_remote:
        runner.check_reach([marker, *source.some_files()])
    with phase("encode", plan.n_rows) as advance:
        ranges = [plan.rows(number) for number in range(plan.n_shards)]
        tasks = [
            (
                plan,
                i,
                source.part(*rows) if runner.is_remote else source,
                items and items.part(*rows, runner.is_remote),
                marker,
            )
            for i, rows in enumerate(ranges)
        ]
        done = runner.run(encode_shard, tasks, done=lambda i, _: advance(ranges[i][1] - ranges[i][0]))
    if plan.stamp and source.stamp() != plan.stamp:
        raise SourceChangedError(
            f"{source.name} changed while it was being read; run the command again when it is complete"
        )
    files = {}
    if items:
        from distimvh.storage.id_table import write_id_table

        files = write_id_table(plan.folder, items.entries)
    digest = finish_segment(plan.folder, plan.layout, [receipt.shard for receipt, _ in done], files)
    content = content_of(source, sum(int(receipt.content, 16) for receipt, _ in done))
    return Ingested(plan, digest, source, content, sum(reused for _, reused in done))
