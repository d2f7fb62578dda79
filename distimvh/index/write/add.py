"""Appending rows, on top of whatever other writers commit meanwhile."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.errors import BUILD_WITH_IDS, InputError
from distimvh.index.handle import Handle
from distimvh.index.kinds import kind_of
from distimvh.index.originals.content import Contents, open_like, read_content, read_contents
from distimvh.index.originals.reading import options_for, rows_for
from distimvh.index.rows.columns import count_live, live_between
from distimvh.index.write.calibration import Recalibration
from distimvh.index.write.drift import Added, Drift, count_fit, find_drift
from distimvh.index.write.drift_scores import ADDED_ROWS, drift_scores_of
from distimvh.index.write.encode import EncodedRows, NewRows
from distimvh.index.write.folders import Difference, Folder
from distimvh.index.write.given_items import vectors_beside
from distimvh.index.write.rebase import Found
from distimvh.index.write.rewrites import Rewrite
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.limits import share
from distimvh.migrate.baseline import baseline_of
from distimvh.progress import log
from distimvh.sources.base import Source
from distimvh.sources.files import is_path
from distimvh.storage.commits import StaleError
from distimvh.storage.ledger import beginning
from distimvh.storage.manifest import Batch, Manifest, Part
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


@dataclass(frozen=True)
class AddOptions:
    """The options of `Index.add`."""

    upsert: bool
    key: str | None
    shard_rows: int | None
    sync: bool
    max_drop: float


class _ColumnTakenError(Exception):
    """Another writer has added one of the items' new columns, in another type or spelling."""

    def __init__(self, schema: str) -> None:
        self.schema = schema


def add(handle: Handle, data: Any, table: Any, options: AddOptions) -> Outcome:
    """Append the rows of `data` that the index lacks, with their items in `table`."""
    source, schema = _open(handle, data, table), handle.manifest.schema
    while True:  # Each round settles a column for good.
        try:
            with _prepared(handle, source, table, schema) as items:
                return _add(handle, source, items, options)
        except _ColumnTakenError as taken:
            schema = taken.schema


def _add(handle: Handle, source: Source, items: "NewItems | None", options: AddOptions) -> Outcome:
    _check(handle, source, options)
    if not len(source) and not options.sync:
        handle.follow()
        return Outcome(False)
    if items and items.has_ids:
        items.refuse_respelled_ids(handle.snapshot, upsert=options.upsert)
    folder = None
    if source.is_folder or options.sync:
        folder = Folder(source, items, handle.runner, upsert=options.upsert, sync=options.sync)
    contents: list[str] = []

    def attempt(transaction: Update) -> Outcome:
        if _has_key(transaction.base, options.key):
            return Outcome(False)
        addition = _Addition(handle, transaction, source, items, folder, options)
        outcome = addition.run()
        contents.extend(filter(None, [addition.content]))
        return outcome

    if row_length := handle.manifest.row_length:
        handle.kind.check_row_length(source, row_length)
    else:
        handle.kind.warn_of_rows(source)
    outcome = update(handle, attempt)
    if outcome.drift:
        log.warning("%s: %s", handle.root, outcome.drift.advice)
    if source.origin is None and len(source) and handle.manifest.settings.model and not outcome.rows:
        handle.originals.keep(contents[-1] if contents else read_content(source, handle.runner), source, copy=True)
    return outcome


def _open(handle: Handle, data: Any, items: Any) -> Source:
    """Open the rows to add, and check their shape against the index."""
    settings = handle.manifest.settings
    if settings.model and is_path(items):
        data = vectors_beside(data, items, options_for(handle.snapshot))
    source = open_like(settings, rows_for(handle.snapshot, data))
    if settings.model:
        handle.snapshot.model._encoder(settings.view).check_dim(source)
    return source


def _prepared(
    handle: Handle, source: Source, items: Any, schema: str | None
) -> AbstractContextManager["NewItems | None"]:
    """Return a context that gives the items to add, in the index's types, or None for an index without items."""
    if items is None and (schema is None or not len(source)):
        return nullcontext()
    from distimvh.index.write.new_items import prepare_items
    from distimvh.sources.tables.own_ids import own_columns, own_items

    has_ids = handle.snapshot.has_ids
    if items is None:
        items = own_items(source) if has_ids else own_columns(source)
    if schema is None:
        raise InputError(
            f"{handle.root} has no ids or columns, so new rows cannot have items; an index has items on all rows or on "
            "none"
        )
    if items is None:
        what = "ids" if has_ids else "item columns"
        raise InputError(
            f"{handle.root} has {what}, so new rows need --items (items=); an index has {what} on all rows or on none"
        )
    return prepare_items(items, source, handle.runner, handle.root, schema)


