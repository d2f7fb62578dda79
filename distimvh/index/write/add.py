"""Appending rows, on top of whatever other writers commit meanwhile."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.vectors import open_like
from distimvh.index.write.delete import without_rows
from distimvh.index.write.encode import NewRows
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.sources.base import Source
from distimvh.storage.manifest import Batch, Manifest
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


def _open(handle: Handle, data: Any, items: Any) -> tuple[Source, "NewItems | None"]:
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
    from distimvh.index.write.new_items import prepare_items

    return source, prepare_items(items, source, schema)


def _replaced_rows(snapshot: Snapshot, items: "NewItems | None", upsert: bool) -> np.ndarray:
    if items is None:
        return np.empty(0, np.int64)
    from distimvh.index.rows.selection import rows_of_ids

    rows = rows_of_ids(snapshot, items.ids, items.hashes)
    if len(taken := np.flatnonzero(rows >= 0)) and not upsert:
        raise InputError(
            f"{snapshot.root} already has {len(taken):,} of these ids, such as {items.ids[taken[0]].as_py()!r}; "
            "to replace them, pass --upsert (upsert=True)"
        )
    return rows[taken]


def add(handle: Handle, data: Any, *, table: Any, upsert: bool, key: str | None, shard_rows: int | None) -> Outcome:
    source, items = _open(handle, data, table)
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

    def attempt(transaction: Update) -> Outcome:
        if not len(source):
            return Outcome(False)
        base, rows = transaction.base, NewRows(handle.space, source, items, shard_rows)
        twins = earlier(base.manifest)
        if any(key or rows.made(batch) for batch in twins):
            return Outcome(False)
        replaced = None if twins else _replaced_rows(base, items, upsert)  # Fails before the encoding, if it must.
        encoded = rows.encode(transaction)

        def change(now: Snapshot) -> Manifest | None:
            if any(key or batch.content == encoded.content for batch in earlier(now.manifest)):
                return None
            if replaced is not None and now.manifest.commit == base.manifest.commit:
                manifest = without_rows(now, replaced, transaction.written)
            else:
                manifest = without_rows(now, _replaced_rows(now, items, upsert), transaction.written)
            row = manifest.next_row
            return replace(
                manifest,
                segments=(*manifest.segments, encoded.segment(row)),
                batches=(*manifest.batches, encoded.batch(row, key)),
                next_row=row + len(source),
            )

        return encoded.outcome(transaction.apply("add", change))

    handle.space.warn_of_rows(source)
    outcome = update(handle, attempt)
    if source.origin is None and len(source) and handle.manifest.settings.model:
        handle.links.offered.append(source)
    return outcome
