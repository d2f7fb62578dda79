"""Adding, deleting and relinking, on top of whatever other writers commit meanwhile."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from distimvh.errors import ConflictError, DamagedError, InputError, NotFoundError, StorageError
from distimvh.index.handle import Handle, Outcome
from distimvh.index.ingest import ingest, make_plan
from distimvh.index.links import open_like, read_content
from distimvh.progress import phase
from distimvh.sources.base import Source
from distimvh.storage.commits import StaleError, commit, manifest_file, read_newest
from distimvh.storage.manifest import Batch, Manifest
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import write_tombstones

if TYPE_CHECKING:
    from distimvh.index.item_batch import ItemBatch
    from distimvh.index.records import Selection

T = TypeVar("T")
_ATTEMPTS = 25


def _same_lineage(handle: Handle, manifest: Manifest) -> Snapshot:
    if manifest.lineage != handle.manifest.lineage:
        raise ConflictError(f"{handle.root} has been rebuilt since it was opened; open it again, and check the change")
    return handle.snapshot if manifest.commit == handle.manifest.commit else Snapshot(handle.root, manifest)


def on_newest(handle: Handle, attempt: Callable[[Snapshot], T]) -> T:
    """Run a change from the newest version, and from the start again if a vacuum or compaction takes its files."""
    for _ in range(_ATTEMPTS):
        base = _same_lineage(handle, read_newest(handle.root))
        try:
            return attempt(base)
        except StaleError:
            pass
        except (DamagedError, NotFoundError, StorageError):
            if read_newest(handle.root).epoch == base.manifest.epoch:
                raise
    raise ConflictError(f"{handle.root}: other writers undid this change {_ATTEMPTS} times; run it when they are done")


def apply(
    handle: Handle, base: Snapshot, operation: str, change: Callable[[Snapshot], Manifest | None], written: set[str]
) -> bool:
    """Commit a change, and move the handle to the result. Returns False if there was nothing to do."""
    with phase("commit"):
        manifest, changed = commit(
            handle.root, base.manifest, operation, lambda now: change(_same_lineage(handle, now)), written
        )
    handle.move_to(manifest)
    return changed


def _without(snapshot: Snapshot, rows: np.ndarray, written: set[str]) -> Manifest:
    """The manifest with these distinct, live rows deleted."""
    manifest = snapshot.manifest
    if not len(rows):
        return manifest
    rows = np.sort(rows)
    counts = np.diff(rows.searchsorted([0, *(batch.stop_row for batch in manifest.batches)])).tolist()
    batches = tuple(replace(b, n_deleted=b.n_deleted + n) for b, n in zip(manifest.batches, counts, strict=True))
    deleted = np.insert(snapshot.deleted, snapshot.deleted.searchsorted(rows), rows)
    return replace(
        manifest, batches=batches, tombstones=write_tombstones(snapshot.root, manifest.epoch, deleted, written)
    )


def delete(handle: Handle, selection: "Selection", missing_ok: bool) -> Outcome:
    def attempt(base: Snapshot) -> Outcome:
        written: set[str] = set()
        counts = []

        def change(now: Snapshot) -> Manifest | None:
            rows = np.unique(selection.resolve(now, missing_ok, "; to skip those, pass --missing-ok (missing_ok=True)"))
            counts.append(len(rows))
            return _without(now, rows, written) if len(rows) else None

        return Outcome(apply(handle, base, "delete", change, written), counts[-1])

    return on_newest(handle, attempt)


def open_batch(handle: Handle, data: Any, items: Any) -> tuple[Source, "ItemBatch | None"]:
    """The rows and items to add, checked against the index."""
    settings, schema = handle.manifest.settings, handle.manifest.schema
    source = open_like(settings, data)
    if settings.model:
        handle.snapshot.model._encoder(settings.view).check_dim(source)
    if items is None and (schema is None or not len(source)):
        return source, None
    if items is None or schema is None:
        needed = "has ids, so new rows need --items (items=)" if schema else "has no ids, so new rows cannot have items"
        raise InputError(f"{handle.root} {needed}; an index has ids on all rows or on none")
    from distimvh.index.item_batch import prepare_items

    return source, prepare_items(items, source, schema)


def _replaced_rows(snapshot: Snapshot, items: "ItemBatch | None", upsert: bool) -> np.ndarray:
    if items is None:
        return np.empty(0, np.int64)
    from distimvh.index.records import rows_of_ids

    rows = rows_of_ids(snapshot, items.ids, items.hashes)
    if len(taken := np.flatnonzero(rows >= 0)) and not upsert:
        raise InputError(
            f"{snapshot.root} already has {len(taken):,} of these ids, such as {items.ids[taken[0]].as_py()!r}; "
            "to replace them, pass --upsert (upsert=True)"
        )
    return rows[taken]


def add(
    handle: Handle, source: Source, items: "ItemBatch | None", upsert: bool, key: str | None, shard_rows: int | None
) -> Outcome:
    if key is not None and (not isinstance(key, str) or not key):
        raise InputError(f"a batch key must be text, not {key!r}")
    if upsert and handle.manifest.schema is None:
        raise InputError(f"{handle.root} has no ids, so there is nothing to upsert by; build it with --items (items=)")

    def earlier(manifest: Manifest) -> list[Batch]:
        """The batches of which this add may be a retry."""
        if key:
            return [batch for batch in manifest.batches if batch.key == key]
        alike = (len(source), items and items.digest, 0)
        return [batch for batch in manifest.batches if (batch.n_rows, batch.items, batch.n_deleted) == alike]

    def attempt(base: Snapshot) -> Outcome:
        plan = (
            make_plan(handle.root, base.manifest.epoch, base.manifest.settings, source, items, shard_rows)
            if len(source)
            else None
        )
        twins = earlier(base.manifest)
        if plan is None or any(key or plan.made(batch, source) for batch in twins):
            handle.move_to(base.manifest)
            return Outcome(False)
        replaced = None if twins else _replaced_rows(base, items, upsert)  # Fails before the encoding, if it must.
        ingested = ingest(plan, source, items, handle.runner, manifest_file(handle.root, base.manifest.version))
        written = {plan.path}

        def change(now: Snapshot) -> Manifest | None:
            if any(key or batch.content == ingested.content for batch in earlier(now.manifest)):
                return None
            known = replaced is not None and now.manifest.commit == base.manifest.commit
            manifest = _without(now, replaced if known else _replaced_rows(now, items, upsert), written)  # type: ignore[arg-type]
            row = manifest.next_row
            segments, batches = (
                (*manifest.segments, ingested.segment(row)),
                (*manifest.batches, ingested.batch(row, key)),
            )
            return replace(manifest, segments=segments, batches=batches, next_row=row + len(source))

        return ingested.outcome(apply(handle, base, "add", change, written))

    outcome = on_newest(handle, attempt)
    if source.origin is None and len(source) and handle.manifest.settings.model:
        handle.links.offered.append(source)
    return outcome


def relink(handle: Handle, sources: Sequence[Source]) -> Outcome:
    """Point each batch at whichever of `sources` has its content."""
    moved = {}
    for source in sources:
        if source.origin is None:
            raise InputError("only files can be linked; for an array in memory use Index.open(..., sources=)")
        stamp, content = source.stamp(), read_content(source, handle.runner)
        moved[content] = source, stamp

    def change(now: Snapshot) -> Manifest | None:
        for content, (source, _) in moved.items():
            if all(batch.content != content for batch in now.manifest.batches):
                raise InputError(
                    f"{source.name} does not hold the vectors of any build or add of {now.root}; check the path"
                )
        batches = tuple(
            replace(b, source=moved[b.content][0].origin, stamp=moved[b.content][1]) if b.content in moved else b
            for b in now.manifest.batches
        )
        return None if batches == now.manifest.batches else replace(now.manifest, batches=batches)

    changed = on_newest(handle, lambda base: apply(handle, base, "relink", change, set()))
    return Outcome(changed, sum(batch.n_rows for batch in handle.manifest.batches if batch.content in moved))
