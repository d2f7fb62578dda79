"""Rewriting the shards that have deleted rows, and merging small shards. Other shards stay as they are."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from distimvh.index.handle import Handle
from distimvh.index.kinds import kind_of
from distimvh.index.kinds.storage import Storage
from distimvh.index.rows.eligible import ShardPart, shard_parts
from distimvh.index.write.calibration import Recalibration, lacks_thresholds
from distimvh.index.write.copying import Run, rewrite
from distimvh.index.write.dropping import DroppedRowKeeper
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.limits import MAX_SHARD_ROWS, share, whole_number
from distimvh.storage.commits import StaleError
from distimvh.storage.manifest import Manifest, SegmentRef
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot


def _stretches(
    snapshot: Snapshot, storage: Storage, shard_rows: int | None, min_deleted: float
) -> Iterator[tuple[list[ShardPart], int]]:
    """Yield each stretch of neighbouring shards that is worth rewriting, and the most rows of its new shards."""
    manifest, parts = snapshot.manifest, shard_parts(snapshot)
    largest = shard_rows or storage.largest_shard
    n_settled = 0 if shard_rows else sum(part.shard.start < manifest.settled_row for part in parts)
    n_settled = n_settled if n_settled > 1 else 0  # A build of one shard was small, and chose no size.
    shares = dict(zip((part.shard.key for part in parts), storage.deleted_shares(snapshot, parts), strict=True))

    def is_worn(part: ShardPart) -> bool:
        return part.n_deleted > 0 and shares[part.shard.key] >= min_deleted

    for worn, group in groupby(parts[:n_settled], is_worn):
        if worn:
            stretch = list(group)
            yield stretch, max(part.shard.record.n_rows for part in stretch)
    for wanted, group in groupby(parts[n_settled:], lambda part: is_worn(part) or 2 * part.n_live < largest):
        if wanted:
            for stretch in _alike_in_size(list(group)) if min_deleted else [list(group)]:
                if len(stretch) > 1 or is_worn(stretch[0]):
                    yield stretch, largest


def _alike_in_size(parts: list[ShardPart]) -> list[list[ShardPart]]:
    """Group shards so that a row moves few times: a shard joins only once its followers have grown as large."""
    groups: list[list[ShardPart]] = []
    for part in parts:
        group = [part]
        while groups and _n_live(groups[-1]) < 1.5 * _n_live(group):
            group = groups.pop() + group
        groups.append(group)
    return groups


def _n_live(parts: Sequence[ShardPart]) -> int:
    return sum(part.n_live for part in parts)


def _run(parts: list[ShardPart], largest: int) -> Run:
    """Return a stretch with the layout of its new shards. The shards are made equal, as Zarr pads the last."""
    n_rows = _n_live(parts)
    n_shards = -(-n_rows // largest)
    return Run(parts, replace(parts[0].shard.layout, shard_rows=-(-n_rows // n_shards)))


def _references_without(snapshot: Snapshot, keys: Collection[object]) -> Iterator[SegmentRef]:
    """Yield the snapshot's segment references, cut so as to leave out the shards with these `keys`."""
    for ref in snapshot.segments:
        for is_gone, group in groupby(snapshot.shards_of(ref), lambda shard: shard.key in keys):
            if not is_gone:
                shards = list(group)
                first_row, n_rows = shards[0].start, sum(shard.record.n_rows for shard in shards)
                yield SegmentRef(ref.name, ref.digest, first_row, shards[-1].stop, n_rows, first_row - ref.segment_row)


def compact(handle: Handle, shard_rows: int | None, min_deleted: float) -> Outcome:
    """Rewrite the shards that are worth rewriting, in one commit. The outcome counts the rows that were dropped."""
    shard_rows = None if shard_rows is None else whole_number("shard_rows", shard_rows, 1, MAX_SHARD_ROWS)
    min_deleted = share("min_deleted", min_deleted)

    def attempt(transaction: Update) -> Outcome:
        base = transaction.base
        storage = kind_of(base).storage
        stretches = list(_stretches(base, storage, shard_rows, min_deleted))
        old = [part.shard for parts, _ in stretches for part in parts]
        runs = [_run(parts, largest) for parts, largest in stretches if _n_live(parts)]
        copiers = [run.copier(base.manifest.schema) for run in runs]
        new = rewrite(transaction, storage, runs, copiers, has_ids=base.has_ids)
        old_sidecars, new_sidecars = storage.compact(transaction.workspace, base, [parts for parts, _ in stretches])
        dropped = RowSet.union(base.deleted.within(shard.start, shard.stop) for shard in old)
        old_keys, n_dropped = {shard.key for shard in old}, len(dropped)
        keeper = DroppedRowKeeper(transaction)
        calibrated = Recalibration(transaction, handle.originals).applied_to

        def change(now: Snapshot) -> Manifest | None:
            if not old and not old_sidecars:
                return calibrated(now.manifest) if lacks_thresholds(now.manifest) else None
            sidecars = set(now.sidecars)
            if not (old_keys <= {shard.key for shard in now.shards} and sidecars.issuperset(old_sidecars)):
                raise StaleError(f"{now.root}: another writer has rewritten the same shards")
            refs = sorted([*_references_without(now, old_keys), *(ref for ref, _ in new)], key=lambda r: r.first_row)
            batches = now.batches.paged(now.manifest.epoch, transaction.written, as_one=True)
            compacted = replace(
                keeper.applied_to(transaction.with_tombstones(now.manifest, removed=dropped), now, dropped),
                segment_pages=(),
                latest_segments=tuple(refs),
                sidecar_pages=(),
                latest_sidecars=tuple(
                    sorted([*sidecars.difference(old_sidecars), *new_sidecars], key=lambda ref: ref.first_row)
                ),
                batch_pages=batches.pages,
                latest_batches=batches.latest,
                stored_rows=now.manifest.stored_rows - n_dropped,
            )
            return calibrated(compacted) if lacks_thresholds(compacted) else compacted

        changed = transaction.apply("compact", change)
        return Outcome(changed, n_dropped, sum(len(segment.receipts) for _, segment in new))

    return update(handle, attempt)