def _check(handle: Handle, source: Source, options: AddOptions) -> None:
    if options.key is not None and (not isinstance(options.key, str) or not options.key):
        raise InputError(f"a batch key must be text, not {options.key!r}")
    if options.upsert and not handle.snapshot.has_ids:
        raise InputError(f"{handle.root} has no ids, so there is nothing to upsert by; {BUILD_WITH_IDS}")
    if options.sync and source.origin is None:
        raise InputError(f"--sync (sync=True) follows a folder's files, and {source.name} has none; give a folder")
    share("max_drop", options.max_drop)


def _has_key(snapshot: Snapshot, key: str | None) -> bool:
    return bool(key) and any(batch.key == key for batch in snapshot.batches.mentioning([beginning(str(key))]))


def _whole_and_parts(batch: Batch) -> list[tuple[int, Part]]:
    """Return a batch as one part, and then each of its own parts, each after its first row."""
    return [(batch.first_row, Part(batch.n_rows, batch.content, batch.items, batch.source)), *batch.placed_parts()]


class _Addition:
    """One attempt at an add: choose the rows that the index lacks, encode those rows, and commit."""

    def __init__(
        self,
        handle: Handle,
        transaction: Update,
        source: Source,
        items: "NewItems | None",
        folder: Folder | None,
        options: AddOptions,
    ) -> None:
        self.handle, self.transaction, self.folder, self.options = handle, transaction, folder, options
        self.base = transaction.base
        self.difference = self._compare(self.base)
        if folder and len(lacking := self.difference.lacking) < len(folder.ranges):
            source, items = source.only(lacking), items and items.only([folder.ranges[number] for number in lacking])
        has_rows = bool(self.difference.lacking) if folder else len(source) > 0
        self.rows = NewRows(kind_of(self.base), source, items, options.shard_rows, ADDED_ROWS) if has_rows else None
        self.rewrite = Rewrite(self.base, self.difference, self.rows, transaction.runner) if self.rows else None
        self.deleted = np.empty(0, np.int64)  # Positions of the new rows that stay deleted.
        self.content: str | None = None
        self.replaced: Found | None = None
        self.encoded: EncodedRows | None = None
        self.n_dropped = 0
        self.calibration = Recalibration(transaction, handle.originals)
        self.baseline = self.base.manifest.baseline
        self.drift: Drift | None = None

    def run(self) -> Outcome:
        base, rows = self.base, self.rows
        leaving = self._leaving(base, self.difference)
        self._schema(base)  # Any refusal comes before the encoding.
        if rows and self._looks_familiar(rows):
            self._learn(read_contents(rows.source, self.transaction.runner))
        if rows and self.rewrite and not self._holder(base, leaving):
            if rows.items:
                from distimvh.sources.tables.int96 import refuse_wrapped_times

                refuse_wrapped_times(rows.source, rows.items.table.schema)
            self.deleted = self.rewrite.deleted()
            rows.leave_ids_out(self.deleted)
            self.replaced = Found(rows.items.find, base) if rows.items and rows.items.has_ids else None
            self._replaced(base, leaving)  # Any refusal comes before the encoding.
            self.encoded = rows.encode(self.transaction)
            self._learn(self.encoded.contents)
            if rows.source.origin is None and base.manifest.settings.model:
                self.handle.originals.keep(self.encoded.contents.whole, rows.source, copy=True)
            self.baseline = baseline_of(self.handle, base)
        changed = self.transaction.apply("add", self._change)
        outcome = self.encoded.outcome(changed) if self.encoded else Outcome(changed)
        if not changed:
            return outcome
        if not self.encoded:
            return replace(outcome, dropped=self.n_dropped)
        return replace(outcome, rows=outcome.rows - len(self.deleted), dropped=self.n_dropped, drift=self.drift)

    def _learn(self, contents: Contents) -> None:
        self.content = contents.whole
        if self.folder:
            self.folder.learn(self.difference.lacking, contents.files)

    def _change(self, now: Snapshot) -> Manifest | None:
        if _has_key(now, self.options.key):
            return None
        schema, difference = self._schema(now), self._compare(now)
        if difference.lacking != self.difference.lacking or now.manifest.settings != self.base.manifest.settings:
            raise StaleError(f"{now.root}: it has gained some of these files, or another model")
        if self.rewrite and self.rewrite.is_outdated(now, difference):
            raise StaleError(f"{now.root}: rows of the files that were rewritten have been deleted")
        leaving = self._leaving(now, difference)
        self.n_dropped = len(leaving)
        if holder := self._holder(now, leaving):
            self.encoded = None
            if self.rows and self.folder and len(holder.parts) <= 1 < len(difference.lacking):
                parts = self.folder.parts(difference.lacking)  # The index must know these files when more files come.
                difference.split[holder.first_row] = replace(holder, source=self.rows.source.origin, parts=parts)
        elif self.rows and not self.encoded:
            raise StaleError(f"{now.root}: rows that this add would have repeated have been deleted")
        manifest = difference.recorded_in(now.manifest, now)
        if self.encoded:
            row = manifest.next_row
            leaving |= self._replaced(now, leaving) | RowSet.of(row + self.deleted)
            baseline = manifest.baseline or self.baseline
            fit = count_fit(drift_scores_of([self.encoded.written]), baseline)
            self.drift = find_drift([Added(row, self.encoded.written.n_rows, fit)] if fit else [], now.root)
            manifest = replace(
                manifest,
                latest_segments=(*manifest.latest_segments, self.encoded.segment(row)),
                latest_batches=(*manifest.latest_batches, replace(self.encoded.batch(row, self.options.key), fit=fit)),
                latest_sidecars=(
                    *manifest.latest_sidecars,
                    *self.encoded.written.sidecars_at(row, row + self.encoded.written.n_rows),
                ),
                baseline=baseline,
                schema=schema,
                stored_rows=manifest.stored_rows + self.encoded.written.n_rows,
                next_row=row + self.encoded.written.n_rows,
            )
        if manifest is now.manifest:
            return None
        return self.calibration.applied_to(self.transaction.with_tombstones(manifest, added=leaving))

    def _schema(self, snapshot: Snapshot) -> str | None:
        """Return the snapshot's item schema, with any columns that the new rows add."""
        schema = snapshot.manifest.schema
        if not (schema and self.rows and self.rows.items):
            return schema
        if (grown := self.rows.items.added_to(schema)) is None:
            raise _ColumnTakenError(schema)
        return grown

    def _compare(self, snapshot: Snapshot) -> Difference:
        return self.folder.compare(snapshot) if self.folder else Difference([])

    def _leaving(self, snapshot: Snapshot, difference: Difference) -> RowSet:
        """Return the rows that a sync drops. Rows that come back unchanged do not count against `max_drop`."""
        ranges = [(each.row, each.row + each.part.n_rows) for each in difference.dropped]
        leaving = RowSet.union(RowSet.of(rows) for span in ranges for rows in live_between(snapshot, *span))
        n_lost, n_rows = len(leaving), snapshot.manifest.n_rows
        if self.rewrite and n_lost > self.options.max_drop * n_rows:
            n_lost -= self.rewrite.n_still_live()
        if n_lost > self.options.max_drop * n_rows:
            raise InputError(
                f"--sync would drop {n_lost:,} of the {n_rows:,} rows of {snapshot.root}, since files such as "
                f"{difference.dropped[0].part.source} are gone or rewritten; check the folder, or raise --max-drop "
                f"(max_drop=) from {self.options.max_drop:g}"
            )
        return leaving

    def _looks_familiar(self, rows: NewRows) -> bool:
        """Return whether this add may be a retry, and so is worth a checksum of the source first."""
        origin = None if self.folder else rows.source.origin  # A folder's files have been compared already.
        clue = rows.items_digest or (origin and origin.url)
        if not clue or self.options.key:
            return False
        return any(
            (held.n_rows, held.items) == (len(rows.source), rows.items_digest) and (held.items or held.source == origin)
            for batch in self.base.batches.mentioning([beginning(clue)])
            for _, held in _whole_and_parts(batch)
        )

    def _holder(self, snapshot: Snapshot, leaving: RowSet) -> Batch | None:
        """Return an earlier batch that has exactly these rows and items, whole or in one file, all live."""
        if self.rows is None or self.content is None or self.options.key:
            return None
        for batch in snapshot.batches.mentioning([beginning(self.content)]):
            for row, held in _whole_and_parts(batch):
                span = row, row + held.n_rows
                is_equal = (held.content, held.items) == (self.content, self.rows.items_digest)
                if is_equal and count_live(snapshot, *span) == held.n_rows and not len(leaving.between(*span)):
                    return batch
        return None

    def _replaced(self, snapshot: Snapshot, leaving: RowSet) -> RowSet:
        """Return the live rows that the new ids replace, besides `leaving`. Only an upsert may have any."""
        taken = self.replaced.at(snapshot) - leaving if self.replaced else RowSet()
        if len(taken) and not self.options.upsert:
            from distimvh.index.rows.fetch import chosen_fields, fetch_items

            example = fetch_items(snapshot, next(taken.in_pieces())[:1], chosen_fields(snapshot, None))["id"][0]
            raise InputError(
                f"{snapshot.root} already has {len(taken):,} of these ids, such as {example.as_py()!r}; "
                "to replace them, pass --upsert (upsert=True)"
            )
        return taken
